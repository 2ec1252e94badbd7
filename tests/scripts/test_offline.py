"""iql and td3_bc: what they read, and that they beat both their data and its clone. Also `record`'s mixed sets."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from exemptions import OFFLINE
from kit import among, assert_refused, checkpoint, only, plainrl, toy_demos, trusting, weights

offline = among(OFFLINE)


def record(run, *words):
    return plainrl("record", run, *words, "--env-id", trusting(run)["env_id"])


def toy_arrays():
    return dict(np.load(toy_demos(Path(), "box")))


def trained_on(script, arrays, name, **flags):
    np.savez(f"{name}.npz", **arrays)
    script.tiny_run(options={"actions": "box"}, demos=f"{name}.npz", run_dir=name, eval_episodes=0, **flags)
    return name


@offline
def test_d4rl_names_a_column_of_rewards_and_absent_next_observations_change_nothing(script):
    arrays = toy_arrays()
    d4rl = {"observations": arrays["observations"], "actions": arrays["actions"], "rewards": arrays["rewards"][:, None],
            "terminals": arrays["terminated"].astype(np.float32), "timeouts": arrays["truncated"]}
    assert torch.equal(weights(trained_on(script, arrays, "ours")), weights(trained_on(script, d4rl, "theirs")))


@only("iql")
def test_a_step_that_a_time_limit_cuts_off_is_left_out_with_its_reward(script, capsys):
    arrays = {name: column[:4] for name, column in toy_arrays().items() if name != "next_observations"}
    arrays |= {"rewards": [1, 2, 4, 8], "terminated": [0, 0, 0, 1], "truncated": [0, 1, 0, 0]}
    demos = checkpoint(trained_on(script, arrays, "cut"))["demos"]
    assert demos["reward"].tolist() == [1, 4, 8] and demos["terminated"].tolist() == [0, 0, 1]
    assert "Marked episodes: 2, with a mean return of 7.50" in capsys.readouterr().out


@offline
def test_the_unit_of_reward_changes_only_the_value(script):
    arrays = toy_arrays()
    plain, scaled = (script.load_agent(trained_on(script, arrays | {"rewards": unit * arrays["rewards"]}, f"in{unit}"))
                     for unit in (1, 2**20))
    obs = np.float32([0.5, -0.5, 0])
    assert scaled.act(obs) == pytest.approx(plain.act(obs))
    assert scaled.value(obs) == pytest.approx(2**20 * plain.value(obs), rel=1e-3)


@only("td3_bc")
@pytest.mark.parametrize(("rewards", "words"), [
    (None, "no array `rewards`"), (np.ones(39), "`rewards` has shape (39,)"),
    (np.where(np.arange(40) == 7, np.nan, 1), "`rewards` is not finite in row 7")])
def test_bad_rewards_are_refused_by_name(script, rewards, words):
    arrays = toy_arrays() | {"rewards": rewards}
    np.savez("bad.npz", **{name: array for name, array in arrays.items() if array is not None})
    assert_refused(script, words, demos="bad.npz")


@only("bc")
def test_an_imitator_does_not_read_rewards(script):
    trained_on(script, toy_arrays() | {"rewards": [np.nan]}, "run")
    assert "reward" not in checkpoint()["demos"]


@only("td3")
def test_record_mixes_agents_and_noise_and_writes_the_rewards(script):
    for seed in (1, 2):
        script.tiny_run(run_dir=f"run{seed}", seed=seed, eval_episodes=0)
    assert record("run1", "run2", "--episodes", 40, "--noise", 0, 0.1, "--out", "mixed.npz").code == 0
    data = np.load("mixed.npz")
    assert data["rewards"].reshape(80, 5).sum(axis=1) == pytest.approx(data["episode_returns"])
    for seed, rows in zip((1, 2), np.arange(400).reshape(2, -1), strict=True):
        greedy = script.load_agent(f"run{seed}").act_on_many(data["observations"][rows])
        noise = (data["actions"][rows] - greedy).reshape(20, 2, 5, 2).std(axis=(0, 2))
        assert noise == pytest.approx(np.array([[0, 0], [0.2, 0.1]]), abs=0.04)  # the half-ranges are 2 and 1


@only("ppo_discrete")
def test_a_random_discrete_action_is_a_legal_one(script):
    script.tiny_run(env="MaskedParts", options={"form": "tuple"}, eval_episodes=0)  # which asserts that
    assert record("run", "--noise", 1, "--out", "legal.npz").code == 0
    assert "is a chance" in record("run", "--noise", 1.5, "--out", "other.npz").err


@only("dqn")
def test_record_refuses_agents_of_other_spaces(script):
    script.tiny_run(run_dir="a"), script.tiny_run(run_dir="b", options={"actions": "narrow"})
    assert "b has other spaces than a" in record("a", "b", "--out", "mixed.npz").err
    assert not Path("mixed.npz").exists()


@pytest.mark.slow
@only("bc")
def test_cloning_the_built_in_mixed_set_fails(script, copies):
    """iql's own task must reach -250 on it."""
    np.savez("mixed.npz", **copies("iql").built_in_steps(gym.make("Pendulum-v1"), "Pendulum-v1"))
    result = script.train(script.Args(env_id="Pendulum-v1", demos="mixed.npz", eval_every=0, run_dir="run"))
    assert np.mean(result["eval_returns"]) < -800
