"""This script's own"""

from typing import Any, ClassVar

import gymnasium as gym
from gymnasium import spaces
from pydantic import NonNegativeInt

from .. import flags
from ..replay import read_checkpoint, require_one_update
from ..spaces import require_actions


class Args(flags.Args):
    eval_every: NonNegativeInt = 2_000
    former: ClassVar[dict[str, Any]] = {"norm_reward": False}  # for an older checkpoint


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Box)
    require_one_update(args)


def history_space(space: gym.Space, length: int) -> gym.Space:
    """A Box stays one, so that the buffer still knows pixels."""
    is_box = isinstance(space, spaces.Box)
    return gym.vector.utils.batch_space(space, length) if is_box else spaces.Tuple([space] * length)
