"""Signals, and processes that are killed."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from kit import ENDLESS, assert_all_end, assert_resumes, checkpoint, only, read, wait_for_steps, wait_until

pytestmark = pytest.mark.usefixtures("undrawn")

# Each takes its steps, and so meets a signal, in its own way.
OWN_STEPPING = {"bc", "dpo", "maddpg", "ppo_distributed", "ppo_snake"}


@pytest.mark.parametrize(("script", "number"), [
    ("ppo_discrete", signal.SIGINT), ("ppo_discrete", signal.SIGUSR1),  # as Slurm warns
    *[pytest.param(name, signal.SIGTERM, marks=[pytest.mark.slow] * (name != "bc")) for name in sorted(OWN_STEPPING)],
    pytest.param("a3c_continuous", signal.SIGTERM, marks=pytest.mark.slow)], indirect=["script"])
def test_a_signal_saves_and_prints_the_resume_command(script, number):
    with script.process(*script.words(**ENDLESS)) as process:
        wait_for_steps()
        os.kill(process.pid, number)
        process.join(30)
        assert process.exitcode == (130 if number == signal.SIGINT else 143)
    log, result = Path("log.txt").read_text(), read("run/result.json")
    assert f'{script.path} --resume "run"' in log and "Traceback" not in log
    assert (result["status"], result["steps"]) == ("interrupted", checkpoint()["steps"])
    assert result["steps"] % 8 == 0  # a whole number of rollouts or bursts, so no update was dropped
    assert_resumes(script)


@only("ppo_discrete")
def test_a_live_run_is_locked_and_a_killed_one_resumes(script):
    with script.process(*script.words(**ENDLESS | {"checkpoint_every": 0})):
        wait_for_steps()
        code, _, err = script.reopen("--resume", "run")
        assert code == 2 and "another process" in err
    assert_resumes(script)


@only("ppo_discrete")
def test_a_second_ctrl_c_quits_at_once(script):
    steps = Path("steps.txt")
    with script.process(*script.words(options={"fault": "hang", "fault_at": 1, "log": str(steps)})) as process:
        wait_until(steps.exists)
        os.kill(process.pid, signal.SIGINT)
        process.join(0.3)
        assert process.is_alive()
        os.kill(process.pid, signal.SIGINT)
        process.join(10)
        assert process.exitcode == -signal.SIGINT


@pytest.mark.parametrize("victim", ["worker", "parent", "group"])
@pytest.mark.slow
@only("ppo_discrete")
@pytest.mark.usefixtures("extras_in_subprocesses")
def test_a_dead_process_leaves_no_orphan(script, victim):
    command = [sys.executable, script.path, *script.words(**ENDLESS, async_envs=True)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            wait_for_steps()
            workers = psutil.Process(process.pid).children()
            {"worker": workers[0].kill, "parent": process.kill,
             "group": lambda: os.killpg(process.pid, signal.SIGINT)}[victim]()
            _, err = process.communicate(timeout=30)
        finally:
            process.kill()
    assert_all_end(workers)
    assert len(workers) >= 2 and "Traceback" not in err
    assert process.returncode == {"worker": 1, "parent": -9, "group": 130}[victim]
    assert ("worker process" in err) == (victim == "worker")
    assert_resumes(script)
