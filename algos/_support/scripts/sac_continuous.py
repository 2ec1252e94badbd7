"""This script's own"""

import random
from typing import Any, ClassVar

import gymnasium as gym
from gymnasium import spaces
from pydantic import NonNegativeInt

from .. import flags
from ..environments import open_envs
from ..errors import require
from ..flags import fit_defaults
from ..replay import read_checkpoint, require_one_update
from ..run import Run
from ..spaces import require_actions
from ..stepping import Envs
from ..vectors import Simulator, make_env, play_episodes
from ..vectors import start_envs as start_as_they_are


class Args(flags.Args):
    eval_every: NonNegativeInt = 2_000
    former: ClassVar[dict[str, Any]] = {  # for a checkpoint older than these flags
        "norm_obs": False, "norm_reward": False, "layer_norm": False, "noise_theta": 1.0}


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Box)
    fit_defaults(args, [require_one_update], learning_starts=500)


class RandomRestart(gym.Wrapper):
    """Truncates the episode with some probability at each step, so that training sees more first states."""

    def __init__(self, env: gym.Env, probability: float) -> None:
        super().__init__(env)
        self.probability = probability

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated or random.random() < self.probability, info


def start_envs(run: "Run") -> Envs:
    if not (chance := run.args.restart_probability):
        return start_as_they_are(run)
    require(not isinstance(run.envs[0], Simulator), "--restart-probability cannot restart a part of a VectorEnv.")
    return Envs(run, [RandomRestart(env, chance) for env in open_envs(run, run.args.num_envs)])
