"""Images"""

import contextlib
import functools
import random
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from .above import SCRIPT, Agent, Transitions
from .environments import checked_step, open_envs, reset_with_seed
from .errors import require, require_finite
from .spaces import flatten_observations, holds_pixels, require_actions


def require_pixels_and_buttons(observation_space: gym.Space, action_space: gym.Space) -> None:
    require(holds_pixels(observation_space) and 2 <= len(observation_space.shape or ()) <= 4,
            f"{SCRIPT}.py needs images of bytes from 0 to 255, not {observation_space}. Try ppo_discrete.py.")
    require_actions(action_space, spaces.Discrete)


def as_frames(agent: Agent, *observations: Any) -> Tensor:
    """Observations, as the environment gives them, to a batch on the agent's device."""
    rows = flatten_observations(agent.observation_space, observations)
    require(rows.min() >= 0 and rows.max() <= 1, "The observation is not finite, or not bytes from 0 to 255.")
    return torch.from_numpy(np.array(observations, np.uint8)).to(next(agent.parameters()).device)


class CheckedScreens(gym.Wrapper):
    """Names what a vector environment would silently convert, and copies a screen that the next reset may reuse."""

    def screen(self, obs: Any) -> np.ndarray:
        screen, shape = np.array(obs), self.observation_space.shape
        require(screen.shape == shape, f"An observation has shape {screen.shape}, but its space has {shape}.")
        if screen.dtype != np.uint8:
            require(((screen >= 0) & (screen <= 255)).all(), "An observation is not finite, or not from 0 to 255.")
        return screen.astype(np.uint8, copy=False)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        obs, info = self.env.reset() if seed is None else reset_with_seed(self.env, seed)
        return self.screen(obs), info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = checked_step(*self.env.step(action))
        metrics = info.get("episode_metrics", {}) if terminated or truncated else {}
        kept = {"metrics": [metrics]} | ({"lives": info["lives"]} if "lives" in info else {})  # a list stays whole
        return self.screen(obs), reward, terminated, truncated, kept

    def close(self) -> None:
        """Whoever opened the environment closes it."""


def make_vector_env(run: Any) -> gym.vector.VectorEnv:
    envs = open_envs(run, run.args.num_envs)
    return gym.vector.SyncVectorEnv([functools.partial(CheckedScreens, env) for env in envs],
                                    autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)


class PixelEnvs:
    """The training games. Frames stay bytes. A lost life is terminal for learning; the log has whole games' scores."""

    def __init__(self, run: Any, games: Any) -> None:
        self.run, self.games = run, run.enter_context(contextlib.closing(games))
        obs, info = games.reset(seed=random.getrandbits(32))
        self.obs, self.lives = torch.from_numpy(obs).to(run.device), info.get("lives", 0)
        self.returns, self.lengths = np.zeros(len(obs)), np.zeros(len(obs), int)

    def step(self, action: Tensor) -> Transitions:
        run, obs = self.run, self.obs
        run.obey_signals(patience=2.0)
        frames, reward, terminated, truncated, info = self.games.step(run.agent.env_actions(action))
        run.steps += len(frames)
        require_finite("reward", reward, run.steps)
        self.returns += reward
        self.lengths += 1
        self.obs = next_obs = torch.from_numpy(frames).to(run.device)
        restarted, lives = terminated | truncated, info.get("lives", 0)
        ends, metrics = np.flatnonzero(restarted).tolist(), info.get("final_info", {}).get("metrics")
        run.log_episodes([(self.returns[i], self.lengths[i], {} if metrics is None else metrics[i][0]) for i in ends])
        for i in ends:
            next_obs, self.returns[i], self.lengths[i] = next_obs.clone(), 0, 0
            next_obs[i] = torch.from_numpy(info["final_obs"][i])
        lost_life, self.lives = (lives < self.lives) & ~restarted, lives
        outcome = torch.from_numpy(np.array([reward, terminated | lost_life, truncated, restarted], np.float32))
        paid, ended, timed_out, self.restarted = outcome.to(run.device)
        return Transitions(obs, action, paid, next_obs, ended, timed_out)
