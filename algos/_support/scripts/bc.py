"""This script's own"""

from typing import Any

import gymnasium as gym
import torch
from gymnasium import spaces
from pydantic import NonNegativeInt

from .. import flags
from ..environments import close_envs
from ..errors import require
from ..run import Run
from ..spaces import require_actions

NEEDED_ARRAYS = ("observations", "actions")


class Args(flags.Args):
    eval_every: NonNegativeInt = 64_000


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Discrete, spaces.Box)
    require(args.total_timesteps >= args.validate_every * args.batch_size,
            f"--total-timesteps {args.total_timesteps} is too small for one round: raise it to "
            f"--validate-every × --batch-size = {args.validate_every * args.batch_size}, or lower those.")


def start_envs(run: "Run") -> Any:
    """Cloning needs none."""
    close_envs(run.envs)
    if not run.saved:  # with --init-from, the loss was that of other demonstrations
        run.agent.validation_loss.fill_(torch.finfo().max)
