"""Running jobs side by side on this machine's cores."""

import multiprocessing
import os
import runpy
import signal
import sys
import threading
from collections.abc import Iterator
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from .jobs import Job

PRELOADED = ["torch", "torch._dynamo", "gymnasium", "tyro"]


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def run_as_main(script: Path, arguments: list[str], log: Path) -> None:
    """What `python SCRIPT ARGUMENTS >> LOG 2>&1` does."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # the harness alone hears Ctrl-C, and passes it on once
    threading.Thread(target=stop_with_parent, daemon=True).start()
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.parent))
    runpy.run_path(str(script), run_name="__main__")


def start_script(script: Path, arguments: list[str], log: Path) -> Any:
    """Forks from a server that has imported PyTorch, which saves each run some seconds."""
    can_fork = "forkserver" in multiprocessing.get_all_start_methods()
    context: Any = multiprocessing.get_context("forkserver" if can_fork else "spawn")
    if can_fork:
        context.set_forkserver_preload(PRELOADED)
    process = context.Process(target=run_as_main, args=(script, arguments, log))
    process.start()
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
                    with job.log.open("a") as log:
                        print(f"Killed by {signal.Signals(-process.exitcode).name}.", file=log)
                yield job, process.exitcode == 0
    finally:
        for process in running:
            process.terminate()
        for process in running:
            process.join()
