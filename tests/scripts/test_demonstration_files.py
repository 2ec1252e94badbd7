"""Demonstrations, as D4RL, d3rlpy, Minari and people's own loops save them."""

import sys
from pathlib import Path

import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from algos.plainrl_extras import demonstrations

OBS = np.arange(12, dtype=np.float32).reshape(6, 2)
# Three episodes of two steps: one terminates, one meets a time limit, and the file ends in the third.
CLEAN = {"observations": OBS, "actions": np.array([0, 1, 1, 0, 1, 0]), "rewards": 2.0 ** np.arange(6),
         "next_observations": OBS + 2, "terminated": np.arange(6) == 1, "truncated": np.arange(6) == 3}
STEPS = ("observations", "actions", "rewards", "next_observations", "terminated")
PAIRS = ("observations", "actions")
PIXELS = spaces.Box(0, 255, (2,), np.uint8)


def read(source, needed=STEPS, space=None, actions=None):
    if isinstance(source, dict):
        np.savez("d.npz", **{name: array for name, array in source.items() if array is not None})
    return demonstrations.read("d.npz" if isinstance(source, dict) else source, space or spaces.Box(0, 99, (2,)),
                               actions or spaces.Discrete(2), needed)


def as_hdf5(arrays, name="d.hdf5"):
    with h5py.File(name, "w") as file:
        file.update(arrays)
    return name


def as_d4rl(*left_out):
    names = {"terminated": "terminals", "truncated": "timeouts"}
    return {names.get(name, name): array for name, array in CLEAN.items() if name not in left_out}


def as_d3rlpy_1():
    return as_d4rl("next_observations", "truncated") | {
        "episode_terminals": np.float32([0, 1, 0, 1, 0, 1]), "discrete_action": True, "version": "1.0"}


def as_d3rlpy_2():
    arrays = {"columns": ["observations", "actions", "rewards", "terminated"], "num_episodes": 3, "version": "2.1"}
    for i, rows in enumerate(np.arange(6).reshape(3, 2)):
        arrays |= {f"observations_{i}": OBS[rows], f"actions_{i}": CLEAN["actions"][rows, None],
                   f"rewards_{i}": CLEAN["rewards"][rows, None], f"terminated_{i}": i == 0}
    return arrays


@pytest.mark.parametrize("save", [dict, as_hdf5])
@pytest.mark.parametrize("arrays", [CLEAN, as_d4rl(), as_d4rl("truncated"),
                                    {name: array[:, None] for name, array in CLEAN.items()}], ids=range(4))
def test_other_names_and_axes_of_size_one(arrays, save):
    np.testing.assert_equal(read(save(arrays)), {name: CLEAN[name] for name in STEPS})


@pytest.mark.parametrize(("save", "arrays"), [
    (dict, as_d4rl("next_observations")), (as_hdf5, as_d3rlpy_1()), (as_hdf5, as_d3rlpy_2()),
    (as_hdf5, as_d4rl("next_observations") | {"infos/qpos": OBS, "metadata/algorithm": "SAC"})],
    ids=["npz", "d3rlpy 1", "d3rlpy 2", "D4RL"])
def test_the_next_row_is_the_next_observation_and_a_time_limit_is_no_termination(save, arrays, capsys):
    steps = read(save(arrays))
    assert steps["observations"][:, 0].tolist() == [0, 2, 4, 8] and steps["actions"].tolist() == [0, 1, 1, 1]
    assert steps["next_observations"][:, 0].tolist() == [2, 2, 6, 10] and steps["rewards"].tolist() == [1, 2, 4, 16]
    assert steps["terminated"].tolist() == [0, 1, 0, 0]
    assert "6 steps. Marked episodes: 3, with a mean return of 21.00" in capsys.readouterr().out
    np.testing.assert_equal(read(save(arrays), PAIRS), {name: CLEAN[name] for name in PAIRS})


def test_d3rlpy_keeps_the_parts_of_a_tuple_apart():
    arrays = as_d3rlpy_2()
    for i in range(3):
        arrays |= {f"observations_{i}_0": arrays.pop(f"observations_{i}"), f"observations_{i}_1": [i, i]}
    steps = read(as_hdf5(arrays), PAIRS, spaces.Tuple([spaces.Box(0, 99, (2,)), spaces.Discrete(3)]))
    np.testing.assert_equal(steps["observations"], [(OBS[row], row // 2) for row in range(6)])


def test_only_what_is_needed_is_read():
    arrays = {"observations": OBS, "actions": CLEAN["actions"], "rewards": [np.nan]}
    np.testing.assert_equal(read(arrays, PAIRS), {name: CLEAN[name] for name in PAIRS})


@pytest.mark.parametrize(("changes", "words"), [
    ({name: array[:0] for name, array in CLEAN.items()}, "`observations` has no rows"),
    ({"next_observations": np.where(OBS == 9, np.nan, OBS)}, "`next_observations` is not finite in row 4"),
    ({"rewards": [0, 0, 1e39, 0, 0, 0]}, "`rewards` is not finite in row 2"),
    ({"observations": OBS[:, :1]}, r"`observations` has shape \(6, 1\)"),
    ({"rewards": np.ones(5)}, r"`rewards` has shape \(5,\)"),
    ({"actions": CLEAN["actions"] + 1}, "`actions` is outside Discrete.2. in row 1"),
    ({"actions": CLEAN["actions"] / 2}, "`actions` is outside Discrete.2. in row 1"),
    ({"actions": None}, "no array `actions`"),
    ({"rewards": None}, "no array `rewards`"),
    ({"next_observations": None, "truncated": None}, "no array `next_observations`"),
    ({"next_observations": None, "terminated": np.zeros(6), "truncated": np.ones(6)}, "no step has another after it"),
    ({"terminated": np.array(["no"] * 6)}, "`terminated` must be numbers"),
    ({"terminated": np.array([{}] * 6)}, "`terminated` in d.npz is damaged, or is not numbers")])
def test_a_bad_array_is_refused_by_name(changes, words):
    with pytest.raises(ValueError, match=words):
        read(CLEAN | changes)


def test_continuous_actions_may_pass_their_bounds_by_rounding_only():
    assert read(CLEAN, actions=spaces.Box(0, 0.99999, (1,)))["actions"].shape == (6, 1)
    with pytest.raises(ValueError, match=r"`actions` is outside Box.* in row 1"):
        read(CLEAN, actions=spaces.Box(0, 0.99, (1,)))


def test_a_bad_file_is_refused_as_what_it_is(monkeypatch):
    Path("text.npz").write_text("hello")
    Path("half.hdf5").write_bytes(Path(as_hdf5(CLEAN, "unnamed")).read_bytes()[:999])
    shifted = {name: array for name, array in as_d3rlpy_1().items() if name != "version"}
    for source, words in [("text.npz", "not an .npz"), ("missing.npz", "no file"), ("missing.h5", "no file"),
                          ("half.hdf5", "damaged, or is not HDF5"), (as_hdf5(shifted, "0.h5"), "d3rlpy before 1.0"),
                          (as_hdf5({"data/obs": OBS}), "no array `observations`. It has data,")]:
        with pytest.raises(ValueError, match=words):
            read(source)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ValueError, match="pip install h5py"):
        read("unnamed")


@pytest.mark.parametrize("space", [PIXELS, spaces.Dict(image=PIXELS)])
def test_scaled_pixels_are_refused(space):
    assert all(obs in space for obs in read(CLEAN, PAIRS, space)["observations"])
    for scaled in (OBS / 255, OBS - 5):
        with pytest.raises(ValueError, match=r"`observations` has pixels from .* from 0 to 255"):
            read(CLEAN | {"observations": scaled}, PAIRS, space)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_follows_the_environments_order_of_keys_and_its_errors_are_passed_on(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    part = spaces.Box(0, 99, (1,))
    space = spaces.Dict([("position", part), ("goal", part)])
    episodes = [EpisodeBuffer(observations={"position": obs[:, :1], "goal": obs[:, 1:]}, actions=[0, 1],
                              rewards=[1.0, 2.0], terminations=[False, fell], truncations=[False, not fell])
                for obs, fell in [(OBS[:3], True), (OBS[3:], False)]]
    minari.create_dataset_from_buffers("toy/goal-v0", episodes, observation_space=space,
                                       action_space=spaces.Discrete(2))
    seen = [{"position": row[:1], "goal": row[1:]} for row in OBS]
    np.testing.assert_equal(read("toy/goal-v0", space=space), {
        "observations": seen[:2] + seen[3:5], "next_observations": seen[1:3] + seen[4:], "actions": [0, 1, 0, 1],
        "rewards": [1, 2, 1, 2], "terminated": [0, 1, 0, 0]})
    with pytest.raises(ValueError, match="has observations Dict"):
        read("toy/goal-v0", space=spaces.Dict(position=part, speed=part))
    with pytest.raises(ValueError, match="nor a local Minari"):
        read("toy/other-v0")
    file = Path("minari/toy/goal-v0/data/metadata.json")
    file.write_text(file.read_text().replace(minari.__version__, "0.0.1"))
    with pytest.raises(ValueError, match=r"Minari cannot read it.*0\.0\.1"):
        read("toy/goal-v0", space=space)
