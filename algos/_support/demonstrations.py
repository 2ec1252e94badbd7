"""Demonstrations"""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from torch import Tensor

from .above import Demos
from .environments import make_env
from .errors import UsageError, require
from .flags import Args
from .flags import new_args as args_as_given
from .run import Run
from .spaces import flatten_observations, holds_pixels

STEP_ARRAYS = ("observations", "actions", "next_observations", "terminated", "truncated", "rewards")
DEMO_ARRAYS = ("observations", "actions", "next_observations", "terminated", "truncated")  # those that are read
NEEDED_ARRAYS = ("observations", "actions", "next_observations", "terminated")
OTHER_NAMES = {"terminated": ("terminals", "terminations"), "truncated": ("timeouts", "truncations")}  # D4RL, Minari


def balance_pole(obs: np.ndarray) -> int:
    """Pushes the cart under the pole, and gently toward the middle."""
    position, velocity, angle, spin = obs
    return int(0.03 * position + 0.1 * velocity + angle + 0.3 * spin > 0)


def swing_up(obs: np.ndarray) -> np.ndarray:
    """Pumps in the energy that the pendulum has when it stands, and catches it near the top."""
    cos, sin, spin = obs
    missing_energy = 15 * (1 - cos) - spin**2 / 2
    torque = -10 * sin - 2 * spin if cos > 0.9 else missing_energy * spin
    return np.clip([torque], -2, 2, dtype=np.float32)


def built_in_controllers() -> dict[str, list[Callable[[np.ndarray], Any]]]:
    """One for each episode."""
    return {"CartPole-v1": [balance_pole] * 5, "Pendulum-v1": [swing_up] * 50}


def controller_demos(args: Args) -> dict[str, np.ndarray]:
    controllers, steps = built_in_controllers(), []
    require(args.env_id in controllers,
            f"--env-id {args.env_id} needs --demos FILE. Make one from a trained run with `plainrl record`.")
    with make_env(args) as env:
        for seed, controller in enumerate(controllers[args.env_id]):
            (obs, _), ended = env.reset(seed=seed), False
            while not ended:
                action = controller(obs)
                next_obs, reward, terminated, truncated, _ = env.step(action)
                steps.append((obs, action, next_obs, terminated, truncated, reward))
                obs, ended = next_obs, terminated or truncated
    return dict(zip(STEP_ARRAYS, map(np.array, zip(*steps, strict=True)), strict=True))


def new_args(args: Args, origin: dict[str, Any]) -> Args:
    args = args_as_given(args, origin)
    if args.demos and "env_id" not in args.given:  # released commands leave it out for CartPole's demonstrations
        args.env_id = "CartPole-v1"
    return args


def npz_demos(file: Path) -> dict[str, np.ndarray]:
    require(zipfile.is_zipfile(file), f"--demos {file} is damaged, or is not an .npz file.")
    arrays = {}
    with np.load(file, allow_pickle=False) as archive:
        for name in DEMO_ARRAYS:
            try:
                if key := next((key for key in (name, *OTHER_NAMES.get(name, ())) if key in archive), None):
                    arrays[name] = np.asarray(archive[key])
            except Exception as error:
                raise UsageError(f"The array `{key}` in {file} is damaged, or is not numbers: {error}") from error
        known = {*arrays, "next_observations"} if {"terminated", "truncated"} <= set(arrays) else set(arrays)
        for name in NEEDED_ARRAYS:
            require(name in known, f"--demos {file} has no array `{name}`. It has {', '.join(archive) or 'none'}, "
                    f"and needs {', '.join(NEEDED_ARRAYS)}.")
    return arrays


def minari_demos(name: str, space: Any) -> dict[str, np.ndarray]:
    try:
        import minari
        data = minari.load_dataset(name, download=False)
        episodes, stored = list(data.iterate_episodes()), data.observation_space
    except (ImportError, FileNotFoundError) as error:
        hint = ' For those: pip install "minari[hdf5]"' if isinstance(error, ImportError) else ""
        raise UsageError(f"--demos {name} is neither a file nor a local Minari data set ({error}).{hint}") from error
    except Exception as error:
        raise UsageError(f"--demos {name} is not a file, and Minari cannot read it: {error!r}") from error
    require(episodes, f"The Minari data set {name} is empty.")
    steps, layout = [], space if space.shape is None else stored  # Minari sorts a Dict's keys; the environment may not
    for episode in episodes:
        obs = episode.observations
        if isinstance(stored, spaces.Dict | spaces.Tuple):
            try:
                obs = np.array([spaces.flatten(layout, row)
                                for row in iterate(batch_space(stored, len(episode) + 1), obs)])
            except (LookupError, TypeError, ValueError) as error:
                raise UsageError(f"The Minari data set {name} has observations {stored}, not {space}.") from error
        steps.append((obs[:-1], episode.actions, obs[1:], episode.terminations, episode.truncations, episode.rewards))
    return dict(zip(STEP_ARRAYS, map(np.concatenate, zip(*steps, strict=True)), strict=True))


def require_pixel_scale(name: str, space: Any, rows: np.ndarray) -> None:
    """As bytes, pixels from 0 to 1 would all be black. rows is [steps, flatdim(space)]."""
    if space.shape is None:
        parts = list(space.values() if isinstance(space, spaces.Dict) else space)
        ends = np.cumsum([spaces.flatdim(part) for part in parts])
        for part, columns in zip(parts, np.split(rows, ends[:-1], axis=1), strict=True):
            whole = (columns % 1 == 0).all()  # flattening makes floats of bytes
            require_pixel_scale(name, part, columns.astype(int) if whole else columns)
    elif holds_pixels(space):
        low, high = rows.min(), rows.max()
        require(low >= 0 and high < 256 and not (rows.dtype.kind == "f" and 0 < high <= 1),
                f"The demonstrations' `{name}` has pixels from {low:g} to {high:g}. Save them as the environment "
                "gives them, from 0 to 255.")


def checked_demos(arrays: dict[str, np.ndarray], observation_space: Any, action_space: Any) -> dict[str, np.ndarray]:
    """Observations from a Dict or a Tuple come as rows made by gymnasium.spaces.flatten. Axes of size 1 are free."""
    steps, shaped = len(np.atleast_1d(arrays["observations"])), {}
    require(steps, "The demonstrations are empty: `observations` has no rows.")
    for name, array in arrays.items():
        space = observation_space if "obs" in name else {
            "actions": action_space, "rewards": spaces.Box(-np.inf, np.inf, ())}.get(name, spaces.Discrete(2))
        shape = (steps, *((spaces.flatdim(space),) if space.shape is None else space.shape))
        require(array.dtype.kind in "biuf", f"The demonstrations' `{name}` must be numbers, not {array.dtype}.")
        require(array.squeeze().shape == tuple(size for size in shape if size != 1),
                f"The demonstrations' `{name}` has shape {array.shape}, but {steps} steps in this environment need "
                f"{shape}.")
        shaped[name] = array = array.reshape(shape)
        rules = {"is not finite": np.abs(array.astype(float)) <= np.finfo(np.float32).max}
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            choices = np.arange(np.max(space.n if isinstance(space, spaces.Discrete) else space.nvec))
            rules[f"is outside {space}"] = np.isin(array - space.start, choices)
        elif name == "actions":
            slack = 1e-4 * (space.high - space.low)
            rules[f"is outside {space}"] = (array >= space.low - slack) & (array <= space.high + slack)
        for complaint, obeys in rules.items():
            require(obeys.all(), f"The demonstrations' `{name}` {complaint} in row {obeys.argmin() // obeys[0].size}.")
        require_pixel_scale(name, space, array)
    return shaped


def completed_demos(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Stand-ins for what the algorithm does not read; and, as in D4RL, the next observation from the next row."""
    obs = arrays["observations"]
    if "next_observations" in arrays or "next_observations" not in NEEDED_ARRAYS:
        return {"next_observations": obs, "terminated": np.zeros(len(obs))} | arrays
    rows, terminated = np.arange(len(obs)), arrays["terminated"] != 0
    known = rows[terminated | ((arrays["truncated"] == 0) & (rows < len(obs) - 1))]  # nothing follows a termination
    require(len(known), "The demonstrations need `next_observations`, as no step has another after it.")
    return {name: array[known] for name, array in arrays.items()} | {
        "next_observations": obs[known + ~terminated[known]]}


def unit_actions(space: Any, actions: np.ndarray) -> Tensor:
    """A batch of the environment's actions in the policy's units: counted from 0, or from -1 to 1."""
    if isinstance(space, spaces.Discrete):
        return torch.tensor(actions - space.start).long()
    low, high = space.low.astype(float), space.high.astype(float)
    return torch.tensor((2 * actions.astype(float) - low - high) / np.maximum(high - low, 1e-12)).float().view(
        len(actions), -1)


def read_columns(run: "Run") -> dict[str, Tensor]:
    """The steps of --demos on the run's device, or on --resume those of the checkpoint."""
    if run.saved:
        return {name: column.to(run.device) for name, column in run.saved["demos"].items()}
    source, space = run.args.demos, run.observation_space
    if source is None:
        arrays = controller_demos(run.args)
    else:
        require(Path(source).is_file() or not source.lower().endswith(".npz"), f"There is no file --demos {source}.")
        arrays = npz_demos(Path(source)) if Path(source).is_file() else minari_demos(source, space)
    arrays = checked_demos({name: arrays[name] for name in DEMO_ARRAYS if name in arrays}, space, run.action_space)
    if "rewards" in arrays:
        ends = np.count_nonzero((arrays["terminated"] + arrays.get("truncated", False))[:-1]) + 1
        print(f"The data has {len(arrays['rewards']):,} steps. Marked episodes: {ends:,}, with a mean return of "
              f"{arrays['rewards'].sum(dtype=float) / ends:.2f}.")
    arrays = completed_demos(arrays)
    obs, next_obs = (torch.from_numpy(flatten_observations(space, [
        spaces.unflatten(space, row) if space.shape is None else row.astype(space.dtype) for row in arrays[name]]))
        for name in ("observations", "next_observations"))
    columns = {"obs": obs, "action": unit_actions(run.action_space, arrays["actions"]), "next_obs": next_obs,
               "terminated": torch.tensor(arrays["terminated"] != 0).float()}
    columns |= {"reward": torch.tensor(arrays["rewards"].astype(np.float32))} if "rewards" in arrays else {}
    return {name: column.to(run.device) for name, column in columns.items()}


def read_demos(run: "Run") -> Demos:
    return Demos(**read_columns(run))
