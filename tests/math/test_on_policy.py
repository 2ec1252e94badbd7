"""The on-policy mathematics, against another route. The known answers are in benchmarks/check/answers/.

A shared definition is tested in one script: test_same_text.py holds the other copies to the same text.
"""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions, nn, tensor
from torch.testing import assert_close

from algos import a2c_icm, acktr, ppo_continuous, ppo_discrete, ppo_lstm, trpo, vpg

seeds, fractions = st.integers(0, 10**6), st.floats(0, 1)


def random_rollout(seed):
    torch.manual_seed(seed)
    return *torch.randn(3, 7, 2), *(torch.rand(2, 7, 2) < 0.2).float()


def column(*values):
    return tensor(values, dtype=torch.float32)[:, None]


@given(seeds, fractions, fractions)
def test_advantages_equal_the_papers_sum(seed, gamma, lam):
    reward, value, next_value, terminated, truncated = rollout = random_rollout(seed)
    expected = torch.zeros(7, 2)
    for start, env in np.ndindex(7, 2):
        for t in range(start, 7):
            future = 0 if terminated[t, env] else gamma * next_value[t, env]
            expected[start, env] += (gamma * lam) ** (t - start) * (reward[t, env] + future - value[t, env])
            if terminated[t, env] or truncated[t, env]:
                break
    assert_close(vpg.generalized_advantages(*rollout, gamma, lam), expected)


@given(seeds, fractions)
def test_rewards_to_go_are_advantages_with_lambda_one_plus_values(seed, gamma):
    reward, value, next_value, terminated, truncated = random_rollout(seed)
    next_value[:-1] = torch.where(truncated[:-1] == 1, next_value[:-1], value[1:])
    assert_close(vpg.rewards_to_go(reward, next_value, terminated, truncated, gamma),
                 vpg.generalized_advantages(reward, value, next_value, terminated, truncated, gamma, 1.0) + value)


@pytest.mark.parametrize("discrete", [True, False])
@pytest.mark.parametrize("module", [vpg, trpo])
def test_policies_agree_with_torch_distributions(module, discrete):
    policy = module.make_policy(3, [], spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (2,)), 0.3)
    output = (policy.logits if discrete else policy.mean)[-1].bias.data.copy_(tensor([0.0, 1.0]))
    reference = distributions.Categorical(logits=output) if discrete else distributions.Independent(
        distributions.Normal(output, 0.3), 1)
    obs = torch.zeros(20_000, 3)
    action = policy.sample(obs)
    log_prob, entropy = policy.log_prob_and_entropy(obs, action)
    assert_close(log_prob, reference.log_prob(action))
    assert_close(entropy, reference.entropy().expand(20_000))
    assert -log_prob.mean().item() == pytest.approx(reference.entropy().item(), abs=0.02)


@pytest.mark.parametrize("space", [spaces.Discrete(4), spaces.Box(-1, 1, (2,))])
def test_the_first_lessons_policies_are_the_written_out_ones(space):
    lesson, written = (module.make_policy(3, [5], space, 0.3) for module in (vpg, trpo))
    for parameter in lesson.parameters():
        nn.init.normal_(parameter)
    written.load_state_dict(lesson.state_dict())
    obs = torch.randn(50, 3)
    action, results = written.sample(obs).detach(), []
    for policy in (lesson, written):
        log_prob, entropy = policy.log_prob_and_entropy(obs, action)
        gradients = torch.autograd.grad((log_prob + 2 * entropy).mean(), list(policy.parameters()))
        results.append([policy.greedy(obs), log_prob, entropy, *gradients])
    assert_close(*results, atol=1e-4, rtol=1e-4)


def test_masked_policy_is_a_softmax_over_the_legal_choices_of_each_part():
    policy, obs = ppo_discrete.MaskedPolicy(1, [], np.array([2, 3])), torch.zeros(20_000, 1)
    policy.logits[-1].bias.data.copy_(tensor([1.0, 1, 50, 1, 50, 3]).log())
    legal = policy.legal_choices([np.array([1, 1, 1, 0, 1])], obs[:1]).expand(20_000, -1, -1)
    drawn = ppo_discrete.sample_softmax(policy(obs, legal))
    assert drawn.float().mean(dim=0).tolist() == pytest.approx([0.5, 1.5], abs=0.02)
    log_prob, entropy = policy.log_prob_and_entropy(obs[:1], legal[:1], tensor([[0, 2]]))
    assert log_prob.item() == pytest.approx(math.log(0.5 * 0.75))
    assert entropy.item() == pytest.approx(math.log(2) + 0.25 * math.log(4) + 0.75 * math.log(4 / 3))


@given(seeds, st.lists(st.integers(1, 20), min_size=1, max_size=6))
def test_normalizer_has_the_moments_of_all_its_batches(seed, sizes):
    torch.manual_seed(seed)
    data, normalizer = 1000 + torch.randn(sum(sizes), 2) * tensor([1, 30]), ppo_continuous.Normalizer(2)
    for batch in data.split(sizes):
        normalizer.update(batch, tame=False)
    assert normalizer.mean.tolist() == pytest.approx(data.double().numpy().mean(axis=0), abs=1e-3)
    assert normalizer.var.tolist() == pytest.approx(data.double().numpy().var(axis=0), rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("is_acting", [False, True])
def test_normalizer_standardizes_and_compresses_what_is_far(is_acting):
    normalizer = ppo_continuous.Normalizer(1)
    with torch.inference_mode(is_acting):
        assert normalizer(column(3)) == 3
        normalizer.update(column(998, 1002))
        assert_close(normalizer(column(1004, 0)), column(2, -10 - math.asinh(490)))


@pytest.mark.parametrize(("length", "scaled"), [(3, 1 / np.std([1, 1.9, 2.71])), (1, 10)])
def test_the_running_return_restarts_at_a_time_limit(length, scaled):
    scaler, ones = ppo_continuous.RewardScaler(1, 0.9), torch.ones(4, 1)
    for truncated in (torch.arange(1, 121) % length == 0).float().view(-1, 4, 1):
        scaler.update(ppo_continuous.Transitions(None, None, ones, None, 0 * ones, truncated))
    assert 1 / scaler.scale().item() == pytest.approx(scaled, rel=1e-4)


def test_scale_to_bounds():
    space = spaces.Box(np.float32([-1, 10]), np.float32([3, 12]))
    assert vpg.scale_to_bounds(space, tensor([[-0.75, 0.5], [9, -9]])).tolist() == [[-0.5, 11.5], [3, 10]]


@given(st.floats(-1e30, 1e30), st.floats(0, 1e30), st.floats(-5, 5), st.sampled_from([np.float32, np.float64]))
def test_scaled_actions_always_lie_in_the_space(low, width, unit, dtype):
    space = spaces.Box(np.array([low], dtype), np.array([low + width], dtype), dtype=dtype)
    assert vpg.scale_to_bounds(space, tensor([[unit]]))[0] in space


def test_flattened_observations():
    space = spaces.Dict(a=spaces.Discrete(3, start=-1), b=spaces.Box(0, 255, (1, 1), np.uint8), c=spaces.Box(0, 9, ()))
    flat = vpg.flatten(space, [{"c": 7.0, "b": [[51]], "a": -1}])
    assert flat[0].tolist() == pytest.approx([1, 0, 0, 0.2, 7])


@given(seeds)
def test_kl_divergences_agree_with_torch_distributions(seed):
    torch.manual_seed(seed)
    a, b, c, d = torch.randn(4, 5, 3, dtype=torch.float64)
    kl, categorical, normal = distributions.kl_divergence, distributions.Categorical, distributions.Normal
    assert_close(trpo.categorical_kl(a, b), kl(categorical(logits=a), categorical(logits=b)))
    assert_close(trpo.gaussian_kl(a, b, c, d), kl(normal(a, b.exp()), normal(c, d.exp())).sum(dim=-1))


def test_fisher_product_of_a_softmax():
    logits, v = nn.Parameter(torch.randn(4)), torch.randn(4)
    p = logits.detach().softmax(0)
    product = trpo.fisher_vector_product(trpo.categorical_kl(logits.detach(), logits), [logits], damping=0.1)
    assert_close(product(v), (p.diag() - p.outer(p)) @ v + 0.1 * v)


@given(seeds, st.integers(1, 6))
def test_conjugate_gradient_solves_in_as_many_steps_as_unknowns(seed, n):
    torch.manual_seed(seed)
    root, b = torch.randn(n, n, dtype=torch.float64), torch.randn(n, dtype=torch.float64)
    matrix = root @ root.T + torch.eye(n)
    assert_close(trpo.conjugate_gradient(lambda v: matrix @ v, b, n), torch.linalg.solve(matrix, b), atol=1e-4, rtol=0)
    small = trpo.conjugate_gradient(lambda v: matrix @ v, 1e-7 * b, n)
    assert_close(1e7 * small, torch.linalg.solve(matrix, b), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("advantage", "low", "high"), [(1.0, 0.55, 0.5704), (0.0, 0.5, 0.5)])
def test_one_trust_region_step_on_two_arms(advantage, low, high):
    actor, obs = trpo.CategoricalPolicy(1, [], 2), torch.zeros(2, 1)
    trpo.improve_policy(actor, obs, tensor([0, 1]), advantage * tensor([-1, 1]), 0.01, trpo.Args(damping=1e-3))
    assert low <= actor.logits(obs).softmax(-1)[0, 1] <= high


def test_kfac_equals_the_exact_fisher_on_a_tiny_layer():
    """With zero weights the softmax is the same for every input, and then A ⊗ S is the Fisher matrix exactly."""
    layer, inputs = nn.Linear(2, 3), torch.randn(5, 2)
    nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
    x, actions = inputs.repeat_interleave(3, dim=0), torch.arange(3).repeat(5)

    def flat(weight, bias):
        return torch.cat([weight.flatten(), bias]).detach()

    scores = torch.stack([flat(*torch.autograd.grad(layer(row).log_softmax(-1)[action], [layer.weight, layer.bias]))
                          for row, action in zip(x, actions, strict=True)])
    fisher = scores.T @ scores / len(scores) + 0.01 * torch.eye(9)
    optimizer = acktr.KFAC(layer, 0.01, 0.95, 10)
    optimizer.update_factors(layer(x).log_softmax(-1)[range(15), actions])
    layer.weight.grad, layer.bias.grad = torch.randn(3, 2), torch.randn(3)
    step_size = optimizer.natural_step(max_kl=0.002, max_step=1.0)
    step = flat(layer.weight, layer.bias)
    assert_close(step, -step_size * torch.linalg.solve(fisher, flat(layer.weight.grad, layer.bias.grad)))
    assert (step @ fisher @ step / 2).item() == pytest.approx(0.002, rel=1e-3)


def test_singular_factors_give_the_damped_solution():
    x = torch.randn(50, 1) * tensor([0.0, 3, 3])  # a constant zero, and a duplicate
    a, s = acktr.kronecker_factors(x, torch.ones(50, 1))
    grad = torch.randn(1, 4)
    result = acktr.natural_gradient(grad, *acktr.eigendecompose(a), *acktr.eigendecompose(s), damping=0.1)
    assert_close(result[0], torch.linalg.solve(a + 0.1 * torch.eye(4), grad[0]), atol=1e-3, rtol=1e-3)


@given(seeds, st.integers(0, 4))
def test_replay_is_an_lstm_run_afresh_on_each_episode(seed, end):
    torch.manual_seed(seed)
    memory, reference, obs, start = ppo_lstm.Memory(2, 3), nn.LSTM(2, 3), torch.randn(6, 1, 2), torch.randn(1, 6)
    reference.load_state_dict({f"{name}_l0": value for name, value in memory.cell.state_dict().items()})
    expected = torch.cat([reference(obs[: end + 1], start[None].chunk(2, -1))[0], reference(obs[end + 1:])[0]])
    assert_close(memory.output(memory.replay(obs, torch.eye(6)[end, :, None], start)), expected)


@pytest.mark.parametrize(("actions_show", "floor"), [(True, 0), (False, math.log(3))])
def test_the_inverse_loss_falls_only_as_far_as_actions_show(actions_show, floor):
    icm = a2c_icm.CuriosityModule(3, [16], 8, spaces.Discrete(3))
    optimizer, action, obs = torch.optim.Adam(icm.parameters(), 0.02), torch.arange(3), torch.zeros(3, 3)
    for _ in range(100):
        loss, _ = icm(obs, action, torch.eye(3) if actions_show else obs)
        optimizer.zero_grad(), loss.backward(), optimizer.step()
    assert loss.item() == pytest.approx(floor, abs=0.02)


def test_only_the_inverse_loss_trains_the_encoder():
    icm = a2c_icm.CuriosityModule(3, [16], 8, spaces.Box(-1, 1, (2,)))
    inverse_loss, errors = icm(torch.randn(4, 3), torch.randn(4, 2), torch.randn(4, 3))
    errors.mean().backward()
    assert icm.encoder[0].weight.grad is None
    inverse_loss.backward()
    assert icm.encoder[0].weight.grad.abs().sum() > 0


def test_a_draw_of_zero_as_on_mps_picks_no_forbidden_action(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "exponential_", torch.Tensor.zero_)
    assert ppo_discrete.sample_softmax(tensor([[-1e30, 0.0]])).item() == 1
