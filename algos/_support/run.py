"""The run"""

import contextlib
import math
import os
import shlex
import signal
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from .above import SCRIPT, Agent, check_setup
from .checkpoints import (
    random_states,
    read_checkpoint,
    restore,
    seed_everything,
    set_random_states,
    warm_start,
    write_atomically,
)
from .environments import close_envs, make_env
from .errors import UsageError, as_number, require, require_finite
from .evaluation import evaluate, listed
from .flags import Args, as_flag, choose_device, new_args, require_room, resumed_args
from .spaces import describe_space, require_same_spaces
from .stepping import start_envs


class Run(contextlib.ExitStack):
    """All that surrounds the learning: flags, the run folder, logs, evaluation, checkpoints and signals."""

    def __init__(self, args: Args, env: Callable | None = None, callback: Callable | None = None) -> None:
        super().__init__()
        if args.cleanup is not None:
            args.cleanup.push(self)
        require(not (args.play or args.render or args.video), "--render and --video go with --play, not with training.")
        require(env is None or callable(env), "env must be a class or a function that makes environments, not one.")
        name = f"runs/{SCRIPT}_{time.strftime('%Y%m%d-%H%M%S')}_{os.urandom(2).hex()}"
        self.folder, self.file = Path(args.resume or args.run_dir or name), Path(globals().get("__file__", SCRIPT))
        self.lock = filelock.FileLock(self.folder / ".lock", blocking=False, thread_local=False)
        require(self.folder.is_dir() or not args.resume, f"--resume takes a run folder, and {self.folder} is none.")
        if self.folder.is_dir():  # a new one is made only when nothing is left to refuse
            self.claim_folder(args)
        self.saved = read_checkpoint(self.folder) if args.resume else {}
        self.origin = self.saved or (read_checkpoint(args.init_from) if args.init_from else {})
        self.args = args = resumed_args(args, self.saved) if self.saved else new_args(args, self.origin)
        if env is not None:
            vars(args).update(factory=env, env_id=f"<{getattr(env, '__name__', 'env').strip('<>')}>")
        self.device, self.on_evaluation = choose_device(args), callback
        self.callback(set_random_states, random_states(self.device), self.device)
        self.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(args.num_threads)
        seed_everything(args.seed)
        self.envs = [make_env(args)]  # training goes on to use this one, as a simulator may open only once
        self.callback(close_envs, self.envs)
        self.observation_space, self.action_space = self.envs[0].observation_space, self.envs[0].action_space
        if self.origin:
            require_same_spaces(self.origin["spaces"], self.envs[0])
        check_setup(args, self.observation_space, self.action_space)
        self.spaces = [describe_space(self.observation_space), describe_space(self.action_space)]
        require_room(args, spaces.flatdim(self.observation_space))
        self.steps, self.eval_step = self.saved.get("steps", 0), self.saved.get("eval_step", 0)
        self.eval_returns, self.metrics = self.saved.get("eval_returns", []), self.saved.get("metrics", {})
        if not args.eval_episodes or args.eval_greedy != self.saved.get("args", {}).get("eval_greedy", True):
            self.eval_returns, self.metrics = [], {}
        self.recent_returns, self.best_return = deque(self.saved.get("recent_returns", []), maxlen=100), -math.inf
        with contextlib.suppress(UsageError, KeyError):  # the next evaluation replaces a missing or damaged one
            self.best_return = read_checkpoint(self.folder / "best.pt")["eval_return"]
        self.next_log_step, self.stop_signal, self.stopped = 0, 0, False

    def claim_folder(self, args: Args) -> None:
        """Locks it first: what another process could still change is not worth reading."""
        try:
            if (self.folder / ".lock").is_symlink():
                (self.folder / ".lock").unlink()
            self.enter_context(self.lock)
        except filelock.Timeout:
            raise UsageError(f"Another process is training in {self.folder}. Stop it first.") from None
        except OSError as error:  # some network drives have no locks
            require(self.folder.is_dir(), f"Cannot create the run folder: {error}. Choose another --run-dir.")
        found = [name for name in ("checkpoint.pt", "best.pt", "config.json") if (self.folder / name).exists()]
        require(args.resume or not found, f"{self.folder} holds a run already. Choose another --run-dir"
                + (", or continue it with --resume." if "checkpoint.pt" in found else "."))

    @contextlib.contextmanager
    def training(self, agent: Agent, **parts: Any) -> Iterator[Any]:
        """Surrounds the loop. The agent and `parts` (anything with a state_dict) are saved, and restored on resume."""
        args, self.agent, self.parts, status = self.args, agent, {"agent": agent, **parts}, "failed"
        with self:
            if self.saved:
                for name, part in self.parts.items():
                    restore(part, self.saved.pop(name, {}))
                set_random_states(self.saved["random_states"], self.device)
            elif self.origin:
                warm_start(agent, self.origin["agent"], parts)
            self.origin, envs = {}, start_envs(self)
            self.open_folder()
            try:
                yield envs
                self.save()
                if not args.eval_episodes:
                    self.report()
                elif self.eval_step < self.steps or len(self.eval_returns) != args.eval_episodes:
                    self.evaluate()
                    self.save()
                status = "stopped" if self.stopped else "solved" if self.solved() else "finished"
            except (KeyboardInterrupt, SystemExit) as error:
                if isinstance(error, SystemExit) and not self.stop_signal:
                    raise RuntimeError("Something, perhaps the environment, called sys.exit in training.") from error
                self.save()
                status = "interrupted"
                again = [word for name in ("env_id", "reward") if ".py:" in getattr(args, name, "")
                         for word in (as_flag(name), getattr(args, name))]
                command = shlex.join([sys.executable, str(self.file), "--resume", str(self.folder), *again])
                self.say("Saved. Continue with: " + (command.replace("'", '"') if os.name == "nt" else command))
                raise
            except RuntimeError:
                self.snapshot()  # names a weight that is not finite, at which a distribution fails to sample
                raise
            finally:
                self.result = {"script": SCRIPT, "env_id": args.env_id, "seed": args.seed, "status": status,
                               "steps": self.steps, "train_seconds": self.train_seconds(),
                               "eval_returns": self.eval_returns, "metrics": self.metrics}
                write_atomically(self.folder / "result.json", self.result)
                self.say(f"{status.capitalize()} at step {self.steps:,}, after {self.train_seconds():.1f} s of "
                         f"training. The run is in {self.folder}")

    def open_folder(self) -> None:
        self.claim_folder(self.args)
        for number in (signal.SIGINT, signal.SIGTERM):
            with contextlib.suppress(ValueError):  # only the main thread can catch signals
                self.callback(signal.signal, number, signal.signal(number, self.note_signal))
        self.started_at = time.monotonic() - self.saved.get("train_seconds", 0.0)
        self.save()  # first, so that a folder with a config.json can be resumed
        versions = {name: version(name) for name in ("torch", "gymnasium", "numpy", "tyro", "tensorboard")}
        write_atomically(self.folder / "config.json", asdict(self.args) | {
            "script": SCRIPT, "file": self.file.name, "versions": {"python": sys.version.split()[0]} | versions})
        (self.folder / "result.json").unlink(missing_ok=True)
        self.events = self.enter_context(SummaryWriter(  # the purge voids what a killed run logged after its save
            str(self.folder), purge_step=self.steps + 1, max_queue=1000, flush_secs=10))
        self.bar = self.enter_context(tqdm(total=self.args.total_timesteps, initial=self.steps, disable=None,
                                           unit="step", unit_scale=True, leave=False))
        self.say(f"Training {SCRIPT} on {self.args.env_id} ({self.device}) in {self.folder}, from step "
                 f"{self.steps:,}. Schedules span the budget of {self.args.total_timesteps:,}.")

    def continues(self, steps: int) -> bool:
        """Whether to go on for `steps` more. Evaluates, saves and shows progress when each is due."""
        self.obey_signals()
        every = self.args.eval_episodes and self.args.eval_every
        if every and self.steps // every > self.eval_step // every:
            self.evaluate()
        if time.monotonic() - self.saved_at >= self.args.checkpoint_every:
            self.save()
        if self.bar.disable and time.monotonic() - self.printed_at >= 30:
            self.report()
        self.bar.set_postfix_str(self.progress(), refresh=False)
        self.bar.update(self.steps - self.bar.n)
        return not (self.stopped or self.solved()) and self.steps + steps <= self.args.total_timesteps

    def solved(self) -> bool:
        goal, episodes = self.args.stop_return, self.args.eval_episodes
        returns = self.eval_returns if episodes else self.recent_returns if len(self.recent_returns) == 100 else []
        return self.metrics.get("solved") == 1 or bool(goal is not None and returns and np.mean(returns) >= goal)

    def train_seconds(self) -> float:
        return time.monotonic() - self.started_at

    def log(self, losses: dict[str, Any]) -> None:
        """Takes floats and tensors, and stops on one that is not finite. Writes them at most every 1,000 steps."""
        values = {name: loss.item() if isinstance(loss, Tensor) else float(loss) for name, loss in losses.items()}
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            raise FloatingPointError(f"The loss is not finite at step {self.steps}: {', '.join(broken)}.")
        if values and self.steps >= self.next_log_step:
            self.next_log_step = self.steps + 1000
            self.write_scalars(values, "losses/")
            self.write_scalars({"charts/SPS": self.steps / self.train_seconds()})

    def write_scalars(self, scalars: dict[str, Any], prefix: str = "") -> None:
        for name, value in scalars.items():
            self.events.add_scalar(f"{prefix}{name}", value, self.steps)

    def log_episodes(self, episodes: list[tuple[float, int, dict[str, Any]]]) -> None:
        """Logs the means of those that ended at this step, since TensorBoard keeps one point for a step."""
        figures = defaultdict(list)
        for total, length, metrics in episodes:
            self.recent_returns.append(total)
            for name, value in ((metrics or {}) | {"episodic_return": total, "episodic_length": length}).items():
                figures[name].append(as_number(f"The metric {name}", value))
        self.write_scalars({name: math.fsum(x) / len(x) for name, x in figures.items() if name != "SPS"}, "charts/")

    def progress(self) -> str:
        recent = self.recent_returns
        return f"training return {sum(recent) / len(recent):8.2f}" if recent else ""

    def report(self, news: str = "") -> None:
        self.say(f"step {self.steps:>9,}  {self.steps / self.train_seconds():6.0f} steps/s  {self.progress()}{news}")

    def say(self, text: str) -> None:
        tqdm.write(text)
        sys.stdout.flush()
        self.printed_at = time.monotonic()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Meanwhile the agent is in eval() mode, and training's clock and random streams stand still."""
        began, states = time.monotonic(), random_states(self.device)
        modes = {module: module.training for module in self.agent.modules()}
        try:
            self.agent.eval()
            yield
        finally:
            for module, mode in modes.items():
                module.training = mode
            set_random_states(states, self.device)
            self.started_at += time.monotonic() - began

    def evaluate(self) -> None:
        with self.paused():
            self.eval_returns, self.metrics = evaluate(self.agent, self.args, self.steps, self.obey_signals)
        self.eval_step, mean = self.steps, float(np.mean(self.eval_returns))
        scalars = self.metrics | {"return": mean, "train_seconds": self.train_seconds()}
        self.write_scalars({name: np.mean(value) for name, value in scalars.items()}, "eval/")
        self.report(f"  {'greedy' if self.args.eval_greedy else 'sampled'} return {mean:8.2f}{listed(self.metrics)}")
        if mean >= self.best_return:
            self.best_return = mean
            write_atomically(self.folder / "best.pt", self.snapshot() | {"eval_return": mean})
        with self.paused():
            seed_everything(self.args.seed + self.steps)  # or the callback would draw the same numbers every time
            verdict: Any = self.on_evaluation and self.on_evaluation(self)
        self.stopped = self.stopped or (verdict.tolist() if hasattr(verdict, "tolist") else verdict) is False

    def snapshot(self) -> dict[str, Any]:
        """What `load_agent` needs."""
        weights = self.agent.state_dict()
        require_finite("agent's weight", [x.sum().item() for x in weights.values() if torch.is_tensor(x)], self.steps)
        return {"format": 1, "script": SCRIPT, "args": asdict(self.args) | {"run_dir": None, "resume": None},
                "home": self.args.home or os.getcwd(), "spaces": self.spaces, "agent": weights, "steps": self.steps}

    def save(self) -> None:
        state = {"train_seconds": self.train_seconds(), "eval_step": self.eval_step, "eval_returns": self.eval_returns,
                 "metrics": self.metrics, "recent_returns": list(self.recent_returns),
                 "random_states": random_states(self.device)}
        parts = {name: part.state_dict() for name, part in self.parts.items()}
        write_atomically(self.folder / "checkpoint.pt", self.snapshot() | state | parts)
        self.saved_at = time.monotonic()

    def note_signal(self, number: int, _frame: object) -> None:
        """A second Ctrl-C quits at once. A SIGTERM often comes twice, so a second one leaves a moment to save."""
        if self.stop_signal:
            quitting = threading.Timer(0 if number == signal.SIGINT else 3, os._exit, [128 + number])
            self.callback(quitting.cancel)
            quitting.start()
        else:
            self.stop_signal, self.signalled_at = number, time.monotonic()

    def obey_signals(self, *_: Any, patience: float = 0.0) -> None:
        """Called when no update is half done. A rollout gets some seconds of patience, to end and be learned from."""
        if self.stop_signal and time.monotonic() - self.signalled_at >= patience:
            raise KeyboardInterrupt if self.stop_signal == signal.SIGINT else SystemExit(128 + self.stop_signal)
