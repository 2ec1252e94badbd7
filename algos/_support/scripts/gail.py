"""This script's own"""

import gymnasium as gym
from gymnasium import spaces

from ..demonstrations import new_args
from ..errors import require
from ..flags import Args, require_minibatches, require_one_rollout
from ..replay import read_checkpoint
from ..spaces import require_actions


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Discrete, spaces.Box)
    require_one_rollout(args)
    require_minibatches(args)
    require(args.gamma < 1, "--gamma must be below 1, or an absorbing state would be worth infinitely much.")
