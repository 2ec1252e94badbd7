"""This script's own"""

import gymnasium as gym
from gymnasium import spaces
from pydantic import NonNegativeInt

from .. import flags
from ..flags import require_one_rollout
from ..released import gaussian_log_prob
from ..spaces import require_actions


class Args(flags.Args):
    eval_every: NonNegativeInt = 25_000


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Discrete, spaces.Box)
    require_one_rollout(args)
