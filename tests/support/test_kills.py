"""A kill at any moment loses no run."""

import contextlib
import shutil
import sys
from pathlib import Path

import pytest
from kit import checkpoint, only, read


@contextlib.contextmanager
def each_state_of(folder, script):
    """Gives a list of copies of the folder, one for each line of the script after which it had changed.

    A kill runs no clean-up and flushes no buffer, so each is what a kill at that line would leave.
    """
    copies, last = [], None

    def trace(frame, *_):
        nonlocal last
        if frame.f_code.co_filename != str(script.path):
            return None
        state = {(file.name, file.stat().st_ino, file.stat().st_size) for file in folder.glob("[!e]*")}  # not events
        if state != last and folder.exists():
            last = state
            copies.append(shutil.copytree(folder, Path(f"killed_{len(list(Path().glob('killed_*')))}")))
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield copies
    finally:
        sys.settrace(before)


@only("sac_continuous")
@pytest.mark.slow
@pytest.mark.learning
def test_whatever_a_kill_leaves_trains_on_from_its_last_checkpoint(script):
    flags, saved = {"total_timesteps": 32, "eval_episodes": 1}, []
    with each_state_of(Path("run"), script) as folders:
        script.tiny_run(**flags)
        script.resume(total_timesteps=48)
    for folder in folders:
        assert all(map(read, folder.glob("*.json"))) and all(map(script.load_agent, folder.glob("*.pt")))
        if (folder / "checkpoint.pt").exists():
            saved.append(checkpoint(folder)["steps"])
            assert not (folder / "result.json").exists() or read(folder / "result.json")["steps"] == saved[-1]
            assert script.resume(str(folder), total_timesteps=48)["steps"] == 48
        else:
            assert not saved and script.tiny_run(**flags, run_dir=str(folder))["steps"] == 32
    assert saved == sorted(saved) and set(saved) == {0, 32, 48} and len(folders) > 12
