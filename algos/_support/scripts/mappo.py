"""This script's own"""

from typing import Any, ClassVar

import gymnasium as gym

from .. import flags
from ..flags import require_minibatches, require_one_rollout
from ..teams import make_env, require_team_actions, start_envs


class Args(flags.Args):
    former: ClassVar[dict[str, Any]] = {"norm_obs": False}  # for an older checkpoint


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_team_actions(action_space)
    require_one_rollout(args)
    require_minibatches(args)
