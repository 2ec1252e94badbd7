"""A script under examination: what it accepts, and short trainings of it on known-answer environments."""

import contextlib
import inspect
import io
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from ..run.record import as_arrays, play_episode
from ..run.tiny import learning_settings
from ..scripts import default_flags, load_script
from . import probe_envs
from .diagnosis import Diagnosis
from .probe_envs import Arms, Probe
from .workers import workers_as_threads

# These make a script a plain learner with γ = 0.9.
PLAIN = {"gamma": 0.9, "ent_coef": 0.0, "final_ent_coef": 0.0, "curiosity_coef": 0.0, "alpha": 1e-12,
         "autotune": False, "critic_weight_decay": 0.0, "noisy": False, "max_return": 12.0, "hindsight_fraction": 0.0,
         "device": "cpu"}
PIXELS = {"learning_rate": 2e-3, "norm_obs": False}
# For the scripts with one of these flags, whose own steps would be too small for so short a run.
BRISKER: dict[str, dict[str, Any]] = {
    "q_lambda": {"learning_rate": 5e-3}, "bonus_gamma": {"learning_rate": 5e-3},
    "norm_warmup": {"learning_rate": 1e-2, "policy_frequency": 1},
    "longest_hold": {"learning_rate": 3e-3, "policy_frequency": 1, "hidden_sizes": [32]},
    "expectile": {"learning_rate": 5e-3, "tau": 0.2}, "q_weight": {"learning_rate": 5e-3, "tau": 0.2},
    "ensemble_size": {"horizon": 1, "ensemble_size": 2, "real_fraction": 0.5},
    "max_turns": {"pretrain_updates": 40, "max_new_tokens": 1, "embedding_size": 16},
    "group_size": {"reward": "similarity", "pretrain_updates": 10}}
TEAM_ENVS = f"{__package__}.team_envs"  # by name, as it needs an extra

Expert = Callable[[Any], Any]  # from a probe, in its present state, to an action


class SoloAgent:
    """A team of one, used as a single agent."""

    def __init__(self, team: Any) -> None:
        self.team = team

    def act(self, obs: Any, greedy: bool = True) -> Any:
        return self.team.act({"solo": obs}, greedy=greedy)["solo"]

    def value(self, obs: Any) -> float:
        return self.team.value({"solo": obs})["solo"]


@dataclass
class Trained:
    agent: Any
    result: dict[str, Any]
    folder: Path
    env: Probe

    def walk(self, states: Sequence[int]) -> None:
        """Starts an episode and shows the agent some states, for the sake of agents with a memory."""
        if hasattr(self.agent, "reset"):
            self.agent.reset()
        for state in states:
            self.agent.act(self.env.observe(state))

    def value(self, *path: int) -> float:
        """The value of the last state of a path."""
        self.walk(path[:-1])
        return float(self.agent.value(self.env.observe(path[-1])))

    def action(self, *path: int, greedy: bool = True) -> np.ndarray:
        self.walk(path[:-1])
        return np.asarray(self.agent.act(self.env.observe(path[-1]), greedy=greedy))


def write_demos(env: Probe, expert: Expert, file: Path) -> None:
    env.action_space.seed(0)
    np.random.seed(0)  # some probes draw from it
    episodes = [play_episode(env, lambda obs, info: expert(env), seed, cap=50)[0] for seed in range(500)]
    np.savez(file, **as_arrays(episodes))


class Subject:
    def __init__(self, script: Path, workspace: Path, seed: int = 1) -> None:
        self.path, self.module, self.workspace, self.seed = script, load_script(script), workspace, seed
        self.flags = default_flags(self.module)
        self.pixels, self.plays, self.writes = map(self.has, ("frame_size", "simulations", "max_new_tokens"))
        self.off_policy, self.offline = self.has("learning_starts") and not self.plays, self.has("demos", "tau")
        self.imitates = self.has("demos") and not self.offline
        self.team, self.tabular = hasattr(self.module, "Team"), self.has("sarsa")

    @property
    def own_problem(self) -> bool:
        return self.plays or not self.has("env_id", "env_kwargs")

    def has(self, *flags: str) -> bool:
        return all(flag in self.flags for flag in flags)

    def settings(self, **wishes: Any) -> dict[str, Any]:
        wanted = PLAIN | (PIXELS if self.pixels else {})
        wanted |= next((changes for flag, changes in BRISKER.items() if self.has(flag)), {})
        wanted["frame_size"] = 36 if self.flags.get("frame_size", 0) > 42 else 14  # about the least that each takes
        wanted["lstm_size"] = 32 if self.flags.get("lstm_size") else 0  # where it is optional, only on request
        return learning_settings(self.flags, **wanted | {"seed": self.seed} | wishes)

    def run(self, env_id: str | None, options: dict[str, Any], updates: int, **wishes: Any) -> tuple[Any, dict, Path]:
        """Trains for some rollouts, or four times as many replay updates, and loads the agent from its files.

        With no `env_id`, it trains on the script's own problem.
        """
        settings, folder = self.settings(**wishes), Path(tempfile.mkdtemp(dir=self.workspace))
        rollout = (settings.get("num_envs") or settings.get("batch_size", 1)) * settings.get("num_steps", 1)
        rollout *= settings.get("num_prompts", 1) * settings.get("group_size", 1)
        rollout *= 4 if self.tabular or self.offline or self.plays else 1  # they update as often as a replaying script
        steps = settings["learning_starts"] + 4 * updates * rollout if self.off_policy else updates * rollout
        task = {"env_id": env_id, "env_kwargs": options} if env_id else {}
        budget = {"total_timesteps": wishes.get("total_timesteps", steps)}
        args = self.module.Args(run_dir=str(folder), **task | settings | budget)
        result = self.quietly_train(args)
        return self.module.load_agent(folder), result, folder

    def quietly_train(self, args: Any) -> dict[str, Any]:
        turns = Counter[int]()

        def count_turn(run: Any) -> None:
            turns[run.steps] += 1
            if turns[run.steps] > 100 and not self.has("num_workers"):  # their parent only waits
                raise Diagnosis(f"the training loop turns for ever at step {run.steps}: it takes no steps")

        with (contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()),
              self.each_turn(count_turn), workers_as_threads(self.module)):
            return self.module.train(args)

    def each_turn(self, hook: Callable[[Any], None]) -> contextlib.AbstractContextManager:
        """Calls `hook` with the Run whenever the training loop asks whether it continues."""
        if not (continues := getattr(getattr(self.module, "Run", None), "continues", None)):
            return contextlib.nullcontext()

        def hooked(run: Any, *more: Any, **named: Any) -> bool:
            hook(run)
            return continues(run, *more, **named)

        return mock.patch.object(self.module.Run, "continues", hooked)

    def train(self, env: type[Probe], updates: int, options: dict[str, Any] | None = None,
              expert: Expert = lambda env: env.action_space.sample(), **wishes: Any) -> Trained:
        """Gives a single-agent probe to the script in the form that it takes."""
        options = dict(options or {}) | {form: True for form in ("pixels", "tabular") if getattr(self, form)}
        if "actions" not in options:
            options["actions"] = self.kinds[0]
        if self.has("demos"):
            wishes["demos"] = str(self.workspace / "demos.npz")
            write_demos(env(**options), expert, Path(wishes["demos"]))
        if self.team:
            team, result, folder = self.run(f"{TEAM_ENVS}:Solo", options | {"probe": env.__name__}, updates, **wishes)
            return Trained(SoloAgent(team), result, folder, env(**options))
        return Trained(*self.run(f"{probe_envs.__file__}:{env.__name__}", options, updates, **wishes), env(**options))

    def train_team(self, env: str, updates: int, actions: str = "discrete", **wishes: Any) -> Any:
        return self.run(f"{TEAM_ENVS}:{env}", {"actions": actions}, updates, **wishes)[0]

    def accepts(self, kind: str) -> bool:
        """A script refuses a space with a ValueError that names it. Any other error is for a probe to report."""
        try:
            self.train(Arms, 1, {"actions": kind})
        except Exception as error:
            return not (isinstance(error, ValueError) and str(Arms(kind).action_space) in str(error))
        return True

    @cached_property
    def kinds(self) -> list[str]:
        return [] if self.own_problem else [kind for kind in ("discrete", "box") if self.accepts(kind)]

    @property
    def takes_masks(self) -> bool:
        return hasattr(self.module, "Agent") and "action_mask" in inspect.signature(self.module.Agent.act).parameters

    @property
    def remembers(self) -> bool:
        return hasattr(getattr(self.module, "Agent", None), "reset")
