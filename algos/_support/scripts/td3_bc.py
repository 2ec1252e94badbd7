"""This script's own"""

import gymnasium as gym
from gymnasium import spaces

from ..flags import Args
from ..offline import DEMO_ARRAYS, NEEDED_ARRAYS, built_in_controllers, in_standard_units, require_one_batch, start_envs
from ..spaces import require_actions


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Box)
    require_one_batch(args)
