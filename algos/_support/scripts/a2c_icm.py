"""This script's own"""

from typing import Any, ClassVar

import gymnasium as gym
from gymnasium import spaces

from .. import flags
from ..flags import require_one_rollout
from ..maze import SparseMaze
from ..released import gaussian_log_prob
from ..spaces import require_actions


class Args(flags.Args):
    former: ClassVar[dict[str, Any]] = {  # for a checkpoint older than these flags
        "norm_obs": False, "norm_reward": False, "rmsprop_eps": 1e-5}


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Discrete, spaces.Box)
    require_one_rollout(args)
    if isinstance(observation_space, spaces.Discrete) and "norm_obs" not in args.given and not args.resume:
        args.norm_obs = False  # one-hots have no units, and standardised they are all alike until visited
