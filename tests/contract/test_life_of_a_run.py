"""The contract: a copy, alone in its folder, trains, resumes and plays."""

from pathlib import Path

import imageio.v3
import numpy as np
import pytest
import torch
from exemptions import A3C, APPLIED, GAMES, LANGUAGE, NO_EPISODES, OWN_PROBLEM, SUPERVISED, TEAMS
from groups import VARIANTS
from kit import among, checkpoint, quickly, read, weights

from benchmarks.report.runs import read_scalars

pytestmark = pytest.mark.usefixtures("undrawn")


def assert_evaluated_every_32_steps(script, last):
    steps, returns = read_scalars(Path("run"))["eval/return"]
    assert list(steps) == list(range(0 if script.name in LANGUAGE else 32, last + 1, 32))
    assert returns[-1] == pytest.approx(np.mean(read("run/result.json")["eval_returns"]))
    assert checkpoint("run/best.pt")["eval_return"] == pytest.approx(returns.max())


def test_run_folder(script):
    result = script.finished_run()
    assert result == read("run/result.json")
    assert result | {"train_seconds": 0, "eval_returns": len(result["eval_returns"]), "metrics": {}} == {
        "script": script.name, "env_id": script.Args(**script.flags()).env_id, "seed": 7, "status": "finished",
        "steps": 64, "train_seconds": 0, "eval_returns": 1 if script.name in NO_EPISODES else 2, "metrics": {}}
    assert bool(result["metrics"]) == (script.name in OWN_PROBLEM | TEAMS)
    config = read("run/config.json")
    assert set(script.defaults) <= set(config) and config["seed"] == 7
    assert config["versions"]["torch"] == torch.__version__ and "python" in config["versions"]
    scalars = read_scalars(Path("run"))
    assert "charts/SPS" in scalars and any(tag.startswith("losses/") for tag in scalars)
    assert ({"charts/episodic_return", "charts/episodic_length"} <= set(scalars)) == (script.name not in SUPERVISED)
    if script.name not in OWN_PROBLEM | SUPERVISED:
        every = 16 if script.name in A3C | {"ppo_distributed"} else 10  # those report once for each rollout
        assert np.transpose(scalars["charts/episodic_length"]).tolist() == [[n, 5] for n in range(every, 65, every)]
    assert_evaluated_every_32_steps(script, 64)
    assert (checkpoint()["format"], checkpoint()["steps"]) == (2, 64)
    assert not list(Path("run").glob("*.partial"))


@quickly({"ppo_discrete", "sac_continuous", "ppo_distributed", "bc", "grpo"})
def test_the_seed_decides_the_run_and_evaluation_does_not(script):
    script.finished_run()
    unevaluated = script.own_flags(eval_episodes=0) | ({"options": {"noisy": True}} if script.kinds else {})
    script.tiny_run(**unevaluated, run_dir="same", seed=7)
    assert torch.equal(weights(), weights("same"))
    if script.name in VARIANTS:
        script.tiny_run(**unevaluated, run_dir="other", seed=2)
        assert not torch.equal(weights(), weights("other"))


@quickly({"ppo_discrete", "sac_continuous", "ppo_distributed", "bc", "grpo"})
def test_resume_trains_on_with_a_raised_budget(script):
    script.finished_run()
    before = weights()
    assert script.reopen("--resume", "run", "--total-timesteps", "96").code == 0
    assert checkpoint()["steps"] == 96 and not torch.equal(weights(), before)
    assert read("run/config.json")["seed"] == 7
    assert_evaluated_every_32_steps(script, 96)


@among(VARIANTS)
def test_play_repeats_the_last_evaluation_and_writes_nothing(script):
    returns = script.finished_run()["eval_returns"]
    files = sorted(Path().rglob("*"))
    code, out, _ = script.reopen("--play", "run")
    assert code == 0 and f" {np.mean(returns):.{3 if script.name in NO_EPISODES else 2}f}" in out
    assert sorted(Path().rglob("*")) == files


@among(VARIANTS)
def test_a_loss_that_is_not_finite(script):
    leaps = {"bc": {"options": {"actions": "box"}}}.get(script.name, {})
    code, _, err = script.cli(*script.words(learning_rate=1e30, checkpoint_every=0, **leaps))
    assert code == 1 and "is not finite" in err and read("run/result.json")["status"] == "failed"
    assert weights().isfinite().all()


@pytest.mark.slow
@among(VARIANTS - NO_EPISODES - LANGUAGE - GAMES | {"a2c_icm", "ppo_atari", "ppo_lstm", "td3_her"})
def test_video_of_the_default_task(script):
    task = {"env_id": script.defaults.get("env_id"), "env_kwargs": {"max_episode_steps": 3}}
    script.tiny_run(**script.own_flags(**task), total_timesteps=32, eval_episodes=0)
    assert script.reopen("--play", "run", "--video", "a.gif", "--eval-episodes", "1").code == 0
    assert imageio.v3.imread("a.gif", index=0).std() > 0
    assert script.name not in APPLIED or script.reopen("--play", "run", "--render", "--eval-episodes", "1").code == 0
