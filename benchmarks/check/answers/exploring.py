"""Goals in hindsight, novelty, and the buffer of frames."""

import numpy as np
import torch
from gymnasium import spaces
from torch import tensor

from ..calls import Function, StandIn
from .registry import CHANCE, DRAWS, answer

CPU = torch.device("cpu")


@answer("rows, steps_left, stride, capacity")
def future_rows(f: Function) -> None:
    f(np.full(DRAWS, 3), np.full(DRAWS, 2), 2, 6).has(
        "frequencies", lambda rows: np.bincount(rows, minlength=6) / DRAWS, [0, 1 / 3] * 3, CHANCE)


@answer("obs, goal, place")
def with_goal(f: Function) -> None:
    f([[1.0, 2, 3, 4, 5]], [[8.0, 9]], slice(1, 3)).gives([[1, 8, 9, 4, 5]])


@answer("capacity, observation_space, action_space, num_envs", add_in_step="step",
        sample_with_hindsight="count, goals, device")
def HindsightBuffer(f: Function) -> None:
    """An observation is (achieved, desired). An episode goes 1 → 2 → 3 and the next 7 → 8, each for the goal 0."""
    call = f(9, spaces.Box(0, 9, (2,)), spaces.Box(0, 9, (1,)), 1)
    goals = StandIn("goals", achieved=slice(0, 1), desired=slice(1, 2), terminated=lambda *given: given[-1],
                    reward=lambda achieved, goal: -(achieved != goal).float()[:, 0])
    for place, is_last in ((1.0, 0.0), (2.0, 1.0), (7.0, 0.0)):
        call.method("add_in_step", f.fields(
            "Transitions", obs=tensor([[place, 0]]), action=tensor([[0.0]]), reward=tensor([-1.0]),
            next_obs=tensor([[place + 1, 0]]), terminated=tensor([0.0]), truncated=tensor([is_last])))
    steps = call.method("sample_with_hindsight", 400, goals, CPU)
    call.has("the obs, reward and next_obs that it draws",
             lambda _: torch.column_stack([steps.obs, steps.reward, steps.next_obs]).unique(dim=0),
             [[1, 2, 0, 2, 2], [1, 3, -1, 2, 3], [2, 3, 0, 3, 3], [7, 8, 0, 8, 8]])


@answer("prediction, features")
def distillation_error(f: Function) -> None:
    f([[1.0, 5], [2, 2]], [[2.0, 2], [2, 2]]).gives([5, 0]).slopes(features=[[0, 0], [0, 0]])


@answer("capacity, observation_space, num_envs", add="step", sample="batch_size, device")
def FrameBuffer(f: Function) -> None:
    """Stacks of two frames, each of one value. An episode starts with its first frame twice. Eight frames fit."""
    def stack(*values: int) -> torch.Tensor:
        return tensor(values, dtype=torch.uint8).view(1, 2, 1, 1).expand(-1, -1, 5, 5)

    call = f(8, spaces.Box(0, 255, (2, 5, 5), np.uint8), 1)
    steps = [(1, 1, 2), (1, 2, 3), (2, 3, 4), (7, 7, 8), (7, 8, 9), (8, 9, 10)]
    for a, b, c in steps:
        call.method("add", f.fields("Transitions", obs=stack(a, b), action=tensor([c]), reward=tensor([c / 2]),
                                    next_obs=stack(b, c), terminated=tensor([c == 4]), truncated=tensor([c == 10])))
    obs, action, reward, next_obs, *ends = call.method("sample", 400, CPU)
    call.has("the frames, action, reward and ends that it draws", lambda _: torch.column_stack(
        [obs[..., 0, 0], next_obs[..., 0, 0], action, reward, *ends]).unique(dim=0),
        [[a, b, b, c, c, c / 2, float(c == 4), float(c == 10)] for a, b, c in steps[2:]])
