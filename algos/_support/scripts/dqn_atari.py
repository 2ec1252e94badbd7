"""This script's own"""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from .. import flags
from ..atari import make_env, make_games
from ..errors import require, require_memory
from ..pixels import PixelEnvs, require_pixels_and_buttons
from ..replay import read_checkpoint, require_one_update
from ..run import Run


class Args(flags.Args):
    detect_atari: bool = True
    """Preprocess Atari games under any id, such as PongNoFrameskip-v4, and not only under ALE/Game-v5."""
    eval_every: NonNegativeInt = 100_000
    eval_episodes: NonNegativeInt = 10
    checkpoint_every: NonNegativeFloat = 600.0


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_pixels_and_buttons(observation_space, action_space)
    require_one_update(args)


def start_envs(run: "Run") -> PixelEnvs:
    return PixelEnvs(run, make_games(run))


class FrameLayout:
    """How an observation divides into frames. They lie along its first axis or, as with channels, along its last."""

    def __init__(self, space: Any) -> None:
        self.shape = space.shape
        self.axis = -1 if len(self.shape) == 3 and self.shape[-1] <= 4 else 0
        is_one_frame = len(self.shape) == 2 or (len(self.shape) == 3 and self.shape[self.axis] == 3)  # grey, or RGB
        self.depth = 1 if is_one_frame else self.shape[self.axis]

    def split(self, obs: Tensor) -> np.ndarray:
        """[batch, frames, bytes]."""
        return obs.movedim(self.axis or 1, 1).reshape(len(obs), self.depth, -1).cpu().numpy()

    def join(self, frames: np.ndarray, device: torch.device) -> Tensor:
        shape = (self.shape[-1], *self.shape[:-1]) if self.axis else self.shape
        return torch.from_numpy(frames).to(device).view(-1, *shape).movedim(1, self.axis or 1)

    def empty_columns(self, capacity: int, num_envs: int) -> list[np.ndarray]:
        """For the frames; and for each transition's frame numbers, action, and reward with its two ends."""
        least = 4 * self.depth * num_envs
        require(capacity >= least, f"--buffer-size must be at least {least}, to hold a step of each environment.")
        kinds = [np.dtype(kind) for kind in (("uint8", (math.prod(self.shape) // self.depth,)),
                                             ("int64", (2, self.depth)), "int64", ("float32", (3,)))]
        require_memory(capacity * sum(kind.itemsize for kind in kinds))
        return [np.empty(capacity, kind) for kind in kinds]
