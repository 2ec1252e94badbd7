"""Running jobs side by side on this machine's cores."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from .child import run_as_main
from .jobs import Job

PRELOADED = ["torch", "torch._dynamo", "torch.utils.tensorboard", "gymnasium", "tyro", "pydantic", "filelock", "tqdm"]


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def process_context() -> Any:
    """Forks from a server that has imported PyTorch, which saves each process some seconds."""
    can_fork = "forkserver" in multiprocessing.get_all_start_methods()
    context: Any = multiprocessing.get_context("forkserver" if can_fork else "spawn")
    if can_fork:
        context.set_forkserver_preload(PRELOADED)
    return context


def start_script(script: Path, arguments: list[str], log: Path, judge: Any = None) -> Any:
    """The process has an `ask_to_stop()`, which lets the run save on every system, as `terminate()` does not."""
    context = process_context()
    far_end, near_end = context.Pipe(duplex=False)
    with far_end:
        process = context.Process(target=run_as_main, args=(script, arguments, log, far_end, judge))
        process.start()
    process.ask_to_stop = near_end.close
    return process


def run_locally(jobs: list[Job], workers: int) -> Iterator[tuple[Job, bool]]:
    """Yields each job as it ends, and whether it succeeded. If interrupted, lets the running ones save."""
    waiting, running = list(jobs), dict[Any, Job]()
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                job = waiting.pop(0)
                running[start_script(job.script, job.prepare(), job.log)] = job
            wait([process.sentinel for process in running])
            for process in [process for process in running if not process.is_alive()]:
                job = running.pop(process)
                if process.exitcode < 0:
                    job.add_to_log(f"Killed by {signal.Signals(-process.exitcode).name}.")
                yield job, process.exitcode == 0
    finally:
        for process in running:
            process.ask_to_stop()
        for process in running:
            process.join()
