"""Carries a reward that AIRL has learned to a pendulum whose motor is wired backward.

    python algos/airl.py --state-only --total-timesteps 3e5 --run-dir runs/reward
    python algos/sac_continuous.py --env-id examples/learned_reward.py:make --env-kwargs '{"run": "runs/reward"}'

The expert's actions, and so AIRL's own policy, are useless there. What the expert wanted is the same.
"""

from typing import Any

import gymnasium as gym
import numpy as np

from algos.airl import load_agent


class LearnedReward(gym.Wrapper):
    """Pays g(s) for the state that a step starts in. The task's own return becomes the metric `true_return`."""

    def __init__(self, env: gym.Env, run: str) -> None:
        super().__init__(env)
        self.agent = load_agent(run)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict[str, Any]]:
        (self.obs, info), self.true_return = self.env.reset(seed=seed, options=options), 0.0
        return self.obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        learned = self.agent.reward(self.obs, action)
        self.obs, reward, terminated, truncated, info = self.env.step(action)
        self.true_return += float(reward)
        return self.obs, learned, terminated, truncated, info | {"episode_metrics": {"true_return": self.true_return}}


def rewired(**options: Any) -> gym.Env:
    env = gym.make("Pendulum-v1", **options)
    return gym.wrappers.TransformAction(env, np.negative, env.action_space)


def make(run: str, **options: Any) -> gym.Env:
    return LearnedReward(rewired(**options), run)
