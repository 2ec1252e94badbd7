"""The off-policy mathematics, against values derived by hand or by another route."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions, nn, tensor
from torch.testing import assert_close

from algos import ddpg, dqn, naf, td3
from algos import sac_continuous as sac

seeds = st.integers(0, 10**6)


def test_squashed_density_at_zero_and_far_out():
    zero = torch.zeros(1, 1)
    assert sac.squashed_gaussian(zero, zero, zero)[1].item() == pytest.approx(-0.919, abs=1e-3)
    action, log_prob = sac.squashed_gaussian(zero + 50, zero, zero)
    assert (action.item(), log_prob.item()) == pytest.approx((1, -0.919 + 100 - math.log(4)), abs=1e-3)


@given(seeds)
def test_squashed_density_agrees_with_torch_distributions(seed):
    torch.manual_seed(seed)
    mean, log_std, noise = torch.randn(3, 4, 2, dtype=torch.float64) / 2
    action, log_prob = sac.squashed_gaussian(mean, log_std, noise)
    reference = distributions.TransformedDistribution(distributions.Normal(mean, log_std.exp()),
                                                      distributions.TanhTransform())
    assert_close(log_prob, reference.log_prob(action).sum(dim=-1))


def test_soft_target_and_policy_loss():
    q, log_prob, alpha = tensor([[10.0, 5], [8, 6]]), tensor([-2.0, 4]), tensor(0.5)
    assert_close(sac.soft_q_target(tensor([1.0, 2]), tensor([0.0, 1]), q, log_prob, alpha, 0.9), tensor([9.1, 2]))
    assert sac.soft_policy_loss(q, log_prob, alpha) == (-9 - 3) / 2


def test_the_temperature_falls_when_the_entropy_is_above_its_target():
    log_alpha = tensor(0.3, requires_grad=True)
    sac.temperature_loss(log_alpha, tensor([-1.0, -3.0]), target_entropy=-1).backward()
    assert log_alpha.grad == 3


def test_polyak_update():
    target, source = nn.Linear(1, 1), nn.Linear(1, 1)
    nn.init.constant_(target.bias, 10), nn.init.constant_(source.bias, 20)
    sac.polyak_update(target, source, 0.1)
    assert (target.bias.item(), source.bias.item()) == (11, 20)


def test_stacked_critics_are_separate_perceptrons():
    critics, obs, action = sac.Critics(2, 3, [4]), torch.randn(5, 2), torch.randn(5, 1)
    (first, last), q = critics.layers, critics(obs, action)
    for i in range(2):
        hidden = (torch.hstack([obs, action]) @ first.weight[i] + first.bias[i]).clamp(min=0)
        assert_close(q[i], (hidden @ last.weight[i] + last.bias[i])[:, 0])
    assert not torch.equal(q[0], q[1])


@given(st.integers(1, 9), st.integers(1, 4), st.integers(1, 8))
def test_the_buffer_holds_the_latest_transitions_whole_across_a_save(capacity, envs, steps):
    pixel = spaces.Box(0, 255, (1,), np.uint8)
    buffer, restored = (sac.ReplayBuffer(capacity, pixel, spaces.Discrete(2)) for _ in range(2))
    for ids in torch.arange(envs * steps).view(steps, envs):
        buffer.add(sac.Transitions(ids[:, None] / 255, ids, ids + 0.5, (ids[:, None] + 1) / 255, ids % 2, ids % 3))
    restored.load_state_dict(buffer.state_dict())
    np.random.seed(0)
    batch = restored.sample(300, torch.device("cpu"))
    assert set(batch.action.tolist()) == set(range(envs * steps)[-capacity:])
    ids = batch.action.float()
    assert_close(list(batch), [ids[:, None] / 255, batch.action, ids + 0.5, (ids[:, None] + 1) / 255, ids % 2, ids % 3])


def test_pixels_take_one_byte_each_in_memory():
    buffer = dqn.ReplayBuffer(20, spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(2))
    assert sum(column.nbytes for column in buffer.columns) < 1.01 * 20 * 2 * 4 * 84 * 84


def test_updates_due():
    args = sac.Args(learning_starts=100, updates_per_step=0.25)
    assert [sac.updates_due(steps, args) for steps in (0, 100, 103, 104, 500)] == [0, 0, 0, 1, 100]


def test_q_targets():
    assert_close(dqn.q_target(tensor([1.0, 2]), tensor([0.0, 1]), tensor([10.0, 10]), 0.9), tensor([10.0, 2]))
    online, target = tensor([[5.0, 1]]), tensor([[2.0, 7]])
    assert (dqn.greedy_value(target, target), dqn.greedy_value(online, target)) == (7, 2)


def test_epsilon_greedy_and_its_schedule():
    actions = dqn.epsilon_greedy(tensor([0.0, 1, 0]).expand(30_000, 3), 0.3)
    assert (actions.bincount() / 30_000).tolist() == pytest.approx([0.1, 0.8, 0.1], abs=0.01)
    assert [dqn.linear_schedule(1, 0.2, x) for x in (0, 0.5, 3)] == pytest.approx([1, 0.6, 0.2])


def test_target_smoothing_gives_each_row_its_own_clipped_noise():
    noise = td3.smoothed_action(torch.zeros(100_000, 1), 0.2, 0.5)
    assert -0.9 * (10 * noise).square().mean().item() == pytest.approx(-3.52, abs=0.05)
    assert noise.abs().max() == 0.5 and td3.smoothed_action(torch.ones(100, 1), 0.2, 0.5).max() == 1


@pytest.mark.parametrize("theta", [0.15, 1.0])
def test_ornstein_uhlenbeck_keeps_variance_one_and_forgets_at_rate_theta(theta):
    before = torch.randn(100_000)
    after = ddpg.ornstein_uhlenbeck(before, theta)
    assert (after.var().item(), (before * after).mean().item()) == pytest.approx((1, 1 - theta), abs=0.02)


def test_extend_history():
    assert ddpg.extend_history(tensor([[1, 2, 3, 4, 5, 6]]), tensor([[7, 8]])).tolist() == [[3, 4, 5, 6, 7, 8]]


def test_quadratic_advantage_by_hand():
    factor = naf.cholesky_factor(tensor([[[0.0, 99], [3, math.log(2)]]]))
    assert_close(factor, tensor([[[1.0, 0], [3, 2]]]))
    # P = [[1, 3], [3, 13]] and a - μ = (1, 2): 1 + 2·3·2 + 13·4 = 65.
    assert naf.quadratic_advantage(tensor([[2.0, 3]]), tensor([[1.0, 1]]), factor).item() == pytest.approx(-32.5)


@given(seeds)
def test_no_action_beats_the_mean(seed):
    torch.manual_seed(seed)
    factor, action, mean = naf.cholesky_factor(3 * torch.randn(8, 3, 3)), torch.randn(8, 3), torch.randn(8, 3)
    assert (naf.quadratic_advantage(action, mean, factor) < naf.quadratic_advantage(mean, mean, factor)).all()


def test_exploration_has_the_learned_covariance():
    noise = naf.exploration_noise(tensor([[1.0, 0], [3, 2]]).expand(50_000, 2, 2), temperature=0.5)
    assert_close(noise.T.cov(), tensor([[3.0, 6], [6, 27]]).inverse(), atol=0.01, rtol=0.02)
