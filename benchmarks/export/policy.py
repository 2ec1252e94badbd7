"""An agent's greedy `act` as a module from tensors to tensors, which an exporter can follow."""

import functools
import inspect
from typing import Any
from unittest import mock

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn


def pixel_divisors(space: Any) -> np.ndarray:
    """For each flattened feature, 255 if the scripts take it for a pixel, and otherwise 1."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return np.concatenate([pixel_divisors(part) for part in parts])
    is_pixels = isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.min() == 255
    return np.full(spaces.flatdim(space), 255 if is_pixels else 1, np.float32)


def env_actions(space: Any, action: Tensor) -> Tensor:
    """What the scripts' `env_actions` does in NumPy."""
    dtype = torch.from_numpy(np.zeros(0, space.dtype)).dtype
    action = action.reshape(-1, *space.shape)
    if not isinstance(space, spaces.Box):
        return (action + torch.tensor(space.start)).to(dtype)
    low, high = (torch.tensor(bound).to(torch.promote_types(dtype, torch.float32)) for bound in (space.low, space.high))
    scaled = ((1 - action) / 2 * low + (1 + action) / 2 * high).maximum(low).minimum(high)
    return (scaled if dtype.is_floating_point else scaled.round()).to(dtype)


def memory_of(agent: Any) -> str | None:
    """The attribute in which `act` carries something from step to step."""
    if getattr(agent, "history_length", 1) > 1:
        return "history"
    return "state" if isinstance(getattr(agent, "state", None), Tensor) else None


class Policy(nn.Module):
    """It runs the script's own `act`, edits and all, with tensors put in the place of the ends that use NumPy."""

    def __init__(self, agent: Any, masks: bool) -> None:
        super().__init__()
        self.agent, self.memory, self.masks = agent, memory_of(agent), masks
        self.divisors = nn.Buffer(torch.from_numpy(pixel_divisors(agent.observation_space)))
        self.input_names = ["obs", *["action_mask"] * masks, *["state"] * bool(self.memory)]
        self.output_names = ["action", *["next_state"] * bool(self.memory)]

    def legal(self, obs: Tensor, mask: Tensor | None) -> Tensor:
        """[batch, parts, widest], from flat masks."""
        exists = self.agent.actor.exists
        grid = torch.from_numpy(exists).expand(obs.shape[0], -1, -1)
        return grid if mask is None else grid & mask[:, torch.from_numpy(exists.cumsum().reshape(exists.shape) - 1)]

    def forward(self, obs: Tensor, *more: Tensor) -> tuple[Tensor, ...]:
        agent, given = self.agent, dict(zip(self.input_names[1:], more, strict=True))
        ends: dict[str, Any] = {"env_actions": lambda action: [env_actions(agent.action_space, action)],
                                "encode": lambda _: obs / self.divisors, self.memory or "history": given.get("state")}
        masks = {"legal_choices": lambda *_: self.legal(obs, given.get("action_mask"))}
        # An exporter cannot follow inference_mode.
        methods = {name: functools.partial(inspect.unwrap(getattr(type(agent), name)), agent)
                   for name in ("act", "act_on_many") if hasattr(agent, name)}
        with mock.patch.dict(vars(agent), ends | methods), mock.patch.dict(vars(getattr(agent, "actor", agent)), masks):
            action = agent.act(None)
            return (action, getattr(agent, self.memory)) if self.memory else (action,)
