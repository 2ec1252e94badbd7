"""The contract: what happens when things go wrong."""

import os
import resource
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from exemptions import A3C, OWN_PROBLEM, PIXELS, SUPERVISED, TEAMS
from groups import ASYNC_ENVS, MINIBATCHED, REPLAYING
from kit import ENVS, among, checkpoint, exempt, only, read, wait_for_steps, wait_until, weights

ENDLESS = {"total_timesteps": 10**8, "checkpoint_every": 0.05}


def assert_refused(script, words, *args, **flags):
    code, _, err = script.cli(*script.words(*args, **flags))
    assert code == 2 and words in err and len(err.splitlines()) <= 2, (flags, err)
    with pytest.raises(ValueError) as raised:
        script.tiny_run(*args, **flags)
    assert str(raised.value) in err
    assert not Path("run").exists()


def test_bad_values(script):
    for name, value in [("gamma", 1.5), ("gamma", float("nan")), ("learning_rate", -1.0), ("num_envs", 0), ("seed", -1),
                        ("hidden_sizes", [8, 0]), ("eval_episodes", 0), ("device", "cuda:99"), ("device", "abacus"),
                        ("total_timesteps", 3), ("env_id", "Nowhere-v0"), ("env_id", "missing.py:Env"),
                        ("env_id", "no_module:Env-v0"), ("env_id", f"{ENVS}:Missing"), ("video", "a.gif")]:
        if name in script.defaults:
            assert_refused(script, "--" + name.replace("_", "-"), **{name: value})
    if "env_kwargs" in script.defaults:
        assert_refused(script, "colour", env_kwargs=script.flags().get("env_kwargs", {}) | {"colour": 1})


def test_python_values_that_a_checkpoint_cannot_hold(script):
    for value in (abs, {1: 2}, {3}):
        with pytest.raises(ValueError, match="must be JSON values"):
            script.tiny_run(**{"env_kwargs": {"fault": value}} if "env_kwargs" in script.defaults else {"seed": value})


def test_flags_that_do_not_parse(script):
    for words in (["--gama", "1"], ["--env-kwargs", "{a: 1}"], ["--env-kwargs", "[1]"], ["--total-timesteps", "1.5"]):
        code, out, err = script.cli(*words)
        assert code == 2 and words[0] in out + err
    assert not list(Path().iterdir())


@exempt(OWN_PROBLEM)
def test_unusable_spaces(script):
    assert_refused(script, "Text", options={"observations": "text"})
    if script.name in PIXELS:
        assert_refused(script, "needs images", options={"observations": "box"})
    assert_refused(script, "MultiBinary", options={"actions": "binary"})
    for kind in {"discrete", "box"} - set(script.kinds):
        assert_refused(script, "ppo_discrete.py" if kind == "discrete" else "_continuous.py", options={"actions": kind})
    if "box" in script.kinds:
        assert_refused(script, "finite bounds", options={"actions": "unbounded"})


@exempt(OWN_PROBLEM, TEAMS)
def test_missing_extras(script, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    assert_refused(script, "pip install", env_id="LunarLander-v3")
    script.tiny_run()
    monkeypatch.setitem(sys.modules, "imageio.v3", None)
    code, _, err = script.cli("--play", "run", "--video", "a.gif")
    assert code == 2 and "pip install" in err


@among(REPLAYING)
def test_a_buffer_larger_than_memory(script):
    assert_refused(script, "--buffer-size", buffer_size=10**13)


@among(MINIBATCHED)
def test_degenerate_minibatches(script):
    assert_refused(script, "--num-minibatches", num_minibatches=17)
    script.tiny_run(num_envs=1, num_steps=1, num_minibatches=1, total_timesteps=4)
    assert weights().isfinite().all()


def test_damaged_and_foreign_checkpoints(script):
    script.tiny_run()
    file, good = Path("run/checkpoint.pt"), checkpoint()
    whole = file.read_bytes()
    weight = whole.index(max((x for x in good["agent"].values() if x.ndim < 4), key=torch.numel).numpy().tobytes())
    flipped = whole[:weight] + bytes([whole[weight] ^ 1]) + whole[weight + 1:]
    for content, words in [(whole[:-100], "damaged"), (flipped, "damaged"), (b"", "damaged"), ([1], "not a PlainRL"),
                           (good | {"extra": Path()}, "not a PlainRL"), (good | {"script": "other"}, "other.py"),
                           (good | {"format": 2}, "format 2")]:
        file.write_bytes(content) if isinstance(content, bytes) else torch.save(content, file)
        for flag in ("--resume", "--play"):
            code, _, err = script.cli(flag, "run")
            assert code == 2 and words in err
        with pytest.raises(ValueError, match=words):
            script.load_agent("run")
    assert script.cli("--play", "nowhere").code == script.cli("--resume", "run/best.pt").code == 2


@exempt(OWN_PROBLEM)
def test_a_name_from_a_checkpoint_is_called_only_if_it_is_an_environment_class(script):
    script.tiny_run()
    saved = checkpoint()
    for env_id in (f"{ENVS}:not_an_environment", "envs:not_an_environment", "main"):
        torch.save(saved | {"args": saved["args"] | {"env_id": env_id}}, "run/checkpoint.pt")
        assert script.cli("--play", "run").code == 2
    assert not Path("called").exists()


@pytest.mark.parametrize("fault", ["reward", "observation"])
@exempt(OWN_PROBLEM, SUPERVISED)
def test_a_value_that_is_not_finite(script, fault):
    if script.name in PIXELS and fault == "observation":
        pytest.skip("bytes are always finite")
    code, _, err = script.cli(*script.words(options={"fault": fault, "fault_at": 19}, checkpoint_every=0))
    assert code == 1 and f"{fault} is not finite at step 38" in err, err
    assert read("run/result.json")["status"] == "failed"
    assert checkpoint()["steps"] in ((0, 16, 32) if script.name in A3C else (32,)) and weights().isfinite().all()


def test_a_loss_that_is_not_finite(script):
    leaps = {"acktr": {"max_kl": 1e60}, "vpg": {"critic_learning_rate": 1e30},
             "bc": {"options": {"actions": "box"}}}.get(script.name, {})
    code, _, err = script.cli(*script.words(learning_rate=1e30, checkpoint_every=0, **leaps))
    assert code == 1 and f"{'action' if script.name == 'a3c_continuous' else 'loss'} is not finite at step" in err
    assert weights().isfinite().all()


@only("vpg", "ddpg")
def test_an_episode_that_never_ends(script):
    with pytest.warns(UserWarning, match="cap of 10000 steps"):
        assert len(script.tiny_run(options={"length": -1}, eval_episodes=1)["eval_returns"]) == 1


def test_a_full_disk(script):
    script.tiny_run()
    before, limits = Path("run/checkpoint.pt").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        code, _, err = script.cli("--resume", "run", "--total-timesteps", "128")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code == 1 and "Cannot write run/checkpoint.pt" in err
    assert Path("run/checkpoint.pt").read_bytes() == before and not list(Path("run").glob("*.partial"))
    assert script.cli("--resume", "run", "--total-timesteps", "128").code == 0


def assert_resumes(script):
    steps = checkpoint()["steps"]
    result = script.train(script.Args(resume="run", total_timesteps=steps + 32))
    assert (result["status"], result["steps"]) == ("finished", steps + 32)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_prints_the_resume_command(script, number):
    with script.process(*script.words(**ENDLESS)) as process:
        wait_for_steps()
        os.kill(process.pid, number)
        process.join(30)
        assert process.exitcode == 128 + number
    log, result = Path("log.txt").read_text(), read("run/result.json")
    assert shlex.join([str(script.path), "--resume", "run"]) in log and "Traceback" not in log
    assert (result["status"], result["steps"]) == ("interrupted", checkpoint()["steps"])
    assert result["steps"] % 8 == 0  # a whole number of rollouts or bursts, so no update was dropped
    assert_resumes(script)


def test_a_live_run_is_locked_and_a_killed_one_resumes(script):
    with script.process(*script.words(**ENDLESS | {"checkpoint_every": 0})):
        wait_for_steps()
        code, _, err = script.cli("--resume", "run")
        assert code == 2 and "Another process" in err
    assert_resumes(script)


@exempt(OWN_PROBLEM, A3C)
def test_a_second_ctrl_c_quits_at_once(script):
    steps = Path("steps.txt")
    with script.process(*script.words(options={"fault": "hang", "fault_at": 1, "log": str(steps)})) as process:
        wait_until(steps.exists)
        os.kill(process.pid, signal.SIGINT)
        process.join(0.3)
        assert process.is_alive()
        os.kill(process.pid, signal.SIGINT)
        process.join(10)
        assert process.exitcode == 130


@among(ASYNC_ENVS)
@pytest.mark.parametrize("victim", ["worker", "parent", "group"])
def test_a_dead_process_leaves_no_orphan(script, victim):
    def alive(worker):
        return worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE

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
    wait_until(lambda: not any(map(alive, workers)), seconds=10)
    assert len(workers) >= 2 and "Traceback" not in err
    assert process.returncode == {"worker": 1, "parent": -9, "group": 130}[victim]
    assert ("worker process" in err) == (victim == "worker")
    assert_resumes(script)


@pytest.mark.slow
@exempt({"a3c_mario"})  # an isolated Python does not see the stand-in game
def test_the_copy_runs_alone_and_gives_the_same_weights_in_a_new_process(script):
    done = subprocess.run([sys.executable, "-I", script.path, *script.words(run_dir="there")], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"") and b"\r" not in done.stdout
    script.tiny_run(run_dir="here")
    assert torch.equal(weights("here"), weights("there"))
