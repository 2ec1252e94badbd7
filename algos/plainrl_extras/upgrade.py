"""Reads checkpoints of format 1."""

import re
from typing import Any

import torch

from .errors import require

RAW = {"norm_obs": False, "norm_reward": False}
# A format-1 checkpoint may lack these flags. It was then trained as with these values.
ABSENT_FLAGS: dict[str, dict[str, Any]] = {
    "vpg ppo_discrete naf maddpg": RAW,
    "dqn": RAW | {"layer_norm": False},
    "a2c a2c_icm": RAW | {"rmsprop_eps": 1e-5},
    "sac_continuous td3": RAW | {"layer_norm": False, "noise_theta": 1.0},
    "sac_discrete": {"noise_theta": 1.0},
    "acktr mappo": {"norm_obs": False},
    "a3c_atari ppo_atari": {"detect_atari": False},
    "ppo_portfolio ddpg_portfolio": {"assets": ["*"], "validate_every": 0},
    "ddpg": {"norm_reward": False},
    "dpo": {"flawed_fraction": 0.0},
    "actor_critic_multilabel": {"ignore_row_numbers": False},
}
CLIPPING = ("a3c_atari", "a3c_mario", "dqn_atari", "ppo_atari")  # their normaliser is that of format 1
# They say where one command wrote or what it showed, which is not a checkpoint's to choose.
UNSAVED_FLAGS = ("run_dir", "resume", "init_from", "play", "render", "video", "predict")


def upgrade(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The same checkpoint in format 2."""
    require(checkpoint["format"] == 1, f"The checkpoint has format {checkpoint['format']}. Use a newer script.")
    new: dict[str, Any] = {"metrics": {}, "recent_returns": []} | checkpoint | {"format": 2}
    script = new["script"]
    absent = {name: value for scripts, flags in ABSENT_FLAGS.items() if script in scripts.split()
              for name, value in flags.items() if name not in new["args"]}
    new["args"] = {name: value for name, value in (new["args"] | absent).items() if name not in UNSAVED_FLAGS}
    new["args"] = {name: list(value) if isinstance(value, tuple) else value for name, value in new["args"].items()}
    if "eval_episodes" in new["args"]:
        new["args"] = {"eval_greedy": True} | new["args"]
    if new["args"].get("stop_return") in (float("inf"), float("-inf")):
        new["args"]["stop_return"] = None if new["args"]["stop_return"] > 0 else -1e300
    for name in {"agent", "target"} & new.keys():
        new[name] = blank_statistics(script, new["spaces"][0], absent) | new[name]
        new[name] = new[name] if script in CLIPPING else with_clipped_tails(new[name])
    for name in {"agent", "target", "target_critics"} & new.keys() if script not in ("sac_discrete", "crossq") else ():
        new[name] = {renamed(key, name): weight for key, weight in new[name].items()}
    new["agent"] = {key.replace("actor.mean_and_log_std.", "actor."): x for key, x in new["agent"].items()}
    if "data" in new and (script in ("grpo", "dpo") or not new["args"]["data"]):  # its checksum is of another kind
        new["data"] = {"checksum": None}
    if "columns" in new.get("buffer", {}) and new["script"] != "dqn_atari":  # pixels were stored as bytes
        columns = [x / 255 if x.dtype == torch.uint8 else x for x in new["buffer"]["columns"]]
        new["buffer"] = new["buffer"] | {"columns": columns}
    return new | {"spaces": [upgraded_space(*space) for space in new["spaces"]]}


def with_clipped_tails(state: dict[str, Any]) -> dict[str, Any]:
    """A normaliser of format 1 clipped at ±10, and added 1e-8 to each variance. Networks that learned so keep it."""
    state = dict(state)
    for module in [key.removesuffix("count") for key in state if re.search(r"(normalizer|moments)[.\d]*\.count$", key)]:
        has_seen = bool(state[module + "count"])
        state[module + "tail"] = torch.tensor(float(not has_seen))
        state[module + "var"] = (state[module + "var"] + 1e-8 * ("normalizer" in module)) * has_seen
    return state


def renamed(key: str, part: str) -> str:
    if part == "target_critics" or key.startswith("critics."):
        key = re.sub(r"layers\.(\d+)\.(weight|bias)$", lambda x: f"layers.{x[1]}.{int(x[2] == 'bias')}", key)
    return key


def upgraded_space(kind: str, parts: dict[str, Any]) -> list[Any]:
    if kind == "Tuple":
        return [kind, [upgraded_space(*part) for part in parts.values()]]
    if kind == "Dict":
        return [kind, {key: upgraded_space(*part) for key, part in parts.items()}]
    dtype = str(next(iter(parts.values())).numpy().dtype)
    return [kind, {name: x.tolist() if "n" in parts else x for name, x in parts.items()} | {"dtype": dtype}]


def flat_size(kind: str, parts: dict[str, Any]) -> int:
    if kind in ("Dict", "Tuple"):
        return sum(flat_size(*part) for part in parts.values())
    first = next(iter(parts.values()))
    return first.numel() if kind == "Box" else int(first.prod() if kind == "MultiBinary" else first.sum())


def blank_statistics(script: str, observation_space: Any, absent_flags: dict[str, Any]) -> dict[str, Any]:
    """The state of the normalisers that a run was trained without: they have seen nothing."""
    sizes = {"reward_scaler.moments": 1} if "norm_reward" in absent_flags else {}
    if "validate_every" in absent_flags:  # a portfolio's learned weights were trusted wholly
        return {"caution.trust": torch.tensor(1.0)}
    if "norm_obs" in absent_flags and script in ("maddpg", "mappo"):
        sizes |= {f"normalizer.{i}": flat_size(*part) for i, part in enumerate(observation_space[1].values())}
    elif "norm_obs" in absent_flags:
        sizes["normalizer"] = flat_size(*observation_space)
    return {f"{module}.{name}": blank for module, size in sizes.items()
            for name, blank in (("count", torch.tensor(0)), ("mean", torch.zeros(size)), ("var", torch.ones(size)))}
