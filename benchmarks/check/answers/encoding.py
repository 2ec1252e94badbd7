"""Between the environment's form and the networks'."""

import numpy as np
import torch
from gymnasium import spaces

from ..calls import Function, StandIn
from .registry import answer

BOUNDS = spaces.Box(np.array([0, -4], np.float32), np.array([10, -2], np.float32))


@answer("space, batch")
def flatten(f: Function) -> None:
    parts = spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(0, 255, (2,), np.uint8), spaces.Box(-9, 9, (1, 2))])
    batch = ((3, np.array([51, 255], np.uint8), np.array([[7, -8]], np.float32)),
             (1, np.array([0, 102], np.uint8), np.array([[0.5, 2]], np.float32)))
    f(parts, batch).gives([[0, 0, 1, 0.2, 1, 7, -8], [1, 0, 0, 0, 0.4, 0.5, 2]])


@answer("space, action")
def scale_to_bounds(f: Function) -> None:
    f(BOUNDS, [[-1.0, 1], [0.5, 0], [3, -3]]).gives([[0, -2], [7.5, -3], [10, -4]])


@answer("space, actions")
def unit_actions(f: Function) -> None:
    f(BOUNDS, np.array([[0, -2], [7.5, -3]])).gives([[-1, 1], [0.5, 0]])
    f(spaces.Discrete(3, start=-1), np.array([-1, 1])).gives([0, 2])


@answer("space")
def place_values(f: Function) -> None:
    f(spaces.Tuple([spaces.MultiDiscrete([3, 2]), spaces.MultiBinary(2)])).gives([[0, 1, 2], [0, 1], [1], [1]])


@answer("nodes, logits")
def illegal_logits(f: Function) -> None:
    nodes = StandIn("moves 0 and 2", moves=[0, 2]), StandIn("move 1", moves=[1])
    f(nodes, torch.zeros(2, 3)).has("moves that stay", lambda added: added.exp(), [[1, 0, 1], [0, 1, 0]])


@answer("model, rows, left")
def padded(f: Function) -> None:
    model, rows = torch.nn.Linear(1, 1), ([5], [6, 7, 8])
    f(model, rows, True).gives([[[0, 0, 5], [6, 7, 8]], [[False, False, True], [True] * 3]])
    f(model, rows, False).gives([[[5, 0, 0], [6, 7, 8]], [[True, False, False], [True] * 3]])
