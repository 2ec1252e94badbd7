"""Evaluation plays its episodes in one batch, and each gets what it would get alone."""

import gymnasium as gym
import numpy as np
import pytest
from exemptions import GAMES, NO_EPISODES
from gymnasium import spaces
from kit import exempt, only


class Uneven(gym.Env):
    """Episodes last 1 to 9 steps. The last observation is not finite, and its mask allows nothing."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Discrete(3)
    opened, most = 0, 99

    def __init__(self):
        if Uneven.opened == Uneven.most:
            raise OSError("no licence is free")
        Uneven.opened += 1

    def observe(self):
        obs = self.np_random.normal(size=1).astype(np.float32)
        return obs if self.left else obs * np.nan, {"action_mask": np.int8([1, self.left % 2, 1]) * (self.left > 0)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(1, 10))
        return self.observe()

    def step(self, action):
        self.left -= 1
        obs, info = self.observe()
        return obs, 1.0 + action, not self.left, False, info

    def close(self):
        Uneven.opened -= 1


def evaluated(script, agent, **flags):
    args = script.Args(**{"eval_episodes": 7} | flags)
    args.factory = Uneven
    return script.evaluate(agent, args)[0]


@only("ppo_discrete", "ppo_lstm")
@pytest.mark.filterwarnings("ignore::UserWarning")  # Gymnasium's, of the last observation
def test_episodes_of_uneven_length_earn_what_they_earn_alone(script, monkeypatch):
    script.seed_everything(0)
    agent, sizes = script.Agent(script.Args(), Uneven.observation_space, Uneven.action_space), []
    alone = evaluated(script, agent, eval_envs=1)
    agent.normalizer.register_forward_hook(lambda _, given, __: sizes.append(len(given[0])))
    for flags, most, widths in [({}, 99, {7}), ({"eval_envs": 3}, 99, {3, 1}), ({}, 4, {4, 3}),
                                ({"num_envs": 1}, 99, {1})]:
        monkeypatch.setattr(Uneven, "most", most)
        sizes.clear()
        assert evaluated(script, agent, **flags) == alone and set(sizes) == widths and Uneven.opened == 0
    assert len(set(alone)) > 3 and agent.act(np.zeros(1)) in Uneven.action_space


@exempt(NO_EPISODES, GAMES)
@pytest.mark.usefixtures("undrawn")
def test_every_script_scores_alike_at_any_width(script):
    script.finished_run()
    agent = script.load_agent("run")
    one, three = (script.evaluate(agent, script.Args(**script.flags(eval_episodes=3, eval_envs=width)))[0]
                  for width in (1, 3))
    assert three == pytest.approx(one, abs=1e-4)
