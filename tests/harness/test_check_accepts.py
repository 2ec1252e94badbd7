"""The checker passes right answers that are written as students write them, and not as the scripts do."""

import inspect
import math

import pytest
import torch
from torch.distributions import Bernoulli, Categorical, Normal, TanhTransform

from benchmarks.check.mathematics import verify


def advantages_step_by_step(reward, value, next_value, terminated, truncated, gamma, gae_lambda):
    rows = [0]
    for r, v, later, over, cut in reversed(list(zip(reward, value, next_value, terminated, truncated, strict=True))):
        delta = torch.where(over.bool(), r, r + gamma * later) - v
        rows.append(delta + gamma * gae_lambda * rows[-1] * ~(over.bool() | cut.bool()))
    return torch.stack(rows[:0:-1])


def dealt_like_cards(tensors, epochs, count):
    rows = [x.reshape(-1, *x.shape[2:]) for x in tensors]
    orders = [torch.randperm(len(rows[0])) for _ in range(epochs)]
    return [[x[order[i::count]] for x in rows] for order in orders for i in reversed(range(count))]


def blended_in_data(target, source, tau):
    for old, new in zip(target.parameters(), source.parameters(), strict=True):
        old.data.copy_(tau * new.data + (1 - tau) * old.data)


def squashed_by_transform(mean, log_std, noise):
    u, tanh = mean + log_std.exp() * noise, TanhTransform()
    return tanh(u), (Normal(mean, log_std.exp()).log_prob(u) - tanh.log_abs_det_jacobian(u, tanh(u))).sum(-1)


def explored(q, epsilon):
    chances = epsilon / q.shape[-1] + (1 - epsilon) * torch.nn.functional.one_hot(q.argmax(-1), q.shape[-1])
    return Categorical(chances).sample()


SOLUTIONS = {
    "ppo_discrete": {
        "standardize": [lambda x: (x - x.mean()) / (x.std() + 1e-8),
                        lambda x: (x - x.mean()) / (x.var(unbiased=False) + 1e-5).sqrt()],
        "generalized_advantages": [advantages_step_by_step],
        "minibatches": [dealt_like_cards],
        "sample_softmax": [lambda logits: Categorical(logits=logits).sample(),
                           lambda logits: logits.softmax(-1).multinomial(1).squeeze(-1)],
        "softmax_log_prob_and_entropy": [
            lambda logits, action: ((pi := Categorical(logits=logits)).log_prob(action), pi.entropy())],
        "clipped_surrogate_loss": [
            lambda x, a, clip: torch.max(-a * x.exp(), -a * x.exp().clip(1 - clip, 1 + clip)).mean(),
            lambda x, a, clip: -torch.min(x.exp() * a, a + clip * a.abs()).mean()],
        "approximate_kl": [lambda x: (x.exp() - 1 - x).mean()],
        "clip_gradient": [torch.nn.utils.clip_grad_norm_]},
    "vpg": {"policy_gradient_loss": [lambda log_prob, a: -(log_prob * a.detach()).sum() / log_prob.numel()]},
    "dqn": {
        "q_target": [lambda reward, over, later, gamma: torch.where(over == 1, reward, reward + gamma * later)],
        "greedy_value": [lambda chooser, target: target[torch.arange(len(target)), chooser.argmax(1)]],
        "epsilon_greedy": [explored, lambda q, epsilon: torch.where(
            Bernoulli(epsilon).sample(q.shape[:1]).bool(), torch.randint(q.shape[1], q.shape[:1]), q.argmax(1))],
        "linear_schedule": [lambda start, end, progress: max(end, start - (start - end) * progress)]},
    "sac_continuous": {
        "polyak_update": [blended_in_data],
        "squashed_gaussian": [squashed_by_transform],
        "soft_policy_loss": [lambda q, log_prob, alpha: alpha * log_prob.mean() - torch.min(*q).mean()]},
    "ppo_continuous": {"gaussian_log_prob": [
        lambda z, log_std: (Normal(0, 1).log_prob(z) - log_std).sum(-1),
        lambda z, log_std: -0.5 * (z**2 + 2 * log_std + math.log(2 * math.pi)).sum(-1)]}}


@pytest.mark.parametrize(("script", "name", "solution"), [
    (script, name, solution) for script, functions in SOLUTIONS.items() for name, solutions in functions.items()
    for solution in solutions], indirect=["script"])
def test_a_right_answer_passes(script, name, solution, monkeypatch):
    def written(*inputs):
        return solution(*inputs)

    written.__signature__ = inspect.signature(getattr(script, name))  # which the exercise gives
    monkeypatch.setattr(script.module, name, written)
    assert verify(script.module, name, seed=1) is None
