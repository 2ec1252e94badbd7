"""What a resume keeps, and what it lets change."""

import shutil
from pathlib import Path

import pytest
import torch
from envs import Toy
from held import at_each_turn
from kit import ENVS, checkpoint, only, read, weights

pytestmark = pytest.mark.usefixtures("undrawn")


@only("sac_continuous", "a3c_continuous")
def test_two_resumes_of_one_checkpoint_agree(script):
    script.finished_run()
    shutil.copytree("run", "twin")
    assert script.reopen("--resume", "run", "--total-timesteps", "96", "--seed", "7").code == 0
    assert script.resume("twin", total_timesteps=96)["steps"] == 96
    assert torch.equal(weights("run"), weights("twin"))


@only("ppo_discrete")
def test_a_resume_meets_new_episodes(script):
    starts = []
    with at_each_turn(script, lambda held: starts.append(held["envs"].obs.tolist())):
        script.tiny_run(total_timesteps=16)
        script.resume()
    assert starts[0] != starts[-1]


@only("ppo_discrete")
def test_resume_evaluates_again_for_another_number_of_episodes(script):
    script.tiny_run()
    assert len(script.resume(eval_episodes=3)["eval_returns"]) == 3


@only("ppo_discrete")
def test_a_budget_equal_to_the_default_counts_as_given(script):
    script.tiny_run(eval_every=32, stop_return=-100.0)
    script.resume(total_timesteps=script.defaults["total_timesteps"])
    assert read("run/config.json")["total_timesteps"] == script.defaults["total_timesteps"]


@only("ppo_discrete", "ddpg_portfolio", "ppo_distributed")
def test_resume_refuses_changes(script):
    script.tiny_run(learning_rate=0.125, seed=2)
    before = Path("run/checkpoint.pt").read_bytes()
    for flag, value in [("--learning-rate", script.defaults["learning_rate"]), ("--seed", 1), ("--hidden-sizes", 9),
                        ("--run-dir", "elsewhere"), ("--env-id", "Other-v0")]:
        code, out, err = script.reopen("--resume", "run", flag, value)
        assert code == 2 and flag in out + err
    with pytest.raises(ValueError, match="--learning-rate cannot change"):
        script.resume(learning_rate=script.defaults["learning_rate"])
    assert Path("run/checkpoint.pt").read_bytes() == before and Path("run/result.json").exists()


@only("ppo_discrete", "maddpg", "a3c_continuous")
def test_a_run_opens_from_another_folder_and_its_agent_without_the_environment(script, monkeypatch):
    shutil.copy(ENVS, "mine.py")
    script.tiny_run(env_id=f"mine.py:{script.toy}", env_kwargs=script.toy_options())
    monkeypatch.chdir("run")
    Path("mine.py").write_text("raise SystemExit('a namesake')")
    assert script.resume(".", total_timesteps=96, env_id=f"../mine.py:{script.toy}")["steps"] == 96
    assert script.cli("--play", ".", "--env-id", f"../mine.py:{script.toy}").code == 0
    Path("../mine.py").unlink()
    env = Toy(**script.toy_options())
    assert script.solo(".").act(env.observation_space.sample()) in env.action_space


@only("ppo_discrete", "a3c_continuous", "ppo_distributed")
def test_resuming_a_finished_run_keeps_its_results_and_its_clock(script):
    first = script.finished_run()
    seconds = checkpoint()["train_seconds"]
    second = script.resume()
    assert second["train_seconds"] >= seconds and second | {"train_seconds": 0} == first | {"train_seconds": 0}
