"""Environments that each step in a process of their own."""

import contextlib
import multiprocessing
import os
import random
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, cast

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector.utils import CloudpickleWrapper

PATIENCE = 2.0  # seconds in which a process may end by itself


def in_subprocess(make: Callable, while_waiting: Callable[[], Any] = lambda: None) -> Callable:
    """A `make` whose environments live in subprocesses. A vector environment has its own way of stepping many."""
    def make_remote() -> Any:
        env = SubprocessEnv(make, while_waiting)
        if env.is_plain:
            return env
        env.close()
        return make()

    return make_remote


class SubprocessEnv(gym.Env):
    """`step` and `reset` return at once, so that several environments overlap. Unpacking the result waits for it."""

    def __init__(self, make: Callable, while_waiting: Callable[[], Any]) -> None:
        self.while_waiting, (self.pipe, far_end) = while_waiting, multiprocessing.Pipe()
        job = CloudpickleWrapper(make), far_end, self.pipe
        self.process = multiprocessing.Process(target=serve, args=job, daemon=True)
        with far_end:
            self.process.start()
        try:
            self.is_plain, self.observation_space, self.action_space = self.reply()
        except BaseException:
            self.close()
            raise

    def call(self, method: str, *arguments: Any) -> Iterator[Any]:
        with contextlib.suppress(ConnectionError):  # `reply` tells of a dead process
            self.pipe.send((method, arguments))
        return self.reply()

    def reply(self) -> Iterator[Any]:
        try:
            while not self.pipe.poll(0.1):  # one handle at a time, as Windows can wait for at most 63
                self.while_waiting()
            result = self.pipe.recv()
        except (EOFError, ConnectionError):
            raise ChildProcessError(f"The environment's worker process {self.process.pid} died.") from None
        if isinstance(result, Exception):
            raise result
        yield from result

    def step(self, action: Any) -> Any:
        return self.call("step", action)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Any:
        return self.call("reset", seed)

    def has_wrapper_attr(self, name: str) -> bool:
        return next(self.call("has", name))

    def get_wrapper_attr(self, name: str) -> Any:
        """Only methods, which then run in the subprocess."""
        return lambda *arguments: next(self.call("call", name, *arguments))

    def close(self) -> None:
        self.call("close")
        self.process.join(PATIENCE)
        self.process.kill()
        self.process.join()
        self.pipe.close()


def follow_parent() -> None:
    """Signals are for the parent, which saves and then stops us. If it dies, we end even if an environment hangs."""
    def end_with_parent() -> None:
        cast(Any, multiprocessing.parent_process()).join()
        time.sleep(PATIENCE)
        os._exit(1)

    for number in (signal.SIGINT, signal.SIGTERM, *(x for x in signal.Signals if "USR" in x.name)):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


def reset(env: gym.Env, seed: int | None) -> Any:
    if seed is not None:  # an environment may draw from the global generators, or sample its spaces
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        for owner in (env, env.unwrapped):
            if isinstance(owner, gym.Env):
                gym.spaces.Tuple([owner.observation_space, owner.action_space]).seed(seed)
    return env.reset(seed=seed)


def serve(make: Any, pipe: Any, parent_end: Any) -> None:
    parent_end.close()  # so that the pipe ends when the parent does
    follow_parent()
    with contextlib.ExitStack() as stack, contextlib.suppress(EOFError, ConnectionError):
        try:
            env = stack.enter_context(contextlib.closing(make.fn()))
        except (gym.error.Error, ImportError, TypeError) as error:  # the parent may not know the error's own class
            kind = next(kind for kind in (gym.error.Error, ImportError, TypeError) if isinstance(error, kind))
            pipe.send(kind(str(error)))
            return
        is_plain = not isinstance(env, gym.vector.VectorEnv)
        pipe.send((is_plain, env.observation_space, env.action_space) if is_plain else (False, None, None))
        while (request := pipe.recv())[0] != "close":
            pipe.send(answer(env, *request))


def answer(env: gym.Env, method: str, arguments: tuple) -> Any:
    if method == "step":
        return env.step(*arguments)
    if method == "reset":
        return reset(env, *arguments)
    if method == "has":
        return [env.has_wrapper_attr(*arguments)]
    try:
        return [env.get_wrapper_attr(arguments[0])(*arguments[1:])]
    except (TypeError, ValueError, LookupError) as error:  # the caller may try again in another way
        return error
