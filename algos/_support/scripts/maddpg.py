"""This script's own"""

import gymnasium as gym

from ..flags import Args
from ..replay import read_checkpoint, require_one_update
from ..teams import make_env, require_team_actions, start_envs


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_team_actions(action_space)
    require_one_update(args)
