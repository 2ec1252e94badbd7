"""Reads what --demos names: an .npz file, an HDF5 file of D4RL's or d3rlpy's, or a local Minari data set."""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from .errors import UsageError, require

Arrays = dict[str, np.ndarray]

# Each array has a row for each step. D4RL says `terminals` and `timeouts`, and Minari `terminations` and `truncations`.
SPELLINGS = {
    "observations": ("observations",),
    "actions": ("actions",),
    "rewards": ("rewards",),
    "next_observations": ("next_observations",),
    "terminated": ("terminated", "terminals", "terminations"),
    "truncated": ("truncated", "timeouts", "truncations", "episode_terminals"),  # d3rlpy 1's marks every end
}


def read(source: str, observation_space: Any, action_space: Any, needed: Collection[str]) -> dict[str, Any]:
    """The `needed` ones of SPELLINGS, with observations and actions in the form that the environment has them.

    What is not needed is not checked. Where the source has no next observations, the steps that lack one are left out.
    """
    names = {*needed, "terminated", "truncated"} if "next_observations" in needed else set(needed)
    file = Path(source)
    if not file.is_file():
        require(file.suffix.lower() not in (".npz", ".h5", ".hdf5"), f"There is no file --demos {source}.")
        arrays = read_minari(source, observation_space)
    elif is_hdf5(file):
        arrays = read_hdf5(file, observation_space, names)
    else:
        require(zipfile.is_zipfile(file), f"--demos {file} is damaged, or is not an .npz or an HDF5 file.")
        with np.load(file, allow_pickle=False) as archive:
            arrays = named_arrays(archive, file, names)
    arrays = checked({name: arrays[name] for name in arrays if name in names}, observation_space, action_space)
    if "rewards" in arrays:
        print(summary(arrays))
    if "next_observations" in needed and "next_observations" not in arrays:
        arrays = with_next_observations(arrays)
    return {name: unflattened(observation_space, arrays[name]) if "observations" in name else arrays[name]
            for name in needed}


def named_arrays(archive: Mapping[str, Any], file: Path, names: Collection[str]) -> Arrays:
    """From an .npz or an HDF5 file that keeps all the steps end to end."""
    arrays = {}
    for name in names:
        for key in [key for key in SPELLINGS[name] if key in archive][:1]:
            try:
                arrays[name] = np.asarray(archive[key])
            except Exception as error:  # zlib, pickle and h5py each have their own
                raise UsageError(f"The array `{key}` in {file} is damaged, or is not numbers: {error}") from error
    optional = "next_observations" if "truncated" in arrays else "truncated"  # either tells what follows a step
    needed = [name for name in SPELLINGS if name in names and name != optional]
    for name in needed:
        require(name in arrays, f"--demos {file} has no array `{name}`. It has {', '.join(archive) or 'none':.300}, "
                f"and needs {', '.join(needed)}.")
    return arrays


def is_hdf5(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(8) == b"\x89HDF\r\n\x1a\n" or file.suffix.lower() in (".h5", ".hdf5")


def read_hdf5(file: Path, space: Any, names: Collection[str]) -> Arrays:
    try:
        import h5py
    except ImportError as error:
        raise UsageError(f"--demos {file} is an HDF5 file. To read it: pip install h5py") from error
    try:
        with h5py.File(file, "r") as archive:
            if "num_episodes" in archive and "columns" in archive:
                count = int(archive["num_episodes"][()])
                return joined([d3rlpy_episode(archive, number, space) for number in range(count)])
            require("version" in archive or "discrete_action" not in archive or "terminated" not in names,
                    f"--demos {file} is from a d3rlpy before 1.0, which keeps a step's outcome in the next row. "
                    "Move rewards and terminals up by one row, and save them in an .npz file.")
            return named_arrays(archive, file, names)
    except UsageError:
        raise
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f"--demos {file} is damaged, or is not HDF5 as D4RL and d3rlpy write it: {error}") from error


def d3rlpy_episode(archive: Any, number: int, space: Any) -> Arrays:
    """d3rlpy 2 has arrays for each episode, and one for each part of a Tuple. What did not terminate was cut off."""
    if isinstance(space, spaces.Tuple) and f"observations_{number}" not in archive:
        parts = [archive[f"observations_{number}_{part}"][()] for part in range(len(space))]
        obs = np.array([spaces.flatten(space, row) for row in zip(*parts, strict=True)])
    else:
        obs = archive[f"observations_{number}"][()]
    is_last, terminated = np.arange(len(obs)) == len(obs) - 1, bool(archive[f"terminated_{number}"][()])
    return {"observations": obs, "actions": archive[f"actions_{number}"][()],
            "rewards": archive[f"rewards_{number}"][()], "terminated": is_last & terminated,
            "truncated": is_last & (not terminated)}


def read_minari(name: str, space: Any) -> Arrays:
    try:
        import minari
        data = minari.load_dataset(name, download=False)
        episodes, stored = list(data.iterate_episodes()), data.observation_space
    except (ImportError, FileNotFoundError) as error:
        hint = ' For those: pip install "minari[hdf5]"' if isinstance(error, ImportError) else ""
        raise UsageError(f"--demos {name} is neither a file nor a local Minari data set ({error}).{hint}") from error
    except Exception as error:
        raise UsageError(f"--demos {name} is not a file, and Minari cannot read it: {error!r}") from error
    steps, layout = [], space if space.shape is None else stored  # Minari sorts a Dict's keys; the environment may not
    for episode in episodes:
        obs = episode.observations
        if isinstance(stored, spaces.Dict | spaces.Tuple):
            try:
                rows = iterate(batch_space(stored, len(episode) + 1), obs)
                obs = np.array([spaces.flatten(layout, row) for row in rows])
            except (LookupError, TypeError, ValueError) as error:
                raise UsageError(f"The Minari data set {name} has observations {stored}, not {space}.") from error
        steps.append({"observations": obs[:-1], "actions": episode.actions, "rewards": episode.rewards,
                      "next_observations": obs[1:], "terminated": episode.terminations,
                      "truncated": episode.truncations})
    return joined(steps)


def joined(episodes: list[Arrays]) -> Arrays:
    require(episodes, "The demonstrations are empty: they have no episode.")
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}


def checked(arrays: Arrays, observation_space: Any, action_space: Any) -> Arrays:
    """Each array as [steps, *its space's shape]. Axes of size 1 are free. A Dict or a Tuple comes as flat rows."""
    steps = len(np.atleast_1d(arrays["observations"]))
    require(steps, "The demonstrations are empty: `observations` has no rows.")
    space_of = {"observations": observation_space, "actions": action_space, "rewards": spaces.Box(-np.inf, np.inf, ()),
                "next_observations": observation_space, "terminated": spaces.Discrete(2),
                "truncated": spaces.Discrete(2)}
    return {name: checked_array(name, arrays[name], space, steps) for name, space in space_of.items() if name in arrays}


def checked_array(name: str, array: np.ndarray, space: Any, steps: int) -> np.ndarray:
    shape = (steps, spaces.flatdim(space)) if space.shape is None else (steps, *space.shape)
    require(array.dtype.kind in "biuf", f"The demonstrations' `{name}` must be numbers, not {array.dtype}.")
    require(array.squeeze().shape == tuple(size for size in shape if size != 1),
            f"The demonstrations' `{name}` has shape {array.shape}, but {steps} steps of this task need {shape}.")
    array = array.reshape(shape)
    rules = {"is not finite": np.abs(array) <= np.finfo(np.float32).max}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        index, count = array - space.start, space.n if isinstance(space, spaces.Discrete) else space.nvec
        rules[f"is outside {space}"] = (index >= 0) & (index < count) & (index == index.round())
    elif name == "actions":
        slack = 1e-4 * (space.high - space.low)  # for rounding
        rules[f"is outside {space}"] = (array >= space.low - slack) & (array <= space.high + slack)
    for complaint, obeys in rules.items():
        require(obeys.all(), f"The demonstrations' `{name}` {complaint} in row {obeys.argmin() // obeys[0].size}.")
    require_pixel_scale(name, space, array)
    return array


def require_pixel_scale(name: str, space: Any, rows: np.ndarray) -> None:
    """As bytes, pixels from 0 to 1 would all be black."""
    if space.shape is None:
        parts = list(space.values() if isinstance(space, spaces.Dict) else space)
        ends = np.cumsum([spaces.flatdim(part) for part in parts])
        for part, columns in zip(parts, np.split(rows, ends[:-1], axis=1), strict=True):
            whole = (columns % 1 == 0).all()  # flattening makes floats of bytes
            require_pixel_scale(name, part, columns.astype(int) if whole else columns)
    elif isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.min() == 255:
        low, high = rows.min(), rows.max()
        require(low >= 0 and high < 256 and not (rows.dtype.kind == "f" and 0 < high <= 1),
                f"The demonstrations' `{name}` has pixels from {low:g} to {high:g}. Save them as the environment "
                "gives them, from 0 to 255.")


def summary(arrays: Arrays) -> str:
    """Shows at a glance whether the ends of episodes were read as the user meant them."""
    ends = np.logical_or(arrays["terminated"], arrays.get("truncated", False))
    episodes = np.count_nonzero(ends[:-1]) + 1
    return (f"The data has {len(ends):,} steps. Marked episodes: {episodes:,}, with a mean return of "
            f"{arrays['rewards'].sum(dtype=float) / episodes:.2f}.")


def with_next_observations(arrays: Arrays) -> Arrays:
    """Takes them from the next row. A step that a time limit or the file's end cuts off has none, and is left out.

    A terminal step stays, with its own observation as the next: nothing that follows it has any value.
    """
    obs, terminated = arrays["observations"], arrays["terminated"] != 0
    goes_on = ~terminated & (arrays["truncated"] == 0) & (np.arange(len(obs)) < len(obs) - 1)
    kept = np.flatnonzero(terminated | goes_on)
    require(len(kept), "The demonstrations need `next_observations`, as no step has another after it.")
    return {name: array[kept] for name, array in arrays.items()} | {"next_observations": obs[kept + goes_on[kept]]}


def unflattened(space: Any, rows: np.ndarray) -> Any:
    if space.shape is None:
        return [spaces.unflatten(space, row) for row in rows]
    return rows.astype(space.dtype, copy=False)
