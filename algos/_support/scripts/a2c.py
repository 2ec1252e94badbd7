"""This script's own"""

from typing import Any, ClassVar

import gymnasium as gym
from gymnasium import spaces
from pydantic import NonNegativeInt

from .. import flags
from ..flags import require_one_rollout
from ..released import gaussian_log_prob
from ..spaces import require_actions


class Args(flags.Args):
    eval_every: NonNegativeInt = 25_000
    former: ClassVar[dict[str, Any]] = {  # for a checkpoint older than these flags
        "norm_obs": False, "norm_reward": False, "rmsprop_eps": 1e-5}


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Discrete, spaces.Box)
    require_one_rollout(args)
