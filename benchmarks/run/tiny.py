"""The settings of a tiny run, for `smoke`, the checker and the tests. A script gets those that it has flags for."""

from collections.abc import Container
from typing import Any

# The least that takes a script through its whole loop, updates included.
TINY: dict[str, Any] = {
    "total_timesteps": 64, "num_envs": 2, "num_steps": 8, "update_epochs": 2, "num_minibatches": 2,
    "learning_starts": 16, "train_frequency": 4, "updates_per_step": 0.25, "batch_size": 8, "buffer_size": 1000,
    "target_network_frequency": 16, "hidden_sizes": [8, 8], "lstm_size": 8, "eval_every": 0, "eval_episodes": 2,
    "num_workers": 1, "frame_size": 36, "validate_every": 2, "discriminator_updates": 2, "board_size": 4,
    "classifier_updates": 3, "test_fraction": 0.002, "episode_days": 5, "max_nodes": 6, "folds": 40,
    "stop_at_flag": False, "simulations": 4, "num_prompts": 2, "group_size": 8, "pretrain_updates": 10,
    "embedding_size": 8, "width": 8}

# What a tiny run needs besides, to learn a problem of a few states.
LEARNING = {"hidden_sizes": [32, 32], "width": 32, "batch_size": 64, "eval_episodes": 1}
ON_POLICY = {"num_envs": 8, "num_minibatches": 1, "critic_updates": 4, "discriminator_updates": 4, "validate_every": 1,
             "buffer_size": 256}
OFF_POLICY = {"num_envs": 4, "train_frequency": 1, "learning_starts": 200, "buffer_size": 10_000, "tau": 0.2,
              "learning_rate": 2e-3}


def tiny_settings(flags: Container[str], **changes: Any) -> dict[str, Any]:
    return {name: value for name, value in (TINY | changes).items() if name in flags}


def learning_settings(flags: Container[str], **changes: Any) -> dict[str, Any]:
    return tiny_settings(flags, **LEARNING | (OFF_POLICY if "learning_starts" in flags else ON_POLICY) | changes)
