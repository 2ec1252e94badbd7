"""This script's own"""



import gymnasium as gym
from gymnasium import spaces
from pydantic import NonNegativeInt

from .. import flags
from ..flags import fit_defaults, require_minibatches, require_one_rollout
from ..maze import SparseMaze
from ..spaces import require_actions


class Args(flags.Args):
    eval_every: NonNegativeInt = 40_000


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Discrete, spaces.Box)
    fit_defaults(args, [require_one_rollout, require_minibatches], num_steps=32, num_minibatches=2)
