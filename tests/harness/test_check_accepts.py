"""The checker passes right answers that are written as students write them, and not as the scripts do."""

import inspect
import math

import pytest
import torch
from torch.distributions import Bernoulli, Categorical, Normal, TanhTransform, kl_divergence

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


def squashed_with_a_floor(mean, log_std, noise):
    u = mean + log_std.exp() * noise
    return u.tanh(), (Normal(mean, log_std.exp()).log_prob(u) - (1 - u.tanh() ** 2 + 1e-6).log()).sum(-1)


def returns_column_by_column(reward, next_value, terminated, truncated, gamma):
    def from_step(t, i):
        later = next_value[t, i] if truncated[t, i] or t == len(reward) - 1 else from_step(t + 1, i)
        return reward[t, i] + (0 if terminated[t, i] else gamma * later)

    return torch.tensor([[from_step(t, i) for i in range(reward.shape[1])] for t in range(len(reward))])


def explored_with_ties(q, epsilon):
    best = (q == q.max(1, keepdim=True).values).float()
    return torch.multinomial(epsilon / q.shape[1] + (1 - epsilon) * best / best.sum(1, keepdim=True), 1)[:, 0]


def table_row_by_row(table, state, action, target, step_size):
    old = table[state, action]
    for s, a, q, y in zip(state, action, old, target, strict=True):
        table[s, a] = (1 - step_size) * q + step_size * y
    return target - old


def clipped_in_place(parameters, max_norm):
    gradients = [x.grad for x in parameters]
    if (norm := sum(g.pow(2).sum() for g in gradients).sqrt()) > max_norm:
        for g in gradients:
            g *= max_norm / norm


def textbook_conjugate_gradient(product, b, iterations):
    x, r, p = torch.zeros_like(b), b.clone(), b.clone()
    for _ in range(iterations):
        if (rr := r.dot(r)) < 1e-10:
            break
        alpha = rr / p.dot(mp := product(p))
        x += alpha * p
        r -= alpha * mp
        p = r + r.dot(r) / rr * p
    return x


def conjugate_gradient_with_floors(product, b, iterations):
    x, r, p = 0 * b, b, b
    for _ in range(iterations):
        alpha = r @ r / (p @ product(p) + 1e-8)
        x, r, old = x + alpha * p, r - alpha * product(p), r
        p = r + r @ r / (old @ old + 1e-8) * p
    return x


def product_with_a_new_graph(kl, parameters, damping):
    def product(v):
        first = torch.nn.utils.parameters_to_vector(torch.autograd.grad(kl, parameters, create_graph=True))
        second = torch.autograd.grad((first * v).sum(), parameters, retain_graph=True)
        return torch.cat([x.reshape(-1) for x in second]) + damping * v

    return product


def search_by_shrinking(parameters, step, surrogate, kl, max_kl, tries):
    start, before, fraction = torch.nn.utils.parameters_to_vector(parameters).detach(), surrogate().item(), 1.0
    for _ in range(tries):
        torch.nn.utils.vector_to_parameters(start + fraction * step, parameters)
        if surrogate().item() - before > 0 and kl().item() < max_kl:
            return fraction
        fraction *= 0.8
    torch.nn.utils.vector_to_parameters(start, parameters)
    return 0


def standardized_in_groups(reward, dr_grpo):
    centred = reward - reward.mean(-1, keepdim=True)
    return centred if dr_grpo else centred / (reward.std(-1, keepdim=True) + 1e-4)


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
        "clip_gradient": [torch.nn.utils.clip_grad_norm_, clipped_in_place]},
    "q_learning": {"epsilon_greedy_with_ties": [explored_with_ties], "update_table": [table_row_by_row]},
    "vpg": {"policy_gradient_loss": [lambda log_prob, a: -(log_prob * a.detach()).sum() / log_prob.numel()],
            "rewards_to_go": [returns_column_by_column]},
    "trpo": {
        "categorical_kl": [lambda old, new: kl_divergence(Categorical(logits=old), Categorical(logits=new)),
                           lambda old, new: (old.softmax(-1) * (old.softmax(-1) / new.softmax(-1)).log()).sum(-1)],
        "gaussian_kl": [lambda a, b, c, d: kl_divergence(Normal(a, b.exp()), Normal(c, d.exp())).sum(-1)],
        "fisher_vector_product": [product_with_a_new_graph],
        "conjugate_gradient": [textbook_conjugate_gradient, conjugate_gradient_with_floors],
        "line_search": [search_by_shrinking]},
    "td3": {
        "smoothed_action": [lambda a, std, clip: (a + torch.normal(0, std, a.shape).clip(-clip, clip)).clip(-1, 1)],
        "ornstein_uhlenbeck": [lambda x, theta: x - theta * x + (2 * theta - theta**2) ** 0.5 * torch.randn(x.shape)]},
    "grpo": {
        "without_rounding": [lambda x: torch.where(x.abs() < 1e-4, x - x.detach(), x)],
        "group_advantages": [standardized_in_groups],
        "clipped_token_losses": [lambda x, a, low, high: -a[:, None] * torch.where(
            a[:, None] >= 0, x.exp().clamp(max=1 + high), x.exp().clamp(min=1 - low))],
        "reference_kl": [lambda log_prob, reference: (reference - log_prob).exp() - (reference - log_prob) - 1],
        "token_mean": [lambda x, mask: x[mask.bool()].mean()]},
    "dqn": {
        "q_target": [lambda reward, over, later, gamma: torch.where(over == 1, reward, reward + gamma * later)],
        "greedy_value": [lambda chooser, target: target[torch.arange(len(target)), chooser.argmax(1)]],
        "epsilon_greedy": [explored, lambda q, epsilon: torch.where(
            Bernoulli(epsilon).sample(q.shape[:1]).bool(), torch.randint(q.shape[1], q.shape[:1]), q.argmax(1))],
        "linear_schedule": [lambda start, end, progress: max(end, start - (start - end) * progress)]},
    "sac_continuous": {
        "polyak_update": [blended_in_data],
        "squashed_gaussian": [squashed_by_transform, squashed_with_a_floor],
        "temperature_loss": [lambda log_alpha, log_prob, target: -(log_alpha * (log_prob + target).detach()).mean()],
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
