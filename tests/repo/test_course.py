"""Each number in a worked example of the foundations is computed here, with the scripts' functions where they apply."""

import re

import numpy as np
import pytest
import torch
from kit import ROOT
from torch import tensor

from algos import ppo_discrete, q_learning, sac_continuous, vpg

REWARDS, NEXT_ROOMS = np.array([[1.0, 0], [3, 0]]), np.array([[0, 1], [1, 0]])  # [room, stay or go]
ARMS = tensor([3.0, 1])


def q_of(values):
    return REWARDS + 0.5 * values[NEXT_ROOMS]


def values_of(policy, gamma=0.5):
    moves = np.einsum("sa,sat->st", policy, np.eye(2)[NEXT_ROOMS])
    return np.linalg.solve(np.eye(2) - gamma * moves, (policy * REWARDS).sum(axis=1))


def bandits():
    rewards, worse = np.array([4, 0, 5]), 0.1 / 2
    return [rewards, rewards.cumsum() / [1, 2, 3], ARMS, 0.1, worse, worse * (3 - 1)]


def mdps():
    values = values_of(np.full((2, 2), 0.5))
    return [REWARDS, 0.5, 0.5**2, values, values.sum(), REWARDS.sum() / 2, q_of(values)[0]]


def dynamic_programming():
    values, tables = [values_of(np.full((2, 2), 0.5))], [np.zeros(2)]
    for _ in range(4):
        values.append(values_of(np.eye(2)[q_of(values[-1]).argmax(axis=1)]))
        tables.append(q_of(tables[-1]).max(axis=1))
    return [0.5, values, tables, np.abs(tables - values[-1]).max(axis=1)]


def monte_carlo():
    rewards, ends = tensor([1.0, 0, 3, 3]), tensor([0.0, 0, 0, 1])
    returns = vpg.generalized_advantages(rewards, 0 * ends, 0 * ends, ends, 0 * ends, 0.5, 1.0)
    return [rewards, 0.5, 0.2, returns, 1 + 0.2 * (returns[0] - 1)]


def temporal_differences():
    targets = q_learning.q_target(torch.zeros(2), torch.zeros(2), tensor([4.0, 1]), 0.5)
    return [0, 1, 4, targets, 1 + 0.5 * (targets - 1)]


def approximation():
    features = tensor([1.0, 2])
    targets = q_learning.q_target(torch.zeros(2), tensor([0.0, 1]), tensor([2.0, 0]), 0.9)
    changes = 0.05 * (targets - features) * features
    return [0.9, 0.05, features, targets, targets - features, changes, 1 + changes[0], 1 + changes.sum()]


def scores():
    """The slope of each arm's log-probability, at θ = 0."""
    return torch.func.jacrev(lambda x: torch.stack([x, 0 * x]).log_softmax(0))(tensor(0.0))


def policy_gradient():
    return [0, ARMS, ARMS.diff(), scores(), scores().square().mean(), ARMS * scores(), (ARMS * scores()).mean()]


def advantages():
    rewards, values, ends = tensor([1.0, 0, 2]), tensor([1.0, 2, 1]), tensor([0.0, 0, 1])
    return [ARMS, ARMS.mean(), (ARMS - ARMS.mean()) * scores(), rewards, 0.5**2, *(
        vpg.generalized_advantages(rewards, values, values.roll(-1), ends, 0 * ends, 0.5, x) for x in (0, 0.5))]


def importance_sampling():
    policy = tensor([0.8, 0.2])
    square = (ratios := policy / 0.5).square().mean()
    return [ARMS, 0.5, policy, policy @ ARMS, ratios, ratios * ARMS, square, square - 1, 10, square**10 - 1]


def trust_regions():
    gradient, fisher = (ARMS * scores()).mean(), scores().square().mean()
    step = (2 * 0.01 * fisher / gradient**2).sqrt() * gradient / fisher
    new, ratios = torch.stack([step, 0 * step]).softmax(0), tensor([1.1, 1.5])
    objectives = [-ppo_discrete.clipped_surrogate_loss(x.log(), tensor(1.0), 0.2) for x in ratios]
    return [gradient, fisher, gradient / fisher, 0.01, 0.02, step, new[0], (0.5 * (0.5 / new).log()).sum(), 0.2, 1,
            ratios, *objectives, 0.5 * objectives[1]]


def reparameterisation():
    def estimates(z):
        return np.array([-2 * (z - 1), -((z - 1) ** 2) * z])

    drawn, (nodes, weights) = np.array([0.5, -1.5]), np.polynomial.hermite_e.hermegauss(9)
    mean, square = (np.average(estimates(nodes) ** power, axis=1, weights=weights) for power in (1, 2))
    return [0, drawn, (drawn - 1) ** 2, estimates(drawn), mean, square - mean**2]


def soft_bellman():
    def value(alpha):
        log_prob = (ARMS / alpha).log_softmax(0)
        return log_prob.exp() @ sac_continuous.soft_q_target(0, 0, ARMS[None], log_prob, alpha, 1.0)

    policy = ARMS.softmax(0)
    assert value(1) == pytest.approx(ARMS.logsumexp(0).item())
    return [ARMS, policy, policy @ ARMS, -policy @ policy.log(), value(1), 0.5, (ARMS / 0.5).softmax(0), value(0.5)]


EXAMPLES = {page.stem: found[1] for page in sorted(ROOT.glob("docs/foundations/*.md"))
            if (found := re.search(r"(?s)## A worked example(.*?)\n## ", page.read_text()))}


@pytest.mark.parametrize("page", EXAMPLES)
def test_every_number_of_a_worked_example_is_computed(page):
    computed = np.abs(np.concatenate([np.ravel(np.asarray(x, float)) for x in globals()[page]()]))
    numbers = re.findall(r"\d+(?:\.\d+)?", EXAMPLES[page])
    for number in numbers:
        decimals = len(number.partition(".")[2])
        is_rounded = len(number.replace(".", "").lstrip("0")) >= 3
        assert np.abs(computed - float(number)).min() < (0.51 * 10**-decimals if is_rounded else 1e-5), number
    assert len(numbers) > 10


def test_the_answer_to_the_first_labs():
    of_each = [values_of(np.eye(2)[[a, b]], gamma=0.9) for a in (0, 1) for b in (0, 1)]
    answer = "V(A) = {:g} and V(B) = {:g}. The best one has {:g} and {:g}.".format(
        *values_of(np.full((2, 2), 0.5), gamma=0.9), *np.max(of_each, axis=0))
    assert answer in (ROOT / "docs/syllabus.md").read_text()
