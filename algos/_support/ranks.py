"""Ranks"""

import atexit
import contextlib
import copy
import importlib
import io
import os
import random
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, distributed

from .above import Agent
from .checkpoints import random_states, seed_everything, set_random_states
from .environments import close_envs, open_envs
from .flags import Args, choose_device
from .run import Run
from .spaces import rebuild_space
from .stepping import Envs


def join_ranks(args: Args) -> None:
    """Under torchrun, joins the process group. torchrun cannot stop its ranks if it is killed, so they watch for it."""
    def end_with_launcher(launcher: int) -> None:
        while os.getppid() == launcher:
            time.sleep(0.2)
        with contextlib.suppress(OSError):
            os.write(2, b"A rank stops, as its parent process died.\n")
        os.kill(os.getpid(), signal.SIGTERM)

    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
        threading.Thread(target=end_with_launcher, args=(os.getppid(),), daemon=True).start()
        on_gpu = args.device.startswith("cuda") or (args.device == "auto" and torch.cuda.is_available())
        # Adam would import this later, and it would then keep the group, whose live threads can abort Python's exit.
        importlib.import_module("torch.distributed.nn")
        distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu and distributed.is_nccl_available() else "gloo")
        atexit.register(distributed.destroy_process_group)


def from_rank_zero(value: Any) -> Any:
    message = [value]
    if distributed.is_initialized():
        distributed.broadcast_object_list(message, device=torch.device("cpu"))
    return message[0]


@torch.library.custom_op("plainrl::sum_over_ranks", mutates_args=["x"])
def sum_over_ranks(x: Tensor) -> None:
    """An all-reduce in place, as an operator that a compiled update can hold."""
    distributed.all_reduce(x)


class Rank(contextlib.ExitStack):
    """One process of the team. Rank 0 holds the `Run`, and tells the others what to do. To `Envs`, this is the run."""

    def __init__(self, args: Args, env: Callable | None = None, callback: Callable | None = None) -> None:
        super().__init__()
        if args.cleanup is not None:
            args.cleanup.push(self)
        join_ranks(args)
        team = distributed.is_initialized()
        self.index, self.count = (distributed.get_rank(), distributed.get_world_size()) if team else (0, 1)
        with self.watching_others():
            self.run = run = Run(args, env, callback) if self.index == 0 else None
            flags, described_spaces = from_rank_zero(run and (vars(run.args) | {"factory": None}, run.spaces))
        self.args = Args()
        vars(self.args).update(flags, factory=env)
        self.observation_space, self.action_space = (rebuild_space(*space) for space in described_spaces)
        self.device, self.episodes, self.steps = choose_device(self.args), list[Any](), 0
        if team and self.device == torch.device("cuda"):
            self.device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(self.device)
        if run:
            run.device, self.envs = self.device, run.envs
        else:
            self.envs = []
            self.callback(close_envs, self.envs)
            self.callback(set_random_states, random_states(self.device), self.device)
            self.callback(torch.set_num_threads, torch.get_num_threads())

    @contextlib.contextmanager
    def watching_others(self) -> Iterator[None]:
        """A rank that ends closes its connections, so the next message to it fails."""
        try:
            yield
        except RuntimeError as error:
            if not (isinstance(error, distributed.DistError) or "gloo" in str(error)):
                raise
            if (run := getattr(self, "run", None)) and hasattr(run, "saved_at"):
                run.obey_signals()
                run.save()
            raise ChildProcessError(f"Rank {self.index} stops, as another rank has ended. If a run was started, "
                                    "continue it with --resume.") from error

    @contextlib.contextmanager
    def training(self, agent: Agent, optimizer: torch.optim.Optimizer) -> Iterator["Envs"]:
        self.agent, run = agent, self.run
        with self:
            if run:
                self.enter_context(run.training(agent, optimizer=optimizer))
            self.enter_context(self.watching_others())
            state = io.BytesIO()  # as bytes, so that the tensors leave rank 0's GPU
            torch.save((agent.state_dict(), optimizer.state_dict()), state)
            state, seed, self.steps = from_rank_zero(run and (state, hash(random.getstate()[1]) % 2**32, run.steps))
            if not run:
                weights, moments = torch.load(io.BytesIO(state.getvalue()), map_location="cpu", weights_only=True)
                agent.load_state_dict(weights)
                optimizer.load_state_dict(moments)
                torch.set_num_threads(self.args.num_threads)
                seed_everything(seed + self.index)  # equal weights, but different experience
            began, envs = time.monotonic(), Envs(self, open_envs(self, self.args.num_envs))
            if distributed.is_initialized():
                distributed.all_reduce(torch.zeros(1))  # a barrier that needs no GPU
            if run:
                run.started_at += time.monotonic() - began  # the clock starts once every rank has its simulators
            yield envs

    def continues(self) -> bool:
        run, steps = self.run, self.count * self.args.num_envs * self.args.num_steps
        goes_on, self.steps = from_rank_zero(run and (run.continues(steps), run.steps))
        return goes_on

    def log(self, losses: dict[str, Any]) -> None:
        """Ends an update. The log gets all ranks' episodes, and rank 0's losses."""
        everyones = [self.episodes] * self.count
        if distributed.is_initialized():
            distributed.all_gather_object(everyones, self.episodes)
        self.episodes = []
        if self.run:
            self.run.steps += self.count * self.args.num_envs * self.args.num_steps
            self.run.log_episodes([episode for episodes in everyones for episode in episodes])
            self.run.log(losses)

    def log_episodes(self, episodes: list[Any]) -> None:
        self.episodes += copy.deepcopy(episodes)  # an environment may reuse its metrics

    def obey_signals(self, patience: float) -> None:
        """The other ranks have nothing to save, so a signal just ends them."""
        if self.run:
            self.run.obey_signals(patience=patience)


def start_envs(run: "Run") -> Any:
    """Rank 0's open now, so that a refusal comes before the folder does. Each rank starts its own in Rank.training."""
    open_envs(run, run.args.num_envs)
