"""The contract: resuming and playback."""

import shutil
from pathlib import Path

import imageio.v3
import numpy as np
import pytest
import torch
from envs import Toy
from exemptions import A3C, APPLIED, NO_EPISODES, OWN_PROBLEM
from kit import ENVS, checkpoint, edited_copy, exempt, only, read, weights

from benchmarks.report.runs import read_scalars
from benchmarks.scripts import load_script


def plain(state):
    if isinstance(state, dict):
        return {key: plain(value) for key, value in state.items()}
    return [plain(x) for x in state] if isinstance(state, list | tuple) else (
        state.tolist() if torch.is_tensor(state) else state)


def test_resume_restores_every_saved_part(script):
    """Resuming a finished run loads all the parts and saves them again, so anything not restored would differ."""
    first = script.tiny_run(learning_rate=0.125)
    before = plain(checkpoint())
    second = script.train(script.Args(resume="run"))
    after = plain(checkpoint())
    assert any("optimizer" in name for name in before) and ("buffer" in before) == ("buffer_size" in script.defaults)
    assert {name for name in before if before[name] != after[name]} - {"random_states"} == {"train_seconds"}
    for name in ["numpy"] if script.name == "ddpg" else ["numpy", "torch"]:  # a new episode draws seeds, and DDPG noise
        assert before["random_states"][name] == after["random_states"][name]
    assert second["train_seconds"] >= before["train_seconds"] and second["eval_returns"] == first["eval_returns"]


def test_resume_trains_on_with_a_raised_budget(script):
    script.tiny_run(learning_rate=0.125, eval_every=32)
    shutil.copytree("run", "twin")
    before = weights()
    assert script.cli("--resume", "run", "--total-timesteps", "128", "--learning-rate", "0.125").code == 0
    assert script.train(script.Args(resume="twin", total_timesteps=128))["steps"] == 128
    assert torch.equal(weights("run"), weights("twin")) and not torch.equal(weights(), before)
    assert read("run/config.json")["learning_rate"] == 0.125
    steps, returns = read_scalars(Path("run"))["eval/return"]
    assert list(steps) == [32, 64, 96, 128] or (script.name in A3C and {64, 128} <= set(steps))
    assert checkpoint("run/best.pt")["eval_return"] == pytest.approx(max(returns))


@exempt(NO_EPISODES)
def test_resume_evaluates_again_for_another_number_of_episodes(script):
    script.tiny_run()
    assert len(script.train(script.Args(resume="run", eval_episodes=3))["eval_returns"]) == 3


def test_a_budget_equal_to_the_default_counts_as_given(script):
    script.tiny_run(eval_every=32, stop_return=-100.0)
    script.train(script.Args(resume="run", total_timesteps=script.defaults["total_timesteps"]))
    assert read("run/config.json")["total_timesteps"] == script.defaults["total_timesteps"]


def test_resume_refuses_changes(script):
    script.tiny_run(learning_rate=0.125, seed=2)
    before = Path("run/checkpoint.pt").read_bytes()
    for flag, value in [("--learning-rate", script.defaults["learning_rate"]), ("--seed", 1), ("--hidden-sizes", 9),
                        ("--total-timesteps", 32), ("--run-dir", "elsewhere"), ("--env-id", "Other-v0")]:
        code, out, err = script.cli("--resume", "run", flag, value)
        assert code == 2 and flag in out + err
    with pytest.raises(ValueError, match=r"--learning-rate cannot change from 0\.125"):
        script.train(script.Args(resume="run", learning_rate=script.defaults["learning_rate"]))
    assert Path("run/checkpoint.pt").read_bytes() == before and Path("run/result.json").exists()


@exempt(OWN_PROBLEM)
def test_a_run_opens_from_another_folder_and_its_agent_without_the_environment(script, monkeypatch):
    shutil.copy(ENVS, "mine.py")
    script.tiny_run(env_id=f"mine.py:{script.toy}", env_kwargs=script.toy_options())
    monkeypatch.chdir("run")
    Path("mine.py").write_text("raise SystemExit('a namesake')")
    assert script.train(script.Args(resume=".", total_timesteps=96))["steps"] == 96
    assert script.cli("--play", ".").code == 0
    Path("../mine.py").unlink()
    env = Toy(**script.toy_options())
    assert script.solo(".").act(env.observation_space.sample()) in env.action_space


@exempt(NO_EPISODES)
def test_play_repeats_the_last_evaluation_and_writes_nothing(script):
    returns = script.tiny_run()["eval_returns"]
    files = sorted(Path().rglob("*"))
    for path in ("run", "run/best.pt"):
        code, out, _ = script.cli("--play", path)
        assert code == 0 and f"{np.mean(returns):.2f}" in out
    assert sorted(Path().rglob("*")) == files


@exempt(OWN_PROBLEM)
def test_render_and_video(script):
    script.tiny_run(options={"log": "log.txt"})
    assert script.cli("--play", "run", "--render").code == 0
    assert Path("log.txt").read_text().count("human") == 2 * 5
    for file in ("clips/a.gif", "b.mp4"):
        assert script.cli("--play", "run", "--video", file).code == 0
        assert imageio.v3.imread(file, index=None).shape[:3] == (5, 32, 32)
    code, _, err = script.cli("--play", "run", "--video", "a.txt")
    assert code == 2 and ".gif" in err


@exempt(NO_EPISODES)
def test_video_of_the_default_task(script):
    task = {"env_id": script.defaults.get("env_id"), "env_kwargs": {"max_episode_steps": 3}}
    script.tiny_run(**{name: value for name, value in task.items() if name in script.defaults})
    assert script.cli("--play", "run", "--video", "a.gif").code == 0
    assert imageio.v3.imread("a.gif", index=0).std() > 0
    assert script.name not in APPLIED or script.cli("--play", "run", "--render", "--eval-episodes", "1").code == 0


@only("sac_continuous")
def test_the_temperature_carries_on_after_a_resume(script):
    script.tiny_run(total_timesteps=400, learning_rate=2e-3)
    before = checkpoint()["agent"]["log_alpha"]
    script.train(script.Args(resume="run", total_timesteps=408))
    assert 0 < abs(checkpoint()["agent"]["log_alpha"] - before) < 0.01 < abs(before - np.log(script.defaults["alpha"]))


def test_an_edited_network_is_named_when_it_does_not_fit(script):
    script.tiny_run()
    edited = load_script(edited_copy(script.name, "*hidden_sizes, outputs]", "*hidden_sizes, 3, outputs]"))
    with pytest.raises(ValueError, match="does not fit this Agent"):
        edited.load_agent("run")
