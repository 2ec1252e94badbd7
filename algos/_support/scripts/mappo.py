"""This script's own"""

import gymnasium as gym

from ..flags import Args, require_minibatches, require_one_rollout
from ..teams import make_env, require_team_actions, start_envs


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_team_actions(action_space)
    require_one_rollout(args)
    require_minibatches(args)
