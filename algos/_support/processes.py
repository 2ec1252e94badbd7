"""Subprocesses"""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, cast

from gymnasium.vector.utils import CloudpickleWrapper

from .checkpoints import seed_everything
from .environments import close_envs, make_env, open_envs, reset_with_seed
from .errors import require
from .flags import Args
from .run import Run
from .stepping import Envs
from .vectors import Simulator
from .vectors import start_envs as start_in_this_process


def packed(args: Args) -> Any:
    """The flags in a form that reaches another process, with any `env` that a notebook defined."""
    return CloudpickleWrapper(cast(Any, dict(vars(args))))


def unpacked(package: Any) -> Args:
    args = Args()
    vars(args).update(package.fn)
    return args


def follow_parent() -> None:
    """For a worker. It ends with its parent, hung or not, and outlives a signal long enough for that to save."""
    def end_with_parent() -> None:
        cast(Any, multiprocessing.parent_process()).join()
        time.sleep(2)  # one that is not hung may close its environment and end by itself
        with contextlib.suppress(OSError):
            os.write(2, b"A worker stops, as its parent process died. Continue with --resume.\n")
        os._exit(1)

    def end_soon(number: int, _frame: object) -> None:
        ending = threading.Timer(5, os._exit, [128 + number])
        ending.daemon = True
        ending.start()

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, end_soon)
    threading.Thread(target=end_with_parent, daemon=True).start()


class SubprocessEnv:
    """An environment in a process of its own. A call returns at once; unpacking its result waits for it."""

    def __init__(self, run: "Run") -> None:
        self.run, (self.pipe, far_end) = run, multiprocessing.Pipe()
        job = packed(run.args), far_end, self.pipe
        self.process = multiprocessing.Process(target=self.serve, args=job, daemon=True)
        self.process.start()
        far_end.close()

    @staticmethod
    def serve(package: Any, pipe: Connection, parent_end: Connection) -> None:
        parent_end.close()  # so that the pipe ends when the parent does
        follow_parent()
        with make_env(unpacked(package)) as env:
            while True:
                try:
                    method, argument = pipe.recv()
                except (EOFError, ConnectionError):
                    return
                if method == "close":
                    return
                if method == "reset" and argument is not None:
                    seed_everything(argument)
                    result = reset_with_seed(env, argument)
                else:
                    result = env.step(argument) if method == "step" else env.reset()
                with contextlib.suppress(ConnectionError):
                    pipe.send(result)

    def call(self, method: str, argument: Any) -> Iterator[Any]:
        with contextlib.suppress(ConnectionError):  # a dead worker is reported by `reply`
            self.pipe.send((method, argument))
        return self.reply()

    def reply(self) -> Iterator[Any]:
        try:
            while not self.pipe.poll(0.1):
                self.run.obey_signals(patience=2.0)
            yield from self.pipe.recv()
        except (EOFError, ConnectionError):
            raise ChildProcessError(f"The environment's worker process {self.process.pid} died.") from None

    def step(self, action: Any) -> Iterator[Any]:
        return self.call("step", action)

    def reset(self, seed: int | None = None) -> Iterator[Any]:
        return self.call("reset", seed)


def wait_for(processes: list[Any]) -> None:
    deadline = time.monotonic() + 2
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))


def stop_processes(processes: list[Any]) -> None:
    wait_for(processes)
    for process in processes:
        process.kill()
        process.join()


def start_envs(run: "Run") -> Envs:
    if not run.args.async_envs or isinstance(run.envs[0], Simulator):  # that has its own way of stepping many
        return start_in_this_process(run)
    require(run.args.num_envs <= 1024, "--num-envs is at most 1,024 with --async-envs, as each is a process.")
    close_envs(run.envs)
    envs, processes = [], list[Any]()
    run.callback(stop_processes, processes)
    for _ in range(run.args.num_envs):
        envs.append(SubprocessEnv(run))
        processes.append(envs[-1].process)
        run.callback(envs[-1].call, "close", None)
    started = Envs(run, envs)
    open_envs(run, 0)  # only the spare one, now that the workers have theirs
    return started
