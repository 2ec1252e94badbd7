"""This script's own"""

from typing import Any, ClassVar

import gymnasium as gym
from pydantic import NonNegativeInt

from .. import flags
from ..atari import make_env
from ..errors import require
from ..flags import require_one_rollout
from ..pixels import require_pixels_and_buttons
from ..workers import require_cpu, start_envs, work


class Args(flags.Args):
    detect_atari: bool = True
    """Preprocess Atari games under any id, such as PongNoFrameskip-v4, and not only under ALE/Game-v5."""
    eval_every: NonNegativeInt = 100_000
    eval_episodes: NonNegativeInt = 10
    former: ClassVar[dict[str, Any]] = {"detect_atari": False}  # for a checkpoint older than the flag


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_pixels_and_buttons(observation_space, action_space)
    require_one_rollout(args)
    require_cpu(args)
    require(args.greedy_workers + args.epsilon_workers <= args.num_workers,
            "--greedy-workers and --epsilon-workers together cannot exceed --num-workers.")


if __name__ == "__worker__":
    work(*globals()["JOB"])
