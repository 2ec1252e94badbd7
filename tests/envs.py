"""Environments for the contract's tests."""

import os
import random
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

ACTIONS = {
    "discrete": lambda: spaces.Discrete(3, start=-1),
    "box": lambda: spaces.Box(np.float32([-1, 10]), np.float32([3, 12])),
    "narrow": lambda: spaces.Discrete(3, dtype=np.int32),
    "matrix": lambda: spaces.Box(0.1, 0.7, (2, 2), np.float64),
    "whole": lambda: spaces.Box(-2, 5, (2,), np.int32),
    "multi": lambda: spaces.MultiDiscrete([2, 4], start=[5, -1]),
    "unbounded": lambda: spaces.Box(-np.inf, np.inf, (1,)),
    "binary": lambda: spaces.MultiBinary(2),
}
OBSERVATIONS = {
    "box": lambda: spaces.Box(-1, 1, (3,)),
    "scalar": lambda: spaces.Box(-1, 1, (), np.float64),
    "pixels": lambda: spaces.Box(0, 255, (4, 4, 3), np.uint8),
    "discrete": lambda: spaces.Discrete(4, start=-2),
    "nested": lambda: spaces.Dict([
        ("z", spaces.Tuple([spaces.Discrete(2, start=7), spaces.Box(0, 9, (2, 1), np.int64)])),
        ("a", spaces.MultiDiscrete([2, 3], start=[1, 1])), ("m", spaces.MultiBinary(3))]),
    "text": lambda: spaces.Text(5),
}


class Toy(gym.Env):
    """Random observations, a reward that depends on the action, and faults on request. Checks every action."""

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, actions, observations="box", length=5, reward_scale=1.0, fault=None, fault_at=20, reuse=False,
                 noisy=False, pause=0.0, log=None, render_mode=None):
        self.action_space, self.observation_space = ACTIONS[actions](), OBSERVATIONS[observations]()
        vars(self).update(length=length, reward_scale=reward_scale, fault=fault, fault_at=fault_at, reuse=reuse,
                          noisy=noisy, pause=pause, log=log, render_mode=render_mode, total=0, array=None)

    def note(self, text):
        if self.log:
            with open(self.log, "a") as file:
                print(text, file=file)

    def observe(self):
        obs = self.observation_space.sample()
        if self.reuse:
            self.array = obs if self.array is None else self.array
            self.array[:] = obs
            return self.array
        return obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert action in self.action_space, action
        self.note(f"{os.getpid()} {self.render_mode} {' '.join(map(str, np.ravel(action)))}")
        time.sleep(self.pause)
        self.t, self.total = self.t + 1, self.total + 1
        obs, reward = self.observe(), self.reward_scale * (float(np.ravel(action)[0]) + self.np_random.random())
        reward += random.random() + np.random.random() if self.noisy else 0
        if self.total == self.fault_at:
            obs = obs * np.nan if self.fault == "observation" else obs
            reward = np.inf if self.fault == "reward" else reward
            time.sleep(600 if self.fault == "hang" else 0)
        return obs, reward, self.t == self.length, False, {}

    def render(self):
        return np.full((32, 32, 3), 40 * self.t % 256, np.uint8) if self.render_mode == "rgb_array" else None


class ToyTeam(ParallelEnv):
    """Toy, as a team of one."""

    metadata, possible_agents = Toy.metadata, ["solo"]

    def __init__(self, **options):
        self.toy = Toy(**options)
        self.render, self.render_mode = self.toy.render, self.toy.render_mode

    def observation_space(self, agent):
        return self.toy.observation_space

    def action_space(self, agent):
        return self.toy.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["solo"]
        return [{"solo": part} for part in self.toy.reset(seed=seed)]

    def step(self, actions):
        outcome = self.toy.step(actions["solo"])
        self.agents = [] if outcome[2] else ["solo"]
        return [{"solo": part} for part in outcome]


class ThreeLives(Toy):
    """Each of three lives lasts two steps and scores 5."""

    def reset(self, **options):
        return super().reset(**options)[0], {"lives": 3}

    def step(self, action):
        obs, *_ = super().step(action)
        return obs, 5.0 * (self.t % 2), self.t == 6, False, {"lives": 3 - self.t // 2}


class MaskedParts(Toy):
    """One choice is legal in each part of a MultiDiscrete action, and none once the episode is over."""

    def __init__(self, actions, form):
        super().__init__("multi")
        self.form = form

    def info(self):
        self.legal = self.np_random.integers([2, 4])
        parts = tuple(np.eye(n, dtype=np.int8)[i] * (self.t < 5) for n, i in zip([2, 4], self.legal, strict=True))
        flat = np.concatenate(parts)
        return {"action_mask": {"tuple": parts, "flat": flat, "short": flat[1:], "empty": 0 * flat}[self.form]}

    def reset(self, **options):
        return super().reset(**options)[0], self.info()

    def step(self, action):
        assert list(action - self.action_space.start) == list(self.legal)
        return *super().step(action)[:4], self.info()


def not_an_environment(**options):
    open("called", "w").close()
