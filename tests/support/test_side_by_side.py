"""With --eval-envs, evaluation plays its episodes in one batch, and each gets what it would get alone."""

import gymnasium as gym
import numpy as np
import pytest
from exemptions import GAMES, NO_EPISODES
from gymnasium import spaces
from kit import exempt, only


class Uneven(gym.Env):
    """Episodes last 1 to 9 steps. The last observation is not finite, and its mask allows nothing."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Discrete(3)
    opened = 0

    def __init__(self):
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
    return script.evaluate(agent, Uneven, script.Args(eval_episodes=7, **flags), lambda: None)[0]


@only("ppo_discrete", "ppo_lstm")
def test_episodes_of_uneven_length_earn_what_they_earn_alone(script):
    agent, sizes = script.Agent(script.Args(), Uneven.observation_space, Uneven.action_space), []
    agent.normalizer.register_forward_hook(lambda _, given, __: sizes.append(len(given[0])))
    alone = evaluated(script, agent)
    assert set(sizes) == {1} and len(set(alone)) > 3
    for width, widths in [(20, {7}), (3, {3, 1})]:
        sizes.clear()
        assert evaluated(script, agent, eval_envs=width) == alone and set(sizes) == widths and Uneven.opened == 0


@exempt(NO_EPISODES, GAMES)
@pytest.mark.usefixtures("undrawn")
@pytest.mark.slow
def test_every_script_scores_alike_at_any_width(script):
    mean = np.mean(script.finished_run()["eval_returns"])
    assert f"Mean return {mean:.2f}" in script.reopen("--play", "run", "--eval-envs", 2).out
