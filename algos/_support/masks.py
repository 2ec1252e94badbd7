"""Action masks and MultiDiscrete actions"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from .errors import require

FORBIDDEN_LOGIT = torch.tensor(-1e30)  # not -inf, which makes the entropy NaN


def choice_counts(space: Any) -> np.ndarray:
    """How many choices each part of an action has. A Discrete action has one part."""
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)


def choice_grid(counts: np.ndarray) -> np.ndarray:
    """Booleans [parts, widest]. Narrow parts are padded with choices that are never legal."""
    return np.arange(counts.max()) < counts[:, None]


def read_masks(masks: Sequence[Any], grid: np.ndarray) -> Tensor:
    """Booleans [batch, parts, widest] from action masks: each one flat array, a tuple of parts, or None."""
    legal = grid[None].repeat(len(masks), axis=0)
    for i, mask in enumerate(masks):
        if mask is not None:
            row = legal[i]
            flat, size = np.hstack(mask) if isinstance(mask, tuple | list) else mask.ravel(), row.sum()
            require(len(flat) == size, f"The action mask has {len(flat)} entries, for {size} choices.")
            row[grid] = flat
            require(row.any(axis=-1).all(), "The action mask allows no action.")
    return torch.from_numpy(legal)


def only_legal(logits: Tensor, legal: Tensor) -> Tensor:
    """Logits [..., parts, widest] that give every other choice probability 0."""
    return torch.where(legal, logits.view_as(legal), FORBIDDEN_LOGIT)


def chosen_actions(space: Any, action: Tensor) -> Any:
    """From [batch, parts], counted from 0, to what the environment takes."""
    if isinstance(space, spaces.Discrete):
        return [choice + int(space.start) for (choice,) in action.tolist()]
    return (action.cpu().numpy().reshape(-1, *space.shape) + space.start).astype(space.dtype)
