"""Checkpoints that are damaged, or cannot be written, or do not fit."""

import resource
from pathlib import Path

import pytest
import torch
from kit import checkpoint, edited_copy, only, weights

from benchmarks.scripts import load_script


@only("ppo_discrete")
def test_damaged_and_foreign_checkpoints(script):
    script.finished_run()
    file, good = Path("run/checkpoint.pt"), checkpoint()
    whole = file.read_bytes()
    weight = whole.index(max((x for x in good["agent"].values() if x.ndim < 4), key=torch.numel).numpy().tobytes())
    flipped = whole[:weight] + bytes([whole[weight] ^ 1]) + whole[weight + 1:]
    for content, words in [(whole[:-100], "damaged"), (flipped, "damaged"), (b"", "damaged"), ([1], "no checkpoint"),
                           (good | {"extra": Path()}, "no checkpoint"), (good | {"script": "other"}, "other.py"),
                           (good | {"format": 3}, "format 3")]:
        file.write_bytes(content) if isinstance(content, bytes) else torch.save(content, file)
        for flag in ("--resume", "--play"):
            code, _, err = script.reopen(flag, "run")
            assert code == 2 and words in err
        with pytest.raises(ValueError, match=words):
            script.load_agent("run")
    assert script.reopen("--play", "nowhere").code == script.reopen("--resume", "run/best.pt").code == 2


@only("ppo_discrete", "a3c_continuous", "ppo_distributed")
def test_a_full_disk(script):
    script.finished_run()
    before, limits = Path("run/checkpoint.pt").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        code, _, err = script.reopen("--resume", "run", "--total-timesteps", "128")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code == 1 and "Cannot write run/checkpoint.pt" in err
    assert Path("run/checkpoint.pt").read_bytes() == before and not list(Path("run").glob("*.partial"))
    assert script.reopen("--resume", "run", "--total-timesteps", "128").code == 0


@only("ppo_discrete")
def test_an_edited_network_is_named_when_it_does_not_fit(script):
    script.finished_run()
    edited = load_script(edited_copy(script.name, "*hidden_sizes, outputs]", "*hidden_sizes, 3, outputs]"))
    with pytest.raises(RuntimeError, match="Missing key"):
        edited.load_agent("run")


@only("ppo_discrete", "a3c_continuous", "gail")
def test_saving_at_every_turn_changes_no_weight(script):
    script.finished_run()
    script.tiny_run(options={"noisy": True}, seed=7, checkpoint_every=0, run_dir="saved")
    assert torch.equal(weights(), weights("saved"))
