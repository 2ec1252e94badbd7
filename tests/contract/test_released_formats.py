"""Checkpoints that a release wrote open in every later version. Never regenerate those in format_1/.

Each is a tiny run on its script's default task, with a time limit of 20 steps where it takes one.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from kit import ROOT, checkpoint


@pytest.mark.usefixtures("undrawn")
def test_it_plays_as_it_did_and_resumes(script):
    path = ROOT / f"tests/fixtures/format_1/{script.name}.pt"
    Path("run").mkdir()
    shutil.copy(path, "run/checkpoint.pt")
    played = float(script.cli("--play", "run").out.split()[2].rstrip("."))
    assert played == pytest.approx(np.mean(checkpoint(path)["eval_returns"]), abs=0.05)
    assert script.train(script.Args(resume="run", total_timesteps=96))["steps"] == 96
