"""Hyperparameters in the words of Stable-Baselines3, which sb3-contrib and SBX share."""

import math
from dataclasses import dataclass, field
from typing import Any

ALGORITHMS = {"a2c": "A2C", "trpo": "TRPO", "ppo_discrete": "PPO", "ppo_continuous": "PPO", "dqn": "DQN",
              "ddpg": "DDPG", "td3": "TD3", "sac_continuous": "SAC"}


@dataclass(frozen=True)
class Linear:
    """A value that falls to 0 over the budget."""

    start: float

    def __call__(self, remaining: float) -> float:
        return self.start * remaining


@dataclass(frozen=True)
class PeerSettings:
    algorithm: str
    steps: int
    num_envs: int = 1
    arguments: dict[str, Any] = field(default_factory=dict)  # of the algorithm's class; the rest are its defaults
    action_noise: float = 0.0
    norm_obs: bool = False
    norm_reward: bool = False


# RL Baselines3 Zoo's tuned settings and budgets (hyperparams/*.yml), by our task's name.
ZOO = {
    "ppo_discrete-cartpole": PeerSettings("PPO", 100_000, 8, {
        "n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8,
        "learning_rate": Linear(1e-3), "clip_range": Linear(0.2)}),
    "a2c-cartpole": PeerSettings("A2C", 500_000, 8, {"ent_coef": 0.0}),
    "trpo-cartpole": PeerSettings("TRPO", 100_000, 2, {
        "n_steps": 512, "batch_size": 512, "cg_damping": 1e-3, "gae_lambda": 0.98, "learning_rate": 1e-3,
        "n_critic_updates": 20}),
    "dqn-cartpole": PeerSettings("DQN", 50_000, 1, {
        "learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 1000,
        "target_update_interval": 10, "train_freq": 256, "gradient_steps": 128, "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04, "policy_kwargs": {"net_arch": [256, 256]}}),
    "ppo_discrete-lunarlander": PeerSettings("PPO", 1_000_000, 16, {
        "n_steps": 1024, "batch_size": 64, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01}),
    "ppo_continuous-pendulum": PeerSettings("PPO", 100_000, 4, {
        "n_steps": 1024, "n_epochs": 10, "gamma": 0.9, "gae_lambda": 0.95, "learning_rate": 1e-3, "use_sde": True,
        "sde_sample_freq": 4}),
    "td3-pendulum": PeerSettings("TD3", 20_000, 1, {
        "gamma": 0.98, "buffer_size": 200_000, "learning_starts": 10_000, "learning_rate": 1e-3,
        "policy_kwargs": {"net_arch": [400, 300]}}, action_noise=0.1),
    "sac_continuous-pendulum": PeerSettings("SAC", 20_000, 1, {"learning_rate": 1e-3}),
}

THEIR_NAMES = {  # for the flags that differ in name alone, if at all
    "gamma": "gamma", "gae_lambda": "gae_lambda", "num_steps": "n_steps", "clip_coef": "clip_range",
    "vf_coef": "vf_coef", "ent_coef": "ent_coef", "max_grad_norm": "max_grad_norm", "max_kl": "target_kl",
    "damping": "cg_damping", "cg_iterations": "cg_max_steps", "line_search_tries": "line_search_max_iter",
    "batch_size": "batch_size", "buffer_size": "buffer_size", "learning_starts": "learning_starts", "tau": "tau",
    "train_frequency": "train_freq", "target_network_frequency": "target_update_interval",
    "start_e": "exploration_initial_eps", "end_e": "exploration_final_eps",
    "exploration_fraction": "exploration_fraction", "policy_noise": "target_policy_noise",
    "noise_clip": "target_noise_clip", "policy_frequency": "policy_delay",
}


def translated(config: dict[str, Any], action_bound: float | None = None) -> PeerSettings:
    """The settings in a run's config.json, as far as the peers have them. `action_bound` is None unless Box."""
    algorithm, rate = ALGORITHMS[config["script"]], config["learning_rate"]
    arguments = {theirs: config[ours] for ours, theirs in THEIR_NAMES.items() if ours in config}
    arguments["learning_rate"] = Linear(rate) if config.get("anneal_lr") else rate
    arguments["policy_kwargs"] = {"net_arch": list(config["hidden_sizes"])}
    if "initial_std" in config and action_bound:  # ours is in units of the bound
        arguments["policy_kwargs"]["log_std_init"] = math.log(config["initial_std"] * action_bound)
    if "num_minibatches" in config:
        arguments["batch_size"] = config["num_envs"] * config["num_steps"] // config["num_minibatches"]
        arguments["n_critic_updates" if algorithm == "TRPO" else "n_epochs"] = config["update_epochs"]
    if "updates_per_step" in config:  # the peers need a whole number of updates in each burst
        burst = config["num_envs"] * config["train_frequency"] * config["updates_per_step"]
        arguments["train_freq"] *= math.ceil(1 / burst)
        arguments["gradient_steps"] = round(burst * math.ceil(1 / burst))
    if algorithm == "TRPO":
        del arguments["ent_coef"]
    if algorithm == "SAC":
        arguments["ent_coef"] = f"auto_{config['alpha']}" if config["autotune"] else config["alpha"]
    return PeerSettings(algorithm, config["total_timesteps"], config["num_envs"], arguments,
                        config.get("exploration_noise", 0.0), config.get("norm_obs", False),
                        config.get("norm_reward", False))
