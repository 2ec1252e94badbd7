"""No scale, offset, wild value or earlier run stops a script that normalises from learning."""

import functools
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from exemptions import TEAMS
from groups import NORMALIZING
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from kit import among, checkpoint, only

from algos import ppo_discrete
from benchmarks.check import probe_envs
from benchmarks.check.team_envs import Solo
from benchmarks.run.tiny import learning_settings

QUICK = {"ppo_discrete", "pqn"}
ODDITIES = {"spike": {"spike": 1e9}, "small": {"scale": 1e-7}, "far": {"shift": 1e9}}


class Coin(gym.Env):
    """Shows shift ± scale, and pays for naming the side. The fifth observation may be a spike."""

    def __init__(self, box=False, shift=0.0, scale=1.0, spike=None, pay=1.0, flip=False):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(2)
        vars(self).update(shift=shift, scale=scale, spike=spike, pay=pay, flip=flip, resets=0)

    def show(self, side):
        return np.array([self.shift + self.scale * (2 * side - 1)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.resets = int(self.np_random.integers(2)), self.resets + 1
        return np.array([self.spike]) if self.spike and self.resets == 5 else self.show(self.side), {}

    def step(self, action):
        rightness = np.mean(action) / 2 + 0.5 if self.action_space.shape else action
        return self.show(0), self.pay * (rightness if self.side != self.flip else 1 - rightness), True, False, {}


def solo(env):
    with mock.patch.object(probe_envs, "Coin", lambda: env, create=True):
        return Solo("Coin")


def sides_named(script, options, **flags):
    make = functools.partial(Coin, box="discrete" not in script.kinds, **options)
    settings = learning_settings(script.defaults, total_timesteps=3000, eval_episodes=0, learning_rate=5e-3,
                                 hindsight_fraction=0.0, curiosity_coef=0.0, ensemble_size=2)
    settings = settings | {"run_dir": "run"} | flags
    script.train(script.Args(**settings), env=(lambda: solo(make())) if script.name in TEAMS else make)
    agent = script.solo(settings["run_dir"])
    return [int(np.mean(agent.act(make().show(side))) > 0) for side in (0, 1)]


@among(NORMALIZING, slow=NORMALIZING - QUICK)
@pytest.mark.parametrize("oddity", ODDITIES)
def test_odd_numbers_are_learned_from(script, oddity):
    assert sides_named(script, ODDITIES[oddity]) == [0, 1]


@only("ppo_discrete", "pqn")
def test_a_warm_start_measures_its_own_rewards(script):
    sides_named(script, {"pay": 1e6}, run_dir="rich", total_timesteps=512)
    assert sides_named(script, {"flip": True}, init_from="rich") == [1, 0]
    assert checkpoint()["agent"]["reward_scaler.moments.var"] < 1


@only("bc")
@pytest.mark.slow
@pytest.mark.learning
def test_a_rare_features_values_stay_apart(script):
    class Alarm(Coin):
        def __init__(self):
            self.observation_space, self.action_space = spaces.Box(0, 2, (1,)), spaces.Discrete(3)

    level = np.zeros(10_000, int)
    level[::1000], level[500::1000] = 1, 2  # 14 and 28 deviations
    np.savez("demos.npz", observations=level[:, None], actions=level)
    script.train(script.Args(demos="demos.npz", total_timesteps=192_000, eval_episodes=0, run_dir="run"), env=Alarm)
    assert [script.load_agent("run").act([x]) for x in (0, 1, 2)] == [0, 1, 2]


@only("bc")
def test_demonstrations_that_mostly_rest_keep_the_scale_of_their_motion(script):
    speed = np.random.default_rng(0).normal(size=1000) * np.tile([1e-8, 1e-8, 1e-8, 1], 250)
    np.savez("demos.npz", observations=speed[:, None], actions=1 * (speed > 0))
    script.train(script.Args(**script.flags(env_id="") | {"demos": "demos.npz", "eval_episodes": 0}), env=Coin)
    assert 0.5 < script.load_agent("run").normalizer(torch.ones(1, 1)).item() < 10


@given(st.integers(0, 99), st.floats(1e-12, 1e12), st.floats(-1e9, 1e9), st.sampled_from([1e9, -1e30]))
def test_the_bulk_comes_out_alike_in_any_unit_and_beside_a_wild_value(place, scale, offset, wild):
    x = torch.randn(2000, 1, generator=torch.Generator().manual_seed(place)).double()
    seen, normalizer = scale * (x + offset), ppo_discrete.Normalizer(1, space=Coin().observation_space)
    seen[20 * place] += scale * wild
    for batch in seen.split(1000):
        normalizer.update(batch)
    z, is_ordinary = normalizer(seen), torch.arange(2000) != 20 * place
    assert z.isfinite().all() and 0.6 < z[is_ordinary].std() < 1.01 and z[is_ordinary].mean().abs() < 0.05
