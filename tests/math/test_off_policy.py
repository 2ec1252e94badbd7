"""The off-policy mathematics, against another route. The known answers are in benchmarks/check/answers/."""

import numpy as np
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions
from torch.testing import assert_close

from algos import naf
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


def test_stacked_critics_are_separate_perceptrons():
    critics, obs, action = sac.Critics(2, 3, [4]), torch.randn(5, 2), torch.randn(5, 1)
    (first, last), q = critics.layers, critics(obs, action)
    for i in range(2):
        hidden = (torch.hstack([obs, action]) @ first[0][i] + first[1][i]).clamp(min=0)
        assert_close(q[i], (hidden @ last[0][i] + last[1][i])[:, 0])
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


@given(seeds)
def test_no_action_beats_the_mean(seed):
    torch.manual_seed(seed)
    factor, action, mean = naf.cholesky_factor(3 * torch.randn(8, 3, 3)), torch.randn(8, 3), torch.randn(8, 3)
    assert (naf.quadratic_advantage(action, mean, factor) < naf.quadratic_advantage(mean, mean, factor)).all()
