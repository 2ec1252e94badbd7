"""Targets, losses and exploration of the scripts with a replay buffer."""

from math import log, pi

import torch
from torch import nn, tensor

from ..calls import Function
from .registry import CHANCE, answer, frequencies, repeated


@answer("reward, terminated, next_value, gamma")
def q_target(f: Function) -> None:
    f([1.0, 2], [0.0, 1], [20.0, 30], 0.9).gives([19, 2])


@answer("chooser_q, target_q")
def greedy_value(f: Function) -> None:
    f([[5.0, 1, 3], [0, 2, 4]], [[2.0, 7, 1], [9, 8, 6]]).gives([2, 6])


@answer("q, epsilon")
def epsilon_greedy(f: Function) -> None:
    f(repeated([0.0, 2, 1]), 0.3).has("frequencies", frequencies, [0.1, 0.8, 0.1], CHANCE)


@answer("start, end, progress")
def linear_schedule(f: Function) -> None:
    for progress, value in [(0, 0.9), (0.25, 0.7), (3, 0.1)]:
        f(0.9, 0.1, progress).gives(value)


@answer("target, source, tau")
def polyak_update(f: Function) -> None:
    target, source = nn.Linear(1, 1), nn.Linear(1, 1)
    nn.utils.vector_to_parameters(tensor([10.0, 1, 20, -9]), [*target.parameters(), *source.parameters()])
    f(target, source, 0.1).has("weights and biases, which were [10, 1] and [20, -9]", lambda _: [
        nn.utils.parameters_to_vector(layer.parameters()) for layer in (target, source)], [[11, 0], [20, -9]])


@answer("noise, theta")
def ornstein_uhlenbeck(f: Function) -> None:
    f(repeated([2.0]), 0.4).has("mean and deviation", lambda x: [x.mean(), x.std()], [1.2, 0.8], 0.03)


@answer("logits, noise")
def choice_by_noise(f: Function) -> None:
    logits = repeated([0, log(2), log(5)])
    f(logits, torch.randn_like(logits)).has("frequencies", frequencies, [0.125, 0.25, 0.625], CHANCE)
    f([[0.0, 0, 0]] * 2, [[0.1, 0.2, -1], [0.3, 0.2, -1]]).gives([1, 0])


@answer("history, obs")
def extend_history(f: Function) -> None:
    f([[1.0, 2, 3, 4, 5, 6]], [[7.0, 8]]).gives([[3, 4, 5, 6, 7, 8]])


@answer("action, std, clip")
def smoothed_action(f: Function) -> None:
    # A normal variable clipped at 2.5 deviations keeps 0.9887 of its deviation.
    f(repeated([0.1, 0.9, -0.9]), 0.2, 0.5).has(
        "least and greatest", lambda x: [x.amin(dim=0), x.amax(dim=0)], [[-0.4, 0.4, -1], [0.6, 1, -0.4]]).has(
        "first column's mean and deviation", lambda x: [x[:, 0].mean(), x[:, 0].std()], [0.1, 0.1977], 0.007).has(
        "correlation of two columns", lambda x: x.T.corrcoef()[0, 1], 0, 0.04)


@answer("mean, log_std, noise")
def squashed_gaussian(f: Function) -> None:
    # u = (log 2, -log 3), so tanh u = (0.6, -0.8) and its slope is (0.64, 0.36). ∂ log π / ∂u = 2 tanh u.
    call = f([[log(2) - 1, 3 - log(3)]], [[log(2), log(3)]], [[0.5, -1]])
    call.gives([[[0.6, -0.8]], [-0.625 - log(6) - log(2 * pi) - log(0.64 * 0.36)]])
    call.slopes(0, mean=[[0.64, 0.36]], log_std=[[0.64, -3 * 0.36]])
    call.slopes(1, mean=[[1.2, -1.6]], log_std=[[1.2 - 1, 3 * 1.6 - 1]])
    # Here 1 - tanh² rounds to 0. The exact log π is 97.7, and the usual floor of 1e-6 inside the log gives 12.9.
    f([[50.0]], [[0.0]], [[0.0]]).has("log π is finite and large", lambda result: 10 < result[1].item() < 98, True)


@answer("reward, terminated, next_q, next_log_prob, alpha, gamma")
def soft_q_target(f: Function) -> None:
    f([1.0, 2, 3], [0.0, 1, 0], [[10.0, 5, 4], [8, 6, 7]], [-2.0, 4, 6], tensor(0.5), 0.9).gives([9.1, 2, 3.9])


@answer("reward, terminated, next_logits, next_log_prob, alpha, gamma, atoms")
def soft_distribution_target(f: Function) -> None:
    # The lower mean is the second critic's in the first row, whose returns are (-0.5, 0.5, 1.5), and the first's in the
    # last, whose returns are (-1, 0, 1).
    high, low = [log(2), log(3), log(5)], [log(2), 0, 0]
    f([1.0, -1, 0], [0.0, 1, 0], [[high, high, low], [low, low, high]], [2.0, 2, 0], tensor(0.5), 0.5,
      [-2.0, 0, 2]).gives([[0.125, 0.625, 0.25], [0.5, 0.5, 0], [0.25, 0.625, 0.125]])


@answer("noise, steps_left, longest")
def held_noise(f: Function) -> None:
    f([[7.0, 8]], tensor([3]), 16).gives([[[7, 8]], [2]])
    f(repeated([7.0]), repeated([0])[:, 0], 3).has(
        "frequencies of the steps left", lambda x: frequencies(x[1]), [36 / 49, 9 / 49, 4 / 49], CHANCE).has(
        "new noise's mean and deviation", lambda x: [x[0].mean(), x[0].std()], [0, 1], 0.04)


@answer("start, end, progress")
def cosine_schedule(f: Function) -> None:
    for progress, value in [(0, 0.9), (1 / 3, 0.7), (1, 0.1)]:
        f(0.9, 0.1, progress).gives(value)


@answer("q, log_prob, alpha")
def soft_policy_loss(f: Function) -> None:
    f([[10.0, 5], [8, 6]], [-2.0, 4], tensor(0.5)).gives((-9 - 3) / 2).slopes(
        q=[[0, -0.5], [-0.5, 0]], log_prob=[0.25, 0.25])


@answer("log_alpha, log_prob, target_entropy")
def temperature_loss(f: Function) -> None:
    # The entropy, 2, is above its target, so α must fall. The policy must not feel this loss.
    f(tensor(0.3), [-1.0, -3], -1.5).gives(0.3 * 3.5).slopes(log_alpha=3.5, log_prob=[0, 0])


@answer("entries")
def cholesky_factor(f: Function) -> None:
    f([[[0.0, 99], [3, log(2)]]]).gives([[[1, 0], [3, 2]]]).slopes(entries=[[[1, 0], [1, 2]]])
    f([[[1000.0]], [[-1000.0]]]).has("finite and positive", lambda x: x.log().isfinite().all(), True)


@answer("action, mean, factor")
def quadratic_advantage(f: Function) -> None:
    # P = [[1, 3], [3, 13]] and a - μ = (1, 2), so P (a - μ) = (7, 29) and Lᵀ (a - μ) = (7, 4).
    f([[2.0, 3]], [[1.0, 1]], [[[1.0, 0], [3, 2]]]).gives([-32.5]).slopes(
        mean=[[7, 29]], factor=[[[-7, -4], [-14, -8]]])


@answer("factor, temperature")
def exploration_noise(f: Function) -> None:
    # M = [[3, 6], [6, 27]], whose determinant is 45.
    precision = tensor([[3.0, 6], [6, 27]])
    f(repeated([[1.0, 0], [3, 2]]), 0.5).has("covariance", lambda x: x.T @ x / len(x), tensor(
        [[27, -6], [-6, 3]]) / 45, 0.03).has("E[xᵀ M x]", lambda x: (x @ precision * x).sum(dim=1).mean(), 2, 0.08)


@answer("replayed, fresh, owner")
def own_action_swapped_in(f: Function) -> None:
    f([[1.0, 2, 3]], [[7.0, 8, 9]], [[1.0, 0, 0], [0, 1, 1]]).gives([[[7, 2, 3]], [[1, 8, 9]]]).slopes(
        fresh=torch.ones(1, 3))


@answer("x, present")
def mean_where_present(f: Function) -> None:
    f([[1.0, 3], [10, 99], [5, 5]], [[1.0, 1], [1, 0], [0, 0]]).gives(2 + 10).slopes(x=[[0.5, 0.5], [1, 0], [0, 0]])
