"""Seeing a list of jobs through, with progress, wherever they run."""

import statistics
from collections.abc import Callable, Iterator

from tqdm import tqdm

from .jobs import COMPLETE, Job

Runner = Callable[[list[Job]], Iterator[tuple[Job, bool]]]


def launch(jobs: list[Job], runner: Runner) -> list[Job]:
    """Runs the jobs that are not done, and returns those that failed."""
    for job in jobs:
        job.refuse_dropped_flags()
    pending, failed = [job for job in jobs if not job.is_done()], []
    print(f"{len(pending)} to run, {len(jobs) - len(pending)} already done", flush=True)
    endings = tqdm(runner(pending) if pending else [], total=len(pending), unit="run", disable=None, leave=False)
    for number, (job, succeeded) in enumerate(endings, start=1):
        result = job.result()
        if succeeded and result.get("status") in COMPLETE:
            job.remember_flags()
            score = f", return {statistics.fmean(result['eval_returns']):.1f}" if result["eval_returns"] else ""
            news = f"{result['status']}{score} after {result['steps']:,} steps and {result['train_seconds']:.0f} s"
        else:
            failed.append(job)
            news = f"FAILED: {job.failure()} (see {job.log})"
        with tqdm.external_write_mode():
            print(f"[{number}/{len(pending)}] {'/'.join(job.folder.parts[-3:])}: {news}", flush=True)
    return failed
