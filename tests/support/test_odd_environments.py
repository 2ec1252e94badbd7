"""Environments as users bring them: the right result, or a refusal that names the cause."""

import signal
import sys
import traceback
from pathlib import Path

import gymnasium as gym
import numpy as np
import odd_envs
import psutil
import pytest
import torch
from gymnasium import spaces
from kit import only, read, wait_until, weights
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from benchmarks.report.runs import read_scalars

ODD = odd_envs.__file__


def on(script, name, **options):
    return {"env_id": f"{ODD}:{name}", "env_kwargs": {"box": "discrete" not in script.kinds} | options}


@only("ppo_continuous")
def test_other_bounds_are_never_resumed_played_or_warm_started(script):
    source = "from odd_envs import Cue\nclass Mine(Cue):\n    def __init__(self): super().__init__(True, {})"
    Path("mine.py").write_text(source.format(1.0))
    script.tiny_run(env_id="mine.py:Mine")
    before = Path("run/checkpoint.pt").read_bytes()
    Path("mine.py").write_text(source.format(100.0))
    for words in (["--resume", "run", "--env-id", "mine.py:Mine"], ["--play", "run", "--env-id", "mine.py:Mine"],
                  script.words(env_id="mine.py:Mine", init_from="run", run_dir="new")):
        code, _, err = script.cli(*words)
        assert code == 2 and "other spaces" in err
    assert Path("run/checkpoint.pt").read_bytes() == before and not Path("new").exists()


@only("ppo_discrete")
def test_nor_is_another_order_of_keys(script):
    script.tiny_run(**on(script, "Keyed", keys=["left arm", "right arm"]))
    assert script.reopen("--play", "run").code == 0
    assert "other spaces" in script.reopen("--play", "run", "--env-kwargs", '{"keys": ["right arm", "left arm"]}').err


@only("ppo_discrete")
def test_kwargs_for_playback_are_merged_with_the_saved_ones(script):
    script.tiny_run(**on(script, "Cue", max_episode_steps=3))
    once, tenfold = (float(script.reopen("--play", "run", "--eval-episodes", 20, *words).out.split()[2])
                     for words in ([], ["--env-kwargs", '{"pay": 10}']))
    assert 0 < once <= 3 and tenfold == pytest.approx(10 * once)


@only("ppo_discrete")
@pytest.mark.parametrize(("space", "obs", "words"), [
    (spaces.Box(-1, 1, (2, 3)), np.zeros((3, 2)), "another shape"),
    (spaces.Box(-1, 1, (2,)), (np.zeros(2), {}), "numeric"),
    (spaces.Box(-1, 1, (2,)), [0, np.inf], "not finite"), (spaces.Box(-1, 1, (2,)), [0, None], "numeric"),
    (spaces.Discrete(3), np.array([0, 1]), "shape"), (spaces.Discrete(3), -1, "out of range"),
    (spaces.Discrete(3, start=1), 4, "out of range"), (spaces.Discrete(3), 0.5, "out of range"),
    (spaces.MultiDiscrete([2, 3]), [2, 0], "out of range"), (spaces.MultiBinary(2), [0, 2], "out of range")])
def test_act_and_value_refuse_a_wrong_observation(script, space, obs, words):
    agent = script.Agent(script.Args(), space, spaces.Discrete(2))
    for method in (agent.act, agent.value):
        with pytest.raises((ValueError, FloatingPointError), match=words):
            method(obs)


@only("ppo_atari", "maddpg")
def test_so_do_the_agents_for_images_and_teams(script):
    script.tiny_run()
    with pytest.raises((ValueError, FloatingPointError), match="not finite"):
        script.solo("run").act(np.full((4, 4, 3) if script.name == "ppo_atari" else 3, np.nan))


@only("ppo_discrete", "sac_continuous")
def test_rewards_of_mixed_types_give_the_same_run(script):
    plain = script.tiny_run(**on(script, "Odd", way="plain"))
    for way in ("mixed", "tensors"):
        assert script.tiny_run(**on(script, "Odd", way=way), run_dir=way)["eval_returns"] == plain["eval_returns"]
        assert torch.equal(weights(way), weights())


@only("ppo_discrete", "a3c_continuous")
@pytest.mark.usefixtures("real_workers")
def test_an_environment_that_samples_its_spaces_repeats(script):
    results = [script.tiny_run(**on(script, "SamplesItself"), run_dir=name) for name in "ab"]
    assert torch.equal(weights("a"), weights("b")) and results[0]["eval_returns"] == results[1]["eval_returns"]


@only("ppo_discrete", "a3c_continuous")
@pytest.mark.parametrize(("way", "words"), [("text", "metric mine"), ("nothing", "metric mine"),
                                            ("undecided", "terminated or truncated must be")])
def test_what_is_no_number_is_named(script, way, words):
    code, _, err = script.cli(*script.words(**on(script, "Odd", way=way)))
    assert code == 2 and words in err


@only("ppo_discrete")
def test_metrics_of_numpy_types_are_logged_and_none_replaces_a_true_curve(script):
    for way in ("one", "flag"):
        assert np.ravel(script.tiny_run(**on(script, "Odd", way=way), run_dir=way)["metrics"]["mine"]).tolist() == [1]
        assert set(read_scalars(Path(way))["charts/mine"][1]) == {1}
    result = script.tiny_run(**on(script, "Odd", way="names"))
    scalars = read_scalars(Path("run"))
    assert scalars["eval/return"][1].tolist() == [np.mean(result["eval_returns"])]
    assert result["metrics"]["return"] == -77
    for tag in ("eval/train_seconds", "charts/episodic_return", "charts/episodic_length"):
        assert scalars[tag][1].min() >= 0


@only("ppo_continuous")
def test_episodes_that_end_together_are_one_point_at_their_mean(script):
    lengths = iter([4, 8, 4, 4, 4])
    script.train(script.Args(**script.flags(env_id="Mine", total_timesteps=32)),
                 env=lambda: odd_envs.Counter(next(lengths), box=True))
    (file,) = Path("run").glob("events*")
    points = [(event.step, value.tensor.float_val[0]) for event in EventFileLoader(str(file)).Load()
              for value in event.summary.value if value.tag == "charts/episodic_return"]
    assert points == [(8, 4), (16, 6), (24, 4), (32, 6)]


@only("ppo_discrete", "sac_continuous")
@pytest.mark.parametrize("space", [spaces.MultiBinary(3), spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1)]),
                                   spaces.Box(np.finfo(np.float32).min, np.finfo(np.float32).max)], ids=str)
def test_odd_actions_are_refused_until_they_are_wrapped(script, space):
    def odd():
        return gym.wrappers.TransformAction(odd_envs.Cue(), lambda action: 0, space)

    def wrapped():
        usable = spaces.Discrete(2) if "discrete" in script.kinds else spaces.Box(-1, 1)
        return gym.wrappers.TransformAction(odd(), lambda action: space.sample(), usable)

    args = script.Args(**script.flags(env_id="Mine"))
    with pytest.raises(ValueError, match="This script needs"):
        script.train(args, env=odd)
    assert script.train(args, env=wrapped)["status"] == "finished"


@only("ppo_discrete")
@pytest.mark.parametrize(("way", "error"), [("timeout", TimeoutError), ("assertion", AssertionError),
                                            ("licence", RuntimeError), ("keyword", TypeError)])
def test_a_fault_in_the_environment_keeps_its_traceback(script, way, error):
    with pytest.raises(error) as raised:
        script.cli(*script.words(**on(script, "Odd", way=way)))
    assert ODD in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(("script", "flags"), [("ppo_discrete", {}), ("ppo_discrete", {"async_envs": True}),
                                               ("a3c_continuous", {})], indirect=["script"])
def test_an_environment_that_exits_fails_the_run(script, real_workers, flags):
    with pytest.raises((RuntimeError, ChildProcessError), match=r"called exit|worker process"):
        script.tiny_run(**on(script, "Odd", way="exit"), **flags)
    assert read("run/result.json")["status"] == "failed"


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@only("ppo_discrete")
@pytest.mark.slow
@pytest.mark.usefixtures("extras_in_subprocesses")
@pytest.mark.parametrize(("victim", "number", "code"), [
    ("parent", signal.SIGKILL, -9), ("workers", signal.SIGKILL, 1)])
def test_hung_workers_do_not_outlive_their_parent_or_hang_it(script, victim, number, code):
    words = script.words(**on(script, "Odd", way="hang"), async_envs=True)
    parent = psutil.Popen([sys.executable, script.path, *words])
    try:
        wait_until(Path("hung").exists)
        workers = parent.children()
        for each in workers if victim == "workers" else [parent]:
            each.send_signal(number)
        wait_until(lambda: all(map(has_ended, workers)), seconds=30)
        assert len(workers) == 2 and parent.wait(30) == code
    finally:
        if not has_ended(parent):
            parent.kill()
