"""A3C's workers"""

import contextlib
import copy
import multiprocessing
import multiprocessing.connection
import random
import runpy
import sys
import time
from collections.abc import Iterator
from typing import Any, cast

import torch

from .above import SCRIPT, Agent, SharedAdam, learn
from .checkpoints import seed_everything
from .environments import close_envs, open_envs
from .errors import UsageError, require, require_finite
from .flags import Args
from .processes import follow_parent, packed, stop_processes, unpacked, wait_for
from .run import Run
from .spaces import rebuild_space
from .stepping import Envs

START_METHOD = "spawn"  # a forked child would inherit locks that the parent's other threads hold
BUDGET_SPENT = 75  # a worker's exit code; an environment that calls sys.exit(0) must not pass for done


def require_cpu(args: Args) -> None:
    require(args.device in ("auto", "cpu"), f"--device {args.device} is not available: A3C's workers share CPU memory.")


class Workers:
    """The parent's side. It logs what the workers report, and keeps a still copy of what they share."""

    def __init__(self, run: "Run") -> None:
        require(run.file.is_file(), f"The workers start from the script's file. Save this code as {SCRIPT}.py.")
        close_envs(run.envs)
        self.run, self.context = run, cast(Any, multiprocessing.get_context(START_METHOD))
        self.shared = {name: {key: tensor.clone().share_memory_() for key, tensor in part.state_dict().items()}
                       for name, part in run.parts.items()}
        self.reports, self.claimed_steps = self.context.Queue(), self.context.Value("q", run.steps)
        self.processes: list[Any] = []
        self.earlier_seconds, self.seconds = run.saved.get("train_seconds", 0.0), 0.0
        run.device = torch.device("cpu")

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Each worker runs this file by its path, so that the file need not be importable."""
        run = self.run
        try:
            for index in range(run.args.num_workers):
                job = (index, random.getrandbits(32), packed(run.args), run.spaces, self.shared, self.claimed_steps,
                       self.reports)
                process = self.context.Process(target=runpy.run_path, args=(str(run.file), {"JOB": job}, "__worker__"))
                process.start()
                self.processes.append(process)
            yield
        except (KeyboardInterrupt, SystemExit):
            self.wind_down()
            wait_for(self.processes)
            self.take_reports()
            raise
        finally:
            self.wind_down()
            stop_processes(self.processes)

    def wind_down(self) -> None:
        """Takes the budget away, so that the workers end their rollouts and close their games."""
        self.claimed_steps.get_obj().value = self.run.args.total_timesteps  # a dead worker may hold the lock

    def follow(self) -> None:
        """Lets the workers train for a moment."""
        multiprocessing.connection.wait([process.sentinel for process in self.processes if process.is_alive()], 0.1)
        self.run.obey_signals()
        dead = [process for process in self.processes if process.exitcode not in (None, BUDGET_SPENT)]
        self.take_reports()  # a worker may have said why it stopped
        if dead:
            self.run.save()
            raise ChildProcessError(f"The worker process {dead[0].pid} died with exit code {dead[0].exitcode}. "
                                    f"Continue with --resume {self.run.folder}")

    def take_reports(self) -> None:
        run = self.run
        while not self.reports.empty():
            report = self.reports.get()
            if isinstance(report, Exception):
                raise report if isinstance(report, FloatingPointError) else UsageError(str(report))
            steps, seconds, episodes, losses = report
            if not self.seconds:
                open_envs(run, 0)  # only the spare one, now that a worker has its own
            run.steps, self.seconds = run.steps + steps, max(self.seconds, seconds)
            run.started_at = time.monotonic() - self.earlier_seconds - self.seconds  # they go on during evaluations
            run.log_episodes(episodes)
            run.log(losses)
        for name, part in run.parts.items():
            part.load_state_dict(self.shared[name])


class Worker(contextlib.ExitStack):
    """A worker's side: its own agent, and views of the shared agent and optimiser. To `Envs`, it is the run."""

    def __init__(self, index: int, seed: int, package: Any, described_spaces: list[Any], shared: dict[str, Any],
                 claimed_steps: Any, reports: Any) -> None:
        super().__init__()
        seed_everything(seed)
        self.index, self.args, self.claimed_steps, self.reports = index, unpacked(package), claimed_steps, reports
        self.observation_space, action_space = (rebuild_space(*space) for space in described_spaces)
        self.agent, self.shared = (Agent(self.args, self.observation_space, action_space) for _ in range(2))
        self.optimizer = SharedAdam(self.agent, self.args.num_workers)
        self.shared.load_state_dict(shared["agent"], assign=True)  # takes the tensors themselves, and copies nothing
        self.optimizer.load_state_dict(shared["optimizer"], assign=True)
        self.lock, self.steps, self.device = claimed_steps.get_lock(), claimed_steps.value, torch.device("cpu")
        self.envs, self.episodes = list[Any](), list[Any]()
        self.callback(close_envs, self.envs)
        self.rollout_steps, self.started_at = self.args.num_envs * self.args.num_steps, 0.0

    def continues(self) -> bool:
        """Claims a rollout from the budget, if one is left."""
        with self.lock:
            self.steps = self.claimed_steps.value
            self.claimed_steps.value += self.rollout_steps
        self.started_at = self.started_at or time.monotonic()
        return self.steps + self.rollout_steps <= self.args.total_timesteps

    def apply_gradient(self, losses: dict[str, Any]) -> None:
        """Updates the shared agent and reports to the parent. A loss that is not finite spoils no shared weight."""
        args, values = self.args, {name: torch.as_tensor(loss).item() for name, loss in losses.items()}
        require_finite("loss", list(values.values()), self.steps)
        remaining = 1 - (self.steps - self.rollout_steps) / args.total_timesteps if args.anneal_lr else 1
        self.optimizer.step(self.shared, self.agent, remaining * args.learning_rate, self.index)
        self.reports.put((self.rollout_steps, time.monotonic() - self.started_at, self.episodes, values))
        self.episodes = []

    def log_episodes(self, episodes: list[Any]) -> None:
        self.episodes += copy.deepcopy(episodes)  # an environment may reuse its metrics

    def obey_signals(self, patience: float) -> None:
        """Signals are for the parent, which stops us."""


def work(*job: Any) -> None:
    """The life of a worker process."""
    follow_parent()
    torch.set_num_threads(1)
    with Worker(*job) as worker:
        try:
            learn(worker)
        except (FloatingPointError, UsageError) as error:  # the parent could not unpickle our own class
            worker.reports.put(error if isinstance(error, FloatingPointError) else ValueError(str(error)))
    sys.exit(BUDGET_SPENT)


def worker_envs(worker: Worker) -> Envs:
    return Envs(worker, open_envs(worker, worker.args.num_envs))


def start_envs(run: "Run") -> Workers:
    return Workers(run)
