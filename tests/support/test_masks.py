"""Action masks and MultiDiscrete actions."""

from pathlib import Path

import numpy as np
import pytest
from kit import assert_acts_in, only

from benchmarks.report.runs import read_scalars


@only("ppo_discrete")
def test_multi_discrete_actions(script):
    assert_acts_in(script, actions="multi")


@only("ppo_discrete")
@pytest.mark.parametrize(("form", "async_envs"), [("tuple", False), ("flat", False), ("flat", True)])
def test_masks_hold_in_training_evaluation_and_playback(script, form, async_envs):
    script.tiny_run("MaskedParts", {"form": form}, async_envs=async_envs)
    assert script.reopen("--play", "run").code == 0
    agent = script.load_agent("run")
    assert list(agent.act(np.zeros(3), greedy=False, action_mask=[0, 1, 0, 0, 1, 0])) == [6, 1]
    assert read_scalars(Path("run"))["losses/entropy"][1][0] == 0


@only("ppo_discrete")
@pytest.mark.parametrize(("form", "words"), [("short", "with shape (6,)"), ("empty", "allows no action")])
def test_unusable_masks_are_named(script, form, words):
    code, _, err = script.cli(*script.words("MaskedParts", {"form": form}))
    assert code == 2 and words in err
