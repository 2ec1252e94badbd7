"""Running a script in a process that the harness has started, and stopping it so that it saves."""

import multiprocessing
import os
import runpy
import signal
import socket
import statistics
import sys
import threading
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from ..scripts import load_script
from .files import unlinked

UTF8_OUTPUT = {"PYTHONIOENCODING": "utf-8"}
TWIN_SIGNAL_SECONDS = 0.2  # how much later than the harness a run may get a signal that was sent to both


def stop_when_asked(request: Any, heard: socket.socket) -> None:
    """Raises SIGTERM from within, since on Windows one from outside kills at once.

    A run that has had a signal of its own is saving, and a second one would cut that short.
    """
    signalled = False
    while heard in wait([heard, request]) or wait([heard], TWIN_SIGNAL_SECONDS):
        signalled |= bool({signal.SIGINT, signal.SIGTERM} & set(heard.recv(4096)))
    if signalled:
        return
    if hasattr(signal, "pthread_kill"):  # this also wakes a main thread that waits in a system call
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    else:
        signal.raise_signal(signal.SIGTERM)


def listen_for_stop(stop: Connection | None) -> None:
    """The run stops when the other end of `stop` closes, or the harness dies."""
    heard, tell = socket.socketpair()
    tell.setblocking(False)
    signal.set_wakeup_fd(tell.detach())  # Python writes there the number of each signal that it handles
    if sys.platform != "win32":
        os.setpgrp()  # the harness alone hears Ctrl-C, and passes it on once
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))  # a worker's signals are not the run's
    parent: Any = multiprocessing.parent_process()
    threading.Thread(target=stop_when_asked, args=(stop or parent.sentinel, heard), daemon=True).start()


def ask_judge(judge: Connection, run: Any) -> bool:
    """A callback that sends the evaluation's number, the share of the budget and the score, and obeys the answer."""
    try:
        judge.send((run.steps // (run.args.eval_every or 1), run.steps / run.args.total_timesteps,
                    statistics.fmean(run.eval_returns)))
        return judge.recv()
    except (EOFError, OSError):  # the harness has gone, and the request to stop is on its way
        return True


def run_as_main(script: Path, arguments: list[str], log: Path, stop: Connection | None = None,
                judge: Connection | None = None) -> None:
    """What `python SCRIPT ARGUMENTS >> LOG 2>&1` does, in UTF-8. A `judge` may stop it at an evaluation."""
    listen_for_stop(stop)
    with unlinked(log).open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.update(UTF8_OUTPUT)  # for its workers
    sys.stdout = sys.stderr = open(1, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.parent))
    if judge is None:
        runpy.run_path(str(script), run_name="__main__")
    else:
        module: Any = load_script(script)
        module.train = partial(module.train, callback=partial(ask_judge, judge))
        module.main()
