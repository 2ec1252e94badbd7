"""The off-policy mathematics, against another route. The known answers are in benchmarks/check/answers/."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions
from torch.testing import assert_close

from algos import flashsac, naf
from algos import sac_continuous as sac

seeds = st.integers(0, 10**6)


@given(seeds)
def test_squashed_density_agrees_with_torch_distributions(seed):
    torch.manual_seed(seed)
    mean, log_std, noise = torch.randn(3, 4, 2, dtype=torch.float64) / 2
    action, log_prob = sac.squashed_gaussian(mean, log_std, noise)
    reference = distributions.TransformedDistribution(distributions.Normal(mean, log_std.exp()),
                                                      distributions.TanhTransform())
    assert_close(log_prob, reference.log_prob(action).sum(dim=-1))


def test_squashed_density_is_exact_where_the_slope_of_tanh_rounds_to_zero():
    _, log_prob = sac.squashed_gaussian(torch.tensor([50.0]), torch.zeros(1), torch.zeros(1))
    assert log_prob.item() == pytest.approx(100 - math.log(4) - math.log(2 * math.pi) / 2)  # 1 - tanh² u → 4 exp(-2u)


def test_stacked_critics_are_separate_perceptrons():
    critics, obs, action = sac.Critics(2, 3, [4]), torch.randn(5, 2), torch.randn(5, 1)
    (first, last), q = critics.layers, critics(obs, action)
    for i in range(2):
        hidden = (torch.hstack([obs, action]) @ first[0][i] + first[1][i]).clamp(min=0)
        assert_close(q[i], (hidden @ last[0][i] + last[1][i])[:, 0])
    assert not torch.equal(q[0], q[1])
    assert_close(critics(obs, action, only_first=True), q[:1])


@given(seeds)
def test_a_soft_distribution_that_fits_the_atoms_has_the_mean_of_the_soft_q_target(seed):
    torch.manual_seed(seed)
    atoms, logits, terminated = torch.linspace(-5, 5, 11), 3 * torch.randn(2, 6, 11), torch.arange(6.0) % 2
    reward, log_prob = torch.rand(2, 6) - 0.5
    target = flashsac.soft_distribution_target(reward, terminated, logits, log_prob, 0.3, 0.8, atoms)
    expected = sac.soft_q_target(reward, terminated, logits.softmax(dim=-1) @ atoms, log_prob, 0.3, 0.8)
    assert_close([target.sum(dim=-1), target @ atoms], [torch.ones(6), expected])
    assert target.min() >= 0


@given(seeds)
def test_rescaling_gives_weights_their_lengths_and_keeps_their_directions(seed):
    torch.manual_seed(seed)
    network = flashsac.BoundedNetwork(3, 4, [9], 2).requires_grad_(False)
    before = {name: x.normal_(std=7).clone() for name, x in network.named_parameters()}
    network.rescale_weights()
    norm = network.blocks[0].wide_norm
    assert_close(network.head.weight, torch.nn.functional.normalize(before["head.weight"]))
    assert_close(network.head.bias, before["head.bias"])
    joined = torch.cat([before[f"blocks.0.wide_norm.{name}"] for name in ("scale", "shift")])
    assert_close(torch.cat([norm.scale, norm.shift]), 3 * joined / joined.norm())
    assert_close(network.output_norm.weight.norm(), torch.tensor(2.0))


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


@given(seeds)
def test_no_action_beats_the_mean(seed):
    torch.manual_seed(seed)
    factor, action, mean = naf.cholesky_factor(3 * torch.randn(8, 3, 3)), torch.randn(8, 3), torch.randn(8, 3)
    assert (naf.quadratic_advantage(action, mean, factor) < naf.quadratic_advantage(mean, mean, factor)).all()
