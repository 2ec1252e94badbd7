"""What a release stored opens in every later version. Never regenerate the fixtures.

format_1/ has a checkpoint of each script. runs_31b8088/ has a whole run folder for each kind of state, and in its
answers.json what that release's own code gave for some inputs.
"""

import functools
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from groups import SHORTEST
from kit import ROOT, checkpoint, only, quickly, read

from benchmarks.report.runs import read_scalars

pytestmark = pytest.mark.usefixtures("undrawn")
RUNS = ROOT / "tests/fixtures/runs_31b8088"
each_kind = only(*sorted(folder.name for folder in RUNS.iterdir()))


def mean_return(script, path):
    (line,) = [line for line in script.cli("--play", path).out.splitlines() if line.startswith(("Mean", "Valid"))]
    return float(line.split()[2].rstrip("."))


@quickly(SHORTEST, [file.stem for file in ROOT.glob("tests/fixtures/format_1/*.pt")])
@pytest.mark.learning
def test_a_checkpoint_plays_as_it_did_and_resumes(script):
    path = ROOT / f"tests/fixtures/format_1/{script.name}.pt"
    Path("run").mkdir()
    shutil.copy(path, "run/checkpoint.pt")
    assert mean_return(script, "run") == pytest.approx(np.mean(checkpoint(path)["eval_returns"]), abs=0.05)
    assert script.resume(total_timesteps=96, **script.own_flags(eval_episodes=0))["steps"] == 96


@each_kind
@pytest.mark.parametrize("file", ["checkpoint.pt", "best.pt"])
def test_an_agent_gives_the_actions_and_values_that_it_gave(script, file):
    answers, agent = read(RUNS / script.name / "answers.json"), script.load_agent(RUNS / script.name / file)
    inputs = [functools.reduce(lambda position, move: position.after(move), moves, script.TicTacToe())
              for moves in answers["inputs"]] if script.name == "alphazero" else answers["inputs"]
    for i, obs in enumerate(inputs):
        for value in answers[file]["values"][i:i + 1]:  # before `act`, for an agent with a memory
            assert agent.value(obs) == pytest.approx(value, rel=1e-4, abs=1e-5)
        expected = answers[file]["actions"][i]
        assert agent.act(obs) == (expected if isinstance(expected, str) else pytest.approx(expected, abs=1e-5))


@each_kind
def test_a_run_folder_plays_and_resumes_with_all_its_parts(script):
    shutil.copytree(RUNS / script.name, "run")
    old, curve = checkpoint(), read_scalars(Path("run"))["eval/return"][0].tolist()
    assert mean_return(script, "run") == pytest.approx(np.mean(old["eval_returns"]), abs=0.05)
    script.resume()  # it takes no step, and saves what it has restored
    new = checkpoint()
    assert (old["format"], new["format"], new["steps"]) == (1, 2, 64)
    for name in old.keys() & new.keys() - {"args", "spaces", "train_seconds", "data"}:
        assert numbers(new[name]) == pytest.approx(numbers(old[name]), abs=1e-5), name
    assert script.resume(total_timesteps=96)["steps"] == 96
    assert read_scalars(Path("run"))["eval/return"][0].tolist() == [*curve, 96]


def numbers(part):
    """The sum of each tensor in it."""
    if isinstance(part, dict):  # without what a normaliser has gained, and its blank variance
        part = [x for key, x in part.items() if not str(key).endswith(".tail") and not (
            str(key).endswith(".var") and not part[key.replace(".var", ".count")])]
    if isinstance(part, list | tuple):
        return sorted(x for item in part for x in numbers(item))
    return [part.double().sum().item()] if torch.is_tensor(part) else []
