"""Training a peer library's agent through its public API, timed and evaluated as our scripts are."""

import copy
import importlib
import os
import random
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from .many_poles import ManyPoles
from .peer_settings import PeerSettings


class PeerPoles(VecEnv):
    """ManyPoles, behind the peers' own interface for vectorised simulators."""

    def __init__(self, count: int, first_seed: int) -> None:
        self.poles, self.first_seed = ManyPoles(count), first_seed
        super().__init__(count, self.poles.single_observation_space, self.poles.single_action_space)

    def reset(self) -> Any:
        return self.poles.reset(seed=self.first_seed)[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        obs, reward, terminated, truncated, info = self.poles.step(self.actions)
        infos: list[dict[str, Any]] = [{}] * self.num_envs
        for i in np.flatnonzero(terminated | truncated):
            infos[i] = {"terminal_observation": info["final_obs"][i], "TimeLimit.truncated": not terminated[i]}
        return obs, reward, terminated | truncated, infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.poles, attr_name)] * self.num_envs

    def unused(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError

    close = set_attr = env_method = env_is_wrapped = unused


def greedy_returns(act: Callable[[np.ndarray], Any], env_id: str, seed: int, episodes: int) -> list[float]:
    """The episodes that a script with this seed is evaluated on. They run side by side, so `act` takes a batch."""
    seeds, envs = random.Random(seed + 2**31), [gym.make(env_id) for _ in range(episodes)]
    obs = np.array([env.reset(seed=seeds.getrandbits(32))[0] for env in envs])
    returns, running = [0.0] * episodes, set(range(episodes))
    while running:
        actions = act(obs)
        for i in list(running):
            obs[i], reward, terminated, truncated, _ = envs[i].step(actions[i])
            returns[i] += float(reward)
            if terminated or truncated:
                running.remove(i)
                envs[i].close()
    return returns


class Evaluations(BaseCallback):
    """Evaluates when a script would: after the first update past each multiple of `every`, and at the end."""

    def __init__(self, env_id: str, seed: int, every: int, episodes: int, goal: float) -> None:
        super().__init__()
        self.env_id, self.seed, self.every, self.episodes, self.goal = env_id, seed, every, episodes, goal
        self.points: list[tuple[int, float, float]] = []  # steps, training seconds, mean return
        self.evaluated_at, self.solved, self.started_at = 0, False, 0.0

    def act(self, obs: np.ndarray) -> Any:
        normalizer: Any = self.model.get_vec_normalize_env()
        return self.model.predict(normalizer.normalize_obs(obs) if normalizer else obs, deterministic=True)[0]

    def evaluate(self) -> None:
        seconds, self.evaluated_at = time.monotonic() - self.started_at, self.model.num_timesteps
        mean = float(np.mean(greedy_returns(self.act, self.env_id, self.seed, self.episodes)))
        self.points.append((self.evaluated_at, seconds, mean))
        self.solved, self.started_at = mean >= self.goal, time.monotonic() - seconds

    def _on_training_start(self) -> None:
        self.started_at = time.monotonic()

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps // self.every > self.evaluated_at // self.every:
            self.evaluate()

    def _on_step(self) -> bool:
        return not self.solved

    def _on_training_end(self) -> None:
        if not self.solved:
            self.evaluate()


def peer_model(package: str, settings: PeerSettings, env_id: str, seed: int) -> Any:
    # Given a name, make_vec_env sets a render_mode, and LunarLander then simulates its exhaust, at half the speed.
    envs: VecEnv = PeerPoles(settings.num_envs, seed) if env_id.endswith("ManyPoles") else make_vec_env(
        lambda: gym.make(env_id), settings.num_envs, seed=seed)
    arguments = copy.deepcopy(settings.arguments)  # the peers edit their policy_kwargs
    if settings.norm_obs or settings.norm_reward:
        envs = VecNormalize(envs, norm_obs=settings.norm_obs, norm_reward=settings.norm_reward,
                            gamma=arguments["gamma"])
    if settings.action_noise:
        ones = np.ones(envs.action_space.shape or ())
        arguments["action_noise"] = NormalActionNoise(0 * ones, settings.action_noise * ones)
    algorithm = getattr(importlib.import_module(package), settings.algorithm)
    return algorithm("MlpPolicy", envs, seed=seed, device="cpu", **arguments)


def train_peer(package: str, settings: PeerSettings, env_id: str, seed: int, every: int, episodes: int,
               goal: float) -> list[tuple[int, float, float]]:
    torch.set_num_threads(1)
    # An update that JAX had only queued would otherwise be timed as part of the next evaluation.
    os.environ.update(JAX_PLATFORMS="cpu", JAX_CPU_ENABLE_ASYNC_DISPATCH="false")
    evaluations = Evaluations("CartPole-v1" if env_id.endswith("ManyPoles") else env_id, seed, every, episodes, goal)
    peer_model(package, settings, env_id, seed).learn(settings.steps, evaluations)
    return evaluations.points
