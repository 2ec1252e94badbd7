"""This script's own"""

from typing import Any, ClassVar

import gymnasium as gym

from .. import flags
from ..replay import read_checkpoint, require_one_update
from ..teams import make_env, require_team_actions, start_envs


class Args(flags.Args):
    former: ClassVar[dict[str, Any]] = {"norm_obs": False, "norm_reward": False}  # for an older checkpoint


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_team_actions(action_space)
    require_one_update(args)
