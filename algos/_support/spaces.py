"""Spaces"""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from .above import SCRIPT, Agent
from .errors import UsageError, require


def require_actions(space: gym.Space, *kinds: type) -> None:
    remedies = {spaces.Box: "Use ppo_continuous.py", spaces.Discrete: "Use ppo_discrete.py",
                spaces.MultiDiscrete: "Use ppo_discrete.py"}
    wrap = "Give --env-id file.py:function, where gymnasium.wrappers.TransformAction makes them"
    require(isinstance(space, kinds), f"{SCRIPT}.py needs {' or '.join(kind.__name__ for kind in kinds)} actions, "
            f"not {space}. {remedies.get(type(space), wrap + ' so')}.")
    require(not isinstance(space, spaces.Box) or np.abs([space.low, space.high], dtype=float).max() < 1e18,
            f"The actions {space} need finite bounds, of the size of a useful action. {wrap} a narrower Box.")


def describe_space(space: gym.Space) -> tuple[str, dict[str, Any]]:
    """A space as plain data, so that an agent loads without its environment and without pickle."""
    if isinstance(space, spaces.Dict):
        return "Dict", {key: describe_space(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return "Tuple", {str(i): describe_space(part) for i, part in enumerate(space)}
    names = {"Box": "low high", "Discrete": "n start", "MultiDiscrete": "nvec start", "MultiBinary": "n"}
    kind = next((kind for kind in names if isinstance(space, getattr(spaces, kind))), "")
    require(kind, f"The space {space} does not fit a network. Wrap the environment so that it gives a Box.")
    return kind, {name: torch.tensor(np.array(getattr(space, name))) for name in names[kind].split()}


def require_same_spaces(known: Sequence[Any], env: Any) -> None:
    """`known` are described spaces. Gymnasium's == would overlook the order of keys, and a change of tiny bounds."""
    def same(a: Any, b: Any) -> bool:
        if isinstance(a, Tensor):  # another processor may round a bound otherwise
            return (a.shape, a.dtype) == (b.shape, b.dtype) and torch.allclose(a.double(), b.double(), 1e-6, atol=0)
        return (a[0], list(a[1])) == (b[0], list(b[1])) and all(map(same, a[1].values(), b[1].values()))

    for old, new in zip(known, (env.observation_space, env.action_space), strict=True):
        if not same(old, describe_space(new)):
            raise UsageError(f"The environment has other spaces than the run: {new}, not {rebuild_space(*old)}.")


def rebuild_space(kind: str, parts: dict[str, Any]) -> Any:
    if kind in ("Dict", "Tuple"):
        built = {key: rebuild_space(*part) for key, part in parts.items()}
        return spaces.Dict(list(built.items())) if kind == "Dict" else spaces.Tuple(built.values())
    first, *rest = (part.numpy()[()] for part in parts.values())  # [()] turns a 0-d array into a number
    if kind in ("Box", "MultiBinary"):
        return spaces.Box(first, rest[0], first.shape, first.dtype) if rest else spaces.MultiBinary(first.tolist())
    return (spaces.Discrete if kind == "Discrete" else spaces.MultiDiscrete)(first, start=rest[0], dtype=first.dtype)


def holds_pixels(space: gym.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.min() == 255


def flatten_observations(space: Any, batch: Sequence[Any]) -> np.ndarray:
    """Copies observations into float32 [batch, features]. Discrete parts become one-hot, pixels 0 to 1."""
    try:
        if space.shape is None:
            parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
            return np.hstack([flatten_observations(part, [obs[key] for obs in batch]) for key, part in parts])
        rows = np.array(batch, np.float32)
    except (TypeError, ValueError, LookupError) as error:
        raise UsageError(f"The observation {batch[0]!r:.100} does not fit its space, {space}: {error!r}") from None
    if rows.shape[1:] != space.shape and (rows.ndim, space.shape) != (1, (1,)):  # a number may stand for one number
        raise UsageError(f"An observation has shape {rows.shape[1:]}, but its space has {space.shape}.")
    rows = rows.reshape(len(batch), -1)
    if isinstance(space, spaces.Box):
        return rows / 255 if holds_pixels(space) else rows
    count = 2 if isinstance(space, spaces.MultiBinary) else space.nvec.ravel() if space.shape else space.n
    index = rows - np.ravel(getattr(space, "start", 0))
    if (outside := (index % 1 != 0) | (index < 0) | (index >= count)).any():
        raise UsageError(f"An observation holds {rows[outside][0]:g}, which is outside its space, {space}.")
    return np.array([spaces.flatten(space, row.reshape(space.shape)) for row in rows.astype(int)], np.float32)


def as_input(agent: Agent, *observations: Any) -> Tensor:
    """Observations, as the environment gives them, to [batch, features] on the agent's device."""
    rows = flatten_observations(agent.observation_space, observations)
    require(np.isfinite(rows).all(), "The observation is not finite.")
    return torch.from_numpy(rows).to(next(agent.parameters()).device)


def scale_to_bounds(space: spaces.Box, action: Tensor) -> np.ndarray:
    """Maps [batch, actions] from [-1, 1] onto the environment's bounds, and clips what falls outside."""
    unit = action.cpu().numpy().reshape(-1, *space.shape)
    scaled = (1 - unit) / 2 * space.low + (1 + unit) / 2 * space.high
    clipped = np.minimum(np.maximum(scaled, space.low), space.high)
    return (clipped if space.dtype.kind == "f" else clipped.round()).astype(space.dtype)
