"""Calling a function in a new interpreter, to measure the whole process's time and memory."""

import contextlib
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple


class Measured(NamedTuple):
    value: Any
    seconds: float
    peak_mib: float
    cpu_seconds: float


@contextlib.contextmanager
def one_core() -> Iterator[None]:
    """Confines the processes that start inside to one core, where the system allows it."""
    with contextlib.ExitStack() as cleanup:
        if hasattr(os, "sched_setaffinity"):
            cores = os.sched_getaffinity(0)
            cleanup.callback(os.sched_setaffinity, 0, cores)
            os.sched_setaffinity(0, {max(cores)})
        yield


def peak_mib() -> float:
    """This process's peak resident memory."""
    if sys.platform == "linux":  # there, getrusage would count the parent's memory too
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**10
    if sys.platform == "win32":
        return float("nan")
    import resource
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def call_and_reply(pipe: Connection, function: Callable[..., Any], arguments: tuple) -> None:
    with contextlib.suppress(KeyboardInterrupt):  # the parent reports it
        pipe.send((function(*arguments), peak_mib(), time.process_time()))


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Measured:
    """Raises ChildProcessError if the function does not return."""
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe(duplex=False)
    process, began = context.Process(target=call_and_reply, args=(far_end, function, arguments)), time.monotonic()
    process.start()
    far_end.close()
    try:
        value, memory, cpu_seconds = pipe.recv()
        process.join()
    except EOFError:
        raise ChildProcessError from None
    finally:
        process.terminate()
        process.join()
    return Measured(value, time.monotonic() - began, memory, cpu_seconds)
