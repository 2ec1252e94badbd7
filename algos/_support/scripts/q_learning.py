"""This script's own"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import NonNegativeInt
from torch import Tensor, nn

from .. import flags
from ..errors import require
from ..spaces import require_actions


class Args(flags.Args):
    eval_every: NonNegativeInt = 100_000
    hidden_sizes: ClassVar[Sequence[int]] = ()  # there is no network


def place_values(space: Any) -> list[np.ndarray]:
    """For each discrete part of a space, the digit that each of its flattened features stands for."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [digits for part in (space.values() if isinstance(space, spaces.Dict) else space)
                for digits in place_values(part)]
    require(isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary),
            f"A table needs discrete observations, not {space}. Use dqn.py, or wrap the environment in "
            "gymnasium.wrappers.DiscretizeObservation.")
    if isinstance(space, spaces.MultiBinary):
        return [np.ones(1, int)] * spaces.flatdim(space)
    return list(map(np.arange, np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)))


class StateNumbers(nn.Module):
    """Numbers the observations from 0 to count - 1, with a digit for each discrete part."""

    def __init__(self, space: gym.Space) -> None:
        super().__init__()
        parts = place_values(space)
        bases = [int(digits[-1]) + 1 for digits in parts]
        self.count = math.prod(bases)
        require(self.count <= 10**7, f"The observations {space} have over ten million states. Use dqn.py.")
        worth = np.concatenate([digits * math.prod(bases[i + 1:]) for i, digits in enumerate(parts)])
        self.worth = nn.Buffer(torch.tensor(worth, dtype=torch.float), persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        return (obs * self.worth).sum(dim=-1).long()


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Discrete)
    StateNumbers(observation_space)
    require(args.total_timesteps >= args.num_envs, "--total-timesteps must be at least --num-envs.")
