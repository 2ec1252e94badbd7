"""Tables, returns over several steps, distributions over returns, and priorities."""

from math import e, log, sqrt

import numpy as np
import torch
from gymnasium import spaces
from torch import tensor

from ..calls import Function
from .registry import CHANCE, DRAWS, answer, columns, frequencies, repeated


@answer("q, epsilon")
def epsilon_greedy_with_ties(f: Function) -> None:
    f(repeated([0.0, 2, 1]), 0.3).has("frequencies", frequencies, [0.1, 0.8, 0.1], CHANCE)
    f(repeated([2.0, 0, 2]), 0.3).has("frequencies", frequencies, [0.45, 0.1, 0.45], CHANCE)


@answer("table, state, action, target, step_size")
def update_table(f: Function) -> None:
    table = tensor([[1.0, 2], [3, 4], [5, 6]])
    f(table, [2, 0], [0, 1], [15.0, -2], 0.25).gives([10, -4]).has("the table", lambda _: table,
                                                                   [[1, 1], [3, 4], [7.5, 6]])


@answer("reward, next_value, terminated, truncated, gamma, q_lambda")
def lambda_returns(f: Function) -> None:
    # With γ = 0.5 and λ = 0.25, G_0 = 1 + 0.5 (0.75 × 2 + 0.25 G_1). One column goes on, one ends, one is cut.
    rewards, values, none, first = columns(*[[1.0, 3]] * 3), columns(*[[2.0, 4]] * 3), [0.0, 0], [1.0, 0]
    f(rewards, values, columns(none, first, none), columns(none, none, first), 0.5, 0.25).gives(
        columns([2.375, 5], [1, 5], [2, 5]))


@answer("reward, terminated, goes_on, gamma")
def n_step_return(f: Function) -> None:
    # One column goes on, one terminates at its second step, and one is cut after its first.
    f(columns(*[[1.0, 2, 4]] * 3), columns([0.0, 0, 0], [0, 1, 0], [0, 0, 1]),
      columns([1.0, 1, 1], [1, 0, 1], [0, 1, 0]), 0.9).gives([[6.04, 2.8, 1], [0.729, 0, 0.9], [3, 2, 1]])


@answer("buffer, rows, n_step, num_envs, gamma, device")
def n_step_batch(f: Function) -> None:
    """Two environments count up from 10 and from 20. The second restarts at 50 with no flag, as on a resume."""
    buffer = f.sibling("ReplayBuffer")(7, spaces.Box(0, 99, (1,)), spaces.Discrete(99))
    for states in ([10.0, 20], [11.0, 21], [12.0, 50], [13.0, 51]):
        obs, none = tensor(states), torch.zeros(2)
        buffer.add(f.fields("Transitions", obs=obs[:, None], action=obs.long(), reward=obs, next_obs=obs[:, None] + 1,
                            terminated=none, truncated=none))
    f(buffer, np.array([1, 2, 4, 0]), 3, 2, 0.5, torch.device("cpu")).has(
        "obs, action, reward, next_obs and discount", lambda x: torch.column_stack([*x[0][:4], x[1]]),
        [[20, 20, 30.5, 22, 0.25], [11, 11, 20.25, 14, 0.125], [12, 12, 18.5, 14, 0.25], [51, 51, 51, 52, 0.5]])


@answer("probability, returns, atoms")
def projected(f: Function) -> None:
    # Between two atoms, exactly on each, and beyond both ends.
    f([[0.2, 0.3, 0.5]] * 3, [[0.5, 0.5, 0.5], [2, -2, 0], [9, -9, -1]], [-2.0, 0, 2]).gives(
        [[0, 0.75, 0.25], [0.3, 0.5, 0.2], [0.55, 0.25, 0.2]])


@answer("target, logits")
def kl_divergence(f: Function) -> None:
    f([[0.5, 0.5, 0], [0.125, 0.25, 0.625]], [[0, log(2), log(5)]] * 2).gives([1.5 * log(2), 0])


@answer("value, advantage")
def dueling(f: Function) -> None:
    f([[[1.0, 10]]], [[[1.0, 0], [3, 0], [8, 6]]]).gives([[[-2, 8], [0, 8], [5, 14]]])


@answer("priority, beta")
def importance_weights(f: Function) -> None:
    f([2.0, 8, 18], 0.5).gives([1, 1 / 2, 1 / 3])


@answer("capacity", set="rows, priorities", sample="count")
def SumTree(f: Function) -> None:
    call = f(3)
    call.method("set", np.array([0, 1, 2]), np.array([1.0, 9, 2]))
    call.method("set", np.array([1]), np.array([5.0]))
    rows, priorities = call.method("sample", DRAWS)
    call.has("frequencies for priorities 1, 5, 2", lambda _: frequencies(tensor(rows)), [1 / 8, 5 / 8, 2 / 8], CHANCE)
    call.has("the priorities that it gives less the rows' own", lambda _: np.ptp(priorities - np.r_[1, 5, 2][rows]), 0)


@answer("inputs, outputs, noise_std", forward="x")
def NoisyLinear(f: Function) -> None:
    # E f(ε)² = √(2/π) = m, so y has the variance σ² m (m ‖x‖² + 1), where σ = 0.5 / √4.
    call, x, m = f(4, 50, 0.5), tensor([[1.0, -2, 0, 2]]), sqrt(2 / np.pi)
    drawn = torch.cat([call.method("forward", x) for _ in range(1000)])
    call.has("the output's deviation", lambda _: drawn.var(dim=0).mean().sqrt(), 0.25 * sqrt(m * (9 * m + 1)), 0.05)
    call.has("its mean less that in eval()", lambda layer: (drawn - layer.eval()(x)).mean(dim=0).std(), 0, 0.05)


@answer("q, logits, alpha")
def soft_value(f: Function) -> None:
    # The lower values are (0, 2). At π ∝ exp(Q / α), V = α log Σ exp(Q / α).
    f([[[0.0, 7], [0, 7]], [[3, 2], [3, 2]]], [[0.0, 1], [log(3), 0]], tensor(2.0)).gives(
        [2 * log(1 + e), 0.5 + 2 * (0.75 * log(4 / 3) + 0.25 * log(4))])


@answer("x, mean, var, trust")
def renormalized(f: Function) -> None:
    # The batch has the mean 20 and the deviation 10. Its gradient is batch norm's, in which a sum stands still.
    x = [[[10.0], [30]]]
    f(x, [[[10.0]]], [[[400.0]]], tensor(0.0)).gives([[[-1], [1]]])
    f(x, [[[10.0]]], [[[400.0]]], tensor(1.0)).gives([[[0], [1]]]).slopes(x=[[[0], [0]]])
    f(x, [[[0.0]]], [[[1.0]]], tensor(1.0)).gives([[[2], [8]]])


@answer("count, size, momentum, warmup", forward="x, learning")
def BatchRenorm(f: Function) -> None:
    # One batch moves the running mean from 0 to 5, and the variance from 1 to 25.75.
    call, x = f(1, 1, 0.25, 1), tensor([[[10.0], [30]]])
    standardized = (x - 5) / sqrt(25.75)
    call.method_gives("forward", x, True, expected=[[[-1], [1]]])
    for learning in (False, False, True):
        call.method_gives("forward", x, learning, expected=standardized, tolerance=1e-3)
