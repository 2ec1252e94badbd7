"""Running jobs on a Slurm cluster, through submitit."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import submitit

from ..errors import HarnessError
from .child import UTF8_OUTPUT
from .files import cleared, unlinked
from .jobs import Job, read_json

SUBMISSION_FILE = "slurm.json"


def ignore_warning() -> None:
    """Slurm's warning of a pre-emption reaches every process of the job, and would kill the script unsaved."""
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)


class ResumableJob:
    """Runs a job's script. Told of a pre-emption or a time limit, it has the script save, and queues itself again."""

    def __init__(self, job: Job) -> None:
        self.job, self.terminated = job, False

    def note_termination(self, *_: object) -> None:
        """Slurm's SIGTERM reaches the script too, and a second one from us would cut its saving short."""
        self.terminated = True

    def __call__(self) -> int:
        command = [sys.executable, str(self.job.script), *self.job.prepare()]
        with unlinked(self.job.log).open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT, preexec_fn=ignore_warning,
                                            env=os.environ | UTF8_OUTPUT)
        signal.signal(signal.SIGTERM, self.note_termination)
        while self.process.poll() is None:  # not wait(), whose lock `checkpoint` would need inside a signal handler
            time.sleep(0.2)
        if self.process.returncode in (128 + signal.SIGTERM, -signal.SIGTERM):
            time.sleep(120)  # Slurm is ending this job, and may requeue it: returning now would report it as over
        return self.process.returncode

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        if hasattr(self, "process"):
            if not self.terminated:
                self.process.terminate()
            self.process.wait()
        return submitit.helpers.DelayedSubmission(ResumableJob(self.job))


def earlier_submission(job: Job, executor: submitit.AutoExecutor) -> submitit.Job | None:
    """The job's last submission, if Slurm still has it: the harness may be stopped and started while jobs run on."""
    job_id = read_json(job.folder / SUBMISSION_FILE).get("job_id")
    if not job_id or executor.cluster != "slurm":
        return None
    queued = subprocess.run(["squeue", "--noheader", "--jobs", job_id], capture_output=True, check=False).stdout
    return submitit.SlurmJob(executor.folder, job_id) if queued.strip() else None


def submit(jobs: list[Job], folder: Path, options: dict[str, Any]) -> list[submitit.Job]:
    cluster, options = options.get("cluster", "slurm"), {name: options[name] for name in options if name != "cluster"}
    options = {"name": "plainrl", "timeout_min": 60, "cpus_per_task": 1} | options
    # Slurm may send its warning up to a minute before the 90 seconds that submitit asks for.
    if cluster == "slurm" and str(options.get("slurm_time", options["timeout_min"])) in ("1", "2"):
        raise HarnessError("Give a time limit of 3 minutes or more. A shorter job is told to save as it starts.")
    try:
        executor = submitit.AutoExecutor(folder, cluster=cluster, slurm_max_num_timeout=1000)
        executor.update_parameters(**options)
        submissions = [earlier_submission(job, executor) for job in jobs]
        with contextlib.nullcontext() if all(submissions) else executor.batch():
            submitted = [old or executor.submit(ResumableJob(job)) for job, old in zip(jobs, submissions, strict=True)]
    except (RuntimeError, ValueError, NameError, TypeError, AssertionError) as error:  # it checks types by assert
        raise HarnessError(f"Cannot submit to Slurm: {error}") from error
    for job, submission in zip(jobs, submitted, strict=True):
        job.folder.mkdir(parents=True, exist_ok=True)
        cleared(job.folder / SUBMISSION_FILE).write_text(f'{{"job_id": "{submission.job_id}"}}', encoding="utf-8")
    return submitted


def is_over(submission: submitit.Job) -> bool:
    """Asks squeue as well, since submitit's own sacct knows nothing on a cluster without accounting."""
    if isinstance(submission, submitit.SlurmJob) and not submission.paths.result_pickle.exists():
        answer = subprocess.run(["squeue", "--noheader", "--jobs", submission.job_id], capture_output=True, check=False)
        return not answer.stdout.strip() and (answer.returncode == 0 or b"Invalid job id" in answer.stderr)
    return submission.done()


def run_on_slurm(jobs: list[Job], folder: Path, options: dict[str, Any]) -> Iterator[tuple[Job, bool]]:
    """Yields each job as it ends, and whether it succeeded."""
    pending, pause = list(zip(jobs, submit(jobs, folder, options), strict=True)), 1.0
    while pending:
        time.sleep(pause)
        pause = min(1.2 * pause, 60)  # spares the scheduler during long sweeps
        for job, submission in [pair for pair in pending if is_over(pair[1])]:
            pending.remove((job, submission))
            returned = submission.paths.result_pickle.exists() and not submission.exception()
            if not returned:
                job.add_to_log(f"Slurm job {submission.job_id} ended early; see {submission.paths.stderr}")
            yield job, returned and submission.result() == 0
