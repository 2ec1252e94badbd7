"""The replay buffer's storage"""

import copy
from collections import UserDict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from .above import updates_due
from .checkpoints import read_checkpoint as open_checkpoint
from .errors import require, require_memory
from .flags import Args
from .spaces import holds_pixels


def require_one_update(args: Args) -> None:
    steps = args.total_timesteps - args.total_timesteps % (args.num_envs * args.train_frequency)
    require(updates_due(steps, args), f"--total-timesteps {args.total_timesteps} is too small for one update: "
            f"raise it, or lower --learning-starts ({args.learning_starts}) or --train-frequency.")


def empty_columns(capacity: int, observation_space: gym.Space, action_space: gym.Space) -> list[np.ndarray]:
    """An array of `capacity` rows for each field of Transitions. Pixels get bytes."""
    obs = ("uint8" if holds_pixels(observation_space) else "float32", (spaces.flatdim(observation_space),))
    action = ("float32", (spaces.flatdim(action_space),)) if isinstance(action_space, spaces.Box) else "int64"
    kinds = [np.dtype(kind) for kind in (obs, action, "float32", obs, "float32", "float32")]
    require_memory(capacity * sum(kind.itemsize for kind in kinds))
    return [np.empty(capacity, kind) for kind in kinds]


def write_rows(column: np.ndarray, rows: np.ndarray, values: Tensor) -> None:
    column[rows] = ((values * 255).round() if column.dtype == np.uint8 else values).cpu().numpy()


def read_rows(column: np.ndarray, rows: np.ndarray, device: torch.device) -> Tensor:
    values = torch.from_numpy(column[rows]).to(device, non_blocking=device.type == "cuda")  # only CUDA's copy is safe
    return values / 255 if column.dtype == np.uint8 else values


def refill(columns: list[np.ndarray], saved: Callable[[], list[Tensor]]) -> None:
    """Asks for the saved columns anew for every 64 MB, which lets go of the pages that were read: see MappedPart."""
    count, chunk = len(saved()[0]), max(1, 2**26 // sum(column[0].nbytes for column in columns))
    for start in range(0, count, chunk):
        for column, values in zip(columns, saved(), strict=True):
            column[:count][start:start + chunk] = values[start:start + chunk].numpy()


class MappedPart(UserDict):
    """A part of a checkpoint that stays in its file, so that a resume never holds the buffer twice."""

    def __init__(self, file: Path, name: str, keys: Iterable[str]) -> None:
        super().__init__(dict.fromkeys(keys))
        self.file, self.name = file.resolve(), name

    def __getitem__(self, key: str) -> Any:
        return torch.load(self.file, map_location="cpu", weights_only=True, mmap=True)[self.name][key]


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    file = Path(path, "checkpoint.pt") if Path(path).is_dir() else Path(path)
    return {name: MappedPart(file, name, part) if name == "buffer" else copy.deepcopy(part)
            for name, part in open_checkpoint(file, mmap=True).items()}
