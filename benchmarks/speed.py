"""Steps per second beside Stable-Baselines3, with equal hyperparameters, one thread each, in turn."""

import contextlib
import copy
import io
import json
import statistics
import tempfile
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sb3_contrib import TRPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from .errors import HarnessError
from .jobs import read_json
from .scripts import algorithm_of, all_scripts, load_script
from .tasks import RESULTS, commit, hardware


@dataclass(frozen=True)
class Match:
    """`ours` and `theirs` say the same thing in each side's words; the rest are the peer's defaults."""

    env_id: str
    steps: int
    summary: str
    ours: dict[str, Any]
    peer: Any
    theirs: dict[str, Any]
    normalized: bool = False


PPO_OURS = {"num_envs": 4, "num_steps": 128, "update_epochs": 4, "num_minibatches": 4, "learning_rate": 2.5e-4,
            "anneal_lr": False, "ent_coef": 0.01, "hidden_sizes": [64, 64]}
PPO_THEIRS = {"n_steps": 128, "n_epochs": 4, "batch_size": 128, "learning_rate": 2.5e-4, "ent_coef": 0.01}
PPO_SUMMARY = "4 × 128 steps, 4 epochs of 4 minibatches, 64 × 64"
REPLAY = {"batch_size": 256, "learning_starts": 100, "learning_rate": 3e-4, "tau": 0.005}
REPLAY_OURS = REPLAY | {"num_envs": 1, "train_frequency": 1, "updates_per_step": 1.0, "hidden_sizes": [256, 256]}
REPLAY_THEIRS = REPLAY | {"policy_kwargs": {"net_arch": [256, 256]}}
REPLAY_SUMMARY = "batch 256, an update every step, 256 × 256"
NOISE = {"action_noise": NormalActionNoise(np.zeros(6), np.full(6, 0.1))}
MATCHES = {
    "a2c": Match("CartPole-v1", 20_000, "8 × 5 steps, 64 × 64",
                 {"num_envs": 8, "num_steps": 5, "learning_rate": 7e-4, "anneal_lr": False, "gae_lambda": 1.0,
                  "ent_coef": 0.0, "hidden_sizes": [64, 64]}, A2C, {}),
    "trpo": Match("CartPole-v1", 10_240, "2 × 512 steps, 15 CG iterations, 10 critic epochs of 2 minibatches, 64 × 64",
                  {"num_envs": 2, "num_steps": 512, "cg_iterations": 15, "update_epochs": 10, "num_minibatches": 2,
                   "max_kl": 0.01, "anneal_kl": False, "learning_rate": 1e-3, "damping": 0.1, "hidden_sizes": [64, 64]},
                  TRPO, {"n_steps": 512, "batch_size": 512}, normalized=True),
    "ppo_discrete": Match("CartPole-v1", 20_480, PPO_SUMMARY, PPO_OURS, PPO, PPO_THEIRS),
    "ppo_continuous": Match("Pendulum-v1", 20_480, PPO_SUMMARY, PPO_OURS, PPO, PPO_THEIRS, normalized=True),
    "dqn": Match("CartPole-v1", 6_000, "batch 32, an update every 4 steps, 64 × 64",
                 {"num_envs": 1, "train_frequency": 4, "updates_per_step": 0.25, "batch_size": 32, "double_q": False,
                  "learning_starts": 100, "learning_rate": 1e-4, "anneal_lr": False, "exploration_fraction": 0.1,
                  "target_network_frequency": 10_000, "hidden_sizes": [64, 64]}, DQN, {}),
    "ddpg": Match("HalfCheetah-v5", 600, REPLAY_SUMMARY, REPLAY_OURS | {
        "exploration_noise": 0.1, "noise_theta": 1.0}, DDPG, REPLAY_THEIRS | NOISE),
    "td3": Match("HalfCheetah-v5", 600, REPLAY_SUMMARY, REPLAY_OURS | {
        "exploration_noise": 0.1}, TD3, REPLAY_THEIRS | NOISE),
    "sac_continuous": Match("HalfCheetah-v5", 600, REPLAY_SUMMARY, REPLAY_OURS | {"alpha": 1.0}, SAC, REPLAY_THEIRS),
}


def our_speed(script: Path, match: Match, seed: int) -> float:
    module = load_script(script)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        result = module.train(module.Args(env_id=match.env_id, total_timesteps=match.steps, seed=seed, run_dir=folder,
                                          eval_every=0, eval_episodes=1, device="cpu", **match.ours))
    return result["steps"] / result["train_seconds"]


def peer_speed(match: Match, seed: int) -> float:
    envs: VecEnv = make_vec_env(match.env_id, match.ours["num_envs"], seed=seed)
    model = match.peer("MlpPolicy", VecNormalize(envs) if match.normalized else envs, seed=seed, device="cpu",
                       **copy.deepcopy(match.theirs))  # the peer edits its policy_kwargs
    began = time.monotonic()
    model.learn(match.steps)
    return model.num_timesteps / (time.monotonic() - began)


def measure_speed(scripts: list[Path], repeats: int, keep: bool) -> None:
    torch.set_num_threads(1)
    matched = {script: name for script in scripts if (name := algorithm_of(script)) in MATCHES}
    if not matched:
        raise HarnessError(f"Stable-Baselines3 has counterparts only for: {', '.join(MATCHES)}.")
    if keep and not set(scripts) <= set(all_scripts()):
        raise HarnessError("--record replaces the built-in scripts' speeds, so it takes no copy.")
    rows = {}
    for script, name in matched.items():
        match = MATCHES[name]
        pairs = [(our_speed(script, match, seed), peer_speed(match, seed)) for seed in range(1, repeats + 1)]
        ours, theirs = (round(statistics.median(side)) for side in zip(*pairs, strict=True))
        ratios = sorted(round(mine / peers, 2) for mine, peers in pairs)
        rows[name] = {"env_id": match.env_id, "settings": match.summary, "ours": ours, "peer": theirs, "ratios": ratios,
                      "commit": commit()}
        print(f"{name:<16}{match.env_id:<16}{ours:>6} against {theirs:>6} steps/s: {statistics.median(ratios):.2f} "
              f"times ({ratios[0]:.2f} to {ratios[-1]:.2f})", flush=True)
    if keep:
        versions = {name: version(name) for name in ("torch", "gymnasium", "stable-baselines3", "sb3-contrib")}
        earlier = read_json(RESULTS / "speed.json").get("scripts", {})
        content = {"hardware": hardware(), "versions": versions, "scripts": earlier | rows}
        (RESULTS / "speed.json").write_text(json.dumps(content, indent=2) + "\n")
