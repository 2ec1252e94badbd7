"""What surrounds the learning: the folder, the clock, stopping, and the caller's process."""

import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from kit import (
    checkpoint,
    only,
    read,
    weights,
)

pytestmark = pytest.mark.usefixtures("undrawn")


@only("ppo_discrete")
def test_default_folders_are_new_and_a_run_is_never_overwritten(script):
    for _ in range(2):
        assert script.cli(*script.words(run_dir=None)).code == 0
    first, _ = Path("runs").iterdir()
    before = {path: path.read_bytes() for path in first.iterdir()}
    code, _, err = script.cli(*script.words(run_dir=first))
    assert code == 2 and "--resume" in err
    assert {path: path.read_bytes() for path in first.iterdir()} == before


@only("ppo_discrete", "a3c_continuous", "ppo_distributed")
def test_evaluation_is_left_out_of_the_training_time(script):
    began = time.monotonic()
    result = script.tiny_run(options={"pause": 0.002}, eval_episodes=40)
    assert 64 * 0.002 < result["train_seconds"] < time.monotonic() - began - 40 * 5 * 0.002


@only("ppo_discrete", "a3c_continuous", "ppo_distributed")
def test_stop_return(script):
    result = script.tiny_run(eval_every=32, stop_return=-100.0, total_timesteps=10**6)
    assert (result["status"], result["steps"]) == ("solved", checkpoint()["steps"])
    assert result["steps"] == 32
    assert script.tiny_run(eval_every=32, stop_return=100.0, run_dir="unsolved")["status"] == "finished"


@only("ppo_discrete", "a3c_continuous", "ppo_distributed")
def test_training_leaves_the_process_as_it_found_it(script):
    args = script.Args(**script.flags(num_threads=2, total_timesteps=32))
    before, handler = args.model_dump(), signal.getsignal(signal.SIGINT)
    script.train(args)
    assert (args.model_dump(), signal.getsignal(signal.SIGINT), torch.get_num_threads()) == (before, handler, 1)


@only("ppo_discrete", "a3c_continuous", "ppo_distributed")
def test_trains_outside_the_main_thread(script):
    thread = threading.Thread(target=script.tiny_run)
    thread.start()
    thread.join()
    assert read("run/result.json")["status"] == "finished"


@pytest.mark.slow
@only("ppo_discrete")
def test_an_isolated_python_runs_the_copy_quietly(script):
    done = subprocess.run([sys.executable, "-I", script.path, *script.words(run_dir="there")], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"") and b"\r" not in done.stdout
    script.tiny_run(run_dir="here")
    assert torch.equal(weights("here"), weights("there"))
