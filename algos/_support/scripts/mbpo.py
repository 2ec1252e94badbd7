"""This script's own"""

import gymnasium as gym
from gymnasium import spaces
from pydantic import NonNegativeInt

from .. import flags
from ..errors import require_memory
from ..replay import read_checkpoint, require_one_update
from ..spaces import require_actions


class Args(flags.Args):
    eval_every: NonNegativeInt = 250


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Box)
    require_one_update(args)
    starts = args.rollouts * max(1, int(args.num_envs * args.train_frequency * args.updates_per_step))
    width = spaces.flatdim(observation_space) + sum(args.hidden_sizes)
    require_memory(4 * width * (args.ensemble_size * max(starts, args.batch_size, width) + starts * args.horizon),
                   "--rollouts, --horizon, --ensemble-size or --train-frequency")
