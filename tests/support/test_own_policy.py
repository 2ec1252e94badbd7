"""Weights never run unnoticed in other networks than those that they were trained in."""

from pathlib import Path

import pytest
from kit import edited_copy, only, plainrl, read, trusting

from benchmarks.scripts import load_script

EDITS = {"ppo_discrete": ("nn.Tanh()", "nn.ReLU()"), "sac_continuous": ("nn.ReLU()", "nn.Tanh()"),
         "dqn": ("nn.ReLU()", "nn.ELU()"), "bc": ("nn.Tanh()", "nn.ReLU()"),
         "alphazero": ("nn.ReLU(inplace=True)", "nn.ELU()"), "mappo": ("nn.Tanh()", "nn.ReLU()"),
         "ppo_snake": ("nn.ReLU(", "nn.ELU(")}


def train_copy(script, old, new):
    copy = load_script(edited_copy(script.name, old, new))
    copy.train(copy.Args(**script.flags()))
    return copy


@only(*EDITS)
def test_the_original_refuses_an_edited_copys_run(script):
    copy = train_copy(script, *EDITS[script.name])
    before = Path("run/checkpoint.pt").read_bytes()
    for flag in ("--play", "--resume"):
        code, _, err = script.reopen(flag, "run")
        assert code == 2 and "other networks" in err
    assert copy.load_agent("run") and Path("run/checkpoint.pt").read_bytes() == before


@only("ppo_discrete")
def test_an_edit_that_leaves_the_policy_alone_is_no_obstacle(script):
    train_copy(script, "eps=1e-5", "eps=1e-4")
    assert script.reopen("--play", "run").code == 0 and read("run/result.json")["status"] == "finished"


@only("ppo_discrete")
@pytest.mark.parametrize("named", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_export_needs_the_copy(script, named):
    train_copy(script, *EDITS[script.name])
    code, _, err = plainrl("export", "run", "--out", "a.onnx", "--env-id", trusting()["env_id"],
                           *["--script", "ppo_discrete.py"] * named)
    assert (code, Path("a.onnx").exists(), "--script" in err) == ((0, True, False) if named else (2, False, True))
