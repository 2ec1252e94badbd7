"""This script's own"""

import gymnasium as gym
from gymnasium import spaces

from ..flags import Args, require_one_rollout
from ..released import gaussian_log_prob
from ..spaces import require_actions


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Discrete, spaces.Box)
    require_one_rollout(args)
