"""Demonstrations, as D4RL, Minari and people's own loops save them."""

from pathlib import Path
from types import SimpleNamespace

import minari
import numpy as np
import pytest
import torch
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

OBS = np.arange(12, dtype=np.float32).reshape(6, 2)
CLEAN = {"observations": OBS, "actions": np.array([0, 1, 1, 0, 1, 0]), "next_observations": OBS + 2,
         "terminated": np.arange(6) == 1, "truncated": np.arange(6) == 3}
PIXELS = spaces.Box(0, 255, (2,), np.uint8)


def read(script, demos, space=None):
    if isinstance(demos, dict):
        np.savez("d.npz", **demos)
    return script.read_demos(SimpleNamespace(
        saved={}, args=SimpleNamespace(demos=demos if isinstance(demos, str) else "d.npz"), device="cpu",
        observation_space=space or spaces.Box(0, 99, (2,)), action_space=spaces.Discrete(2)))


def as_d4rl(*left_out):
    names = {"terminated": "terminals", "truncated": "timeouts"}
    return {names.get(name, name): array for name, array in CLEAN.items() if name not in left_out}


@pytest.mark.parametrize("demos", [
    as_d4rl(), as_d4rl("truncated"), {name: array[:, None] for name, array in CLEAN.items()}], ids=range(3))
def test_other_names_and_axes_of_size_one(copies, demos):
    assert all(map(torch.equal, read(copies("gail"), demos), read(copies("gail"), CLEAN)))


def test_the_next_row_stands_for_the_next_observation_within_an_episode(copies):
    demos = read(copies("airl"), as_d4rl("next_observations"))
    assert demos.obs[:, 0].tolist() == [0, 2, 4, 8] and demos.next_obs[:, 0].tolist() == [2, 2, 6, 10]
    assert demos.terminated.tolist() == [0, 1, 0, 0] and demos.action.tolist() == [0, 1, 1, 1]


def test_only_cloning_does_with_observations_and_actions(copies):
    demos = as_d4rl("next_observations", "terminated", "truncated")
    assert all(map(torch.equal, read(copies("bc"), demos)[:2], read(copies("bc"), CLEAN)[:2]))
    with pytest.raises(ValueError, match="no array `next_observations`"):
        read(copies("gail"), demos)


@pytest.mark.parametrize("space", [PIXELS, spaces.Dict(image=PIXELS)])
def test_scaled_pixels_are_refused(copies, space):
    assert np.allclose(read(copies("bc"), CLEAN, space).obs, OBS / 255)
    for scaled in (OBS / 255, OBS - 5):
        with pytest.raises(ValueError, match=r"`observations` has pixels from .* from 0 to 255"):
            read(copies("bc"), CLEAN | {"observations": scaled}, space)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_follows_the_environments_order_of_keys_and_its_errors_are_passed_on(copies, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    part = spaces.Box(0, 99, (1,))
    space = spaces.Dict([("position", part), ("goal", part)])
    episode = EpisodeBuffer(observations={"position": OBS[:, :1], "goal": OBS[:, 1:]}, actions=CLEAN["actions"][:5],
                            rewards=[0.0] * 5, terminations=[False] * 5, truncations=[False] * 5)
    minari.create_dataset_from_buffers("toy/goal-v0", [episode], observation_space=space,
                                       action_space=spaces.Discrete(2))
    assert read(copies("bc"), "toy/goal-v0", space).obs.tolist() == OBS[:5].tolist()
    with pytest.raises(ValueError, match="has observations Dict"):
        read(copies("bc"), "toy/goal-v0", spaces.Dict(position=part, speed=part))
    file = Path("minari/toy/goal-v0/data/metadata.json")
    file.write_text(file.read_text().replace(minari.__version__, "0.0.1"))
    with pytest.raises(ValueError, match=r"Minari cannot read it.*0\.0\.1"):
        read(copies("bc"), "toy/goal-v0", space)
