"""The classes that keep what they have seen."""

import torch
from gymnasium import spaces
from torch import tensor

from ..calls import Function
from .registry import answer


@answer("size, is_on, space", update="x, tame", forward="x")
def Normalizer(f: Function) -> None:
    standardizes(f)


@answer("size, is_on", update="x", forward="x")
def ClippedNormalizer(f: Function) -> None:
    standardizes(f)


def standardizes(f: Function) -> None:
    # The five rows have the means (4, -10) and the deviations (2, 4).
    call = f(2)
    for rows in ([[1.0, -4], [3, -8]], [[4.0, -10]], [[5.0, -16], [7, -12]]):
        call.method("update", tensor(rows))
    call.method_gives("forward", tensor([[4.0, -2], [1, -10]]), expected=[[0, 2], [-1.5, 0]])


@answer("capacity, observation_space, action_space", add="step", sample="batch_size, device")
def ReplayBuffer(f: Function) -> None:
    def rows(numbers: list[int]) -> list[list[float]]:
        return [[n + 0.25, -n, n, n + 0.5, n % 2, n % 3 == 0] for n in numbers]

    call = f(5, spaces.Box(-99, 99, (1,)), spaces.Box(-99, 99, (1,)))
    for added, held in [([1, 2], [1, 2]), ([3, 4], [1, 2, 3, 4]), ([5, 6], [2, 3, 4, 5, 6]), ([7, 8], [4, 5, 6, 7, 8])]:
        obs, action, reward, next_obs, terminated, truncated = tensor(rows(added)).T
        call.method("add", f.fields("Transitions", obs=obs[:, None], action=action[:, None], reward=reward,
                                    next_obs=next_obs[:, None], terminated=terminated, truncated=truncated))
        drawn = torch.column_stack(tuple(call.method("sample", 400, torch.device("cpu")))).unique(dim=0)
        call.has(f"the rows that it draws after steps 1 to {added[-1]}", lambda _, drawn=drawn: drawn,  # type: ignore[misc]
                 tensor(rows(held)))


@answer("num_envs, gamma, is_on", update="steps")
def RewardScaler(f: Function) -> None:
    # With γ = 1/2, and an episode that ends at the second step, the running returns are 2, 5, 1 and 4.
    call, ends = f(1, 0.5), tensor([[0.0], [1], [0], [0]])
    call.method("update", f.fields("Transitions", obs=None, action=None, reward=tensor([[2.0], [4], [1], [3.5]]),
                                   next_obs=None, terminated=ends, truncated=0 * ends))
    call.method_gives("scale", expected=[2.5**0.5])
