"""Reads checkpoints of format 1."""

import re
from typing import Any

import torch

from .errors import require

RAW = {"norm_obs": False, "norm_reward": False}
# A format-1 checkpoint may lack these flags. It was then trained as with these values.
ABSENT_FLAGS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(["vpg", "ppo_discrete", "dqn", "naf", "maddpg"], RAW),
    **dict.fromkeys(["a2c", "a2c_icm"], RAW | {"rmsprop_eps": 1e-5}),
    **dict.fromkeys(["sac_continuous", "td3"], RAW | {"layer_norm": False, "noise_theta": 1.0}),
    **dict.fromkeys(["acktr", "mappo"], {"norm_obs": False}),
    **dict.fromkeys(["a3c_atari", "ppo_atari"], {"detect_atari": False}),
    **dict.fromkeys(["ppo_portfolio", "ddpg_portfolio"], {"assets": ["*"], "validate_every": 0}),
    "ddpg": {"norm_reward": False},
    "actor_critic_multilabel": {"ignore_row_numbers": False},
}
# They say where one command wrote or what it showed, which is not a checkpoint's to choose.
UNSAVED_FLAGS = ("run_dir", "resume", "init_from", "play", "render", "video", "predict")


def upgrade(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The same checkpoint in format 2."""
    require(checkpoint["format"] == 1, f"The checkpoint has format {checkpoint['format']}. Use a newer script.")
    new = {"metrics": {}, "recent_returns": []} | checkpoint | {"format": 2}
    absent = {name: value for name, value in ABSENT_FLAGS.get(new["script"], {}).items() if name not in new["args"]}
    new["args"] = {name: value for name, value in (new["args"] | absent).items() if name not in UNSAVED_FLAGS}
    new["args"] = {name: list(value) if isinstance(value, tuple) else value for name, value in new["args"].items()}
    if "eval_episodes" in new["args"]:
        new["args"] = {"eval_greedy": True} | new["args"]
    if new["args"].get("stop_return") in (float("inf"), float("-inf")):
        new["args"]["stop_return"] = None if new["args"]["stop_return"] > 0 else -1e300
    new["agent"] = blank_statistics(new["spaces"][0], absent) | new["agent"]
    for name in ("agent", "target_critics"):
        if name in new:
            new[name] = {renamed(key, name): weight for key, weight in new[name].items()}
    if "columns" in new.get("buffer", {}) and new["script"] != "dqn_atari":  # pixels were stored as bytes
        columns = [x / 255 if x.dtype == torch.uint8 else x for x in new["buffer"]["columns"]]
        new["buffer"] = new["buffer"] | {"columns": columns}
    return new | {"spaces": [upgraded_space(*space) for space in new["spaces"]]}


def renamed(key: str, part: str) -> str:
    if part == "target_critics" or key.startswith("critics."):
        key = re.sub(r"layers\.(\d+)\.(weight|bias)$", lambda x: f"layers.{x[1]}.{int(x[2] == 'bias')}", key)
    return key.replace("actor.mean_and_log_std.", "actor.")


def upgraded_space(kind: str, parts: dict[str, Any]) -> list[Any]:
    if kind == "Tuple":
        return [kind, [upgraded_space(*part) for part in parts.values()]]
    return [kind, {key: upgraded_space(*part) for key, part in parts.items()} if kind == "Dict" else parts]


def flat_size(kind: str, parts: dict[str, Any]) -> int:
    if kind in ("Dict", "Tuple"):
        return sum(flat_size(*part) for part in parts.values())
    first = next(iter(parts.values()))
    return first.numel() if kind == "Box" else int(first.prod() if kind == "MultiBinary" else first.sum())


def blank_statistics(observation_space: Any, absent_flags: dict[str, Any]) -> dict[str, torch.Tensor]:
    """The state of the normalisers that a run was trained without: they have seen nothing."""
    sizes = {"reward_scaler.moments": 1} if "norm_reward" in absent_flags else {}
    if "norm_obs" in absent_flags:
        sizes["normalizer"] = flat_size(*observation_space)
    return {f"{module}.{name}": blank for module, size in sizes.items()
            for name, blank in (("count", torch.tensor(0)), ("mean", torch.zeros(size)), ("var", torch.ones(size)))}
