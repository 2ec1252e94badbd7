"""This script's own"""



import gymnasium as gym
from gymnasium import spaces
from pydantic import NonNegativeInt

from .. import flags
from ..flags import require_minibatches, require_one_rollout
from ..spaces import require_actions
from ..vectors import make_env, play_episodes, start_envs


class Args(flags.Args):
    eval_every: NonNegativeInt = 50_000


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Discrete)
    require_one_rollout(args)
    require_minibatches(args)
