"""This script's own"""



import gymnasium as gym
from gymnasium import spaces
from pydantic import NonNegativeInt

from .. import flags
from ..replay import read_checkpoint, require_one_update
from ..spaces import require_actions


class Args(flags.Args):
    eval_every: NonNegativeInt = 10_000


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Discrete)
    require_one_update(args)
