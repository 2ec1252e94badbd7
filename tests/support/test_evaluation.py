"""Evaluation reports the environment's true returns."""

import gymnasium as gym
import numpy as np
import odd_envs
import pytest
from kit import only

ODD = odd_envs.__file__


@only("ppo_discrete", "a3c_continuous")
def test_an_environment_that_counts_its_resets_goes_through_all_its_cases(script):
    """Each evaluation, and playback, starts from the first."""
    means, task = [], {"env_id": f"{ODD}:Syllabus", "env_kwargs": {"box": "discrete" not in script.kinds}}
    result = script.train(script.Args(**script.flags(**task, eval_episodes=20, eval_every=32)),
                          callback=lambda run: means.append(np.mean(run.eval_returns)))
    assert result["eval_returns"] == list(range(1, 21)) and set(means) == {10.5}
    assert "Mean return 10.50" in script.reopen("--play").out


@only("ppo_discrete")
@pytest.mark.parametrize("env", [lambda: gym.wrappers.TimeLimit(odd_envs.Lasting(-1), 10_500), pytest.param(
    lambda: odd_envs.Lasting(10_500), marks=pytest.mark.slow)], ids=["limited", "ends"])
def test_a_long_episode_is_played_to_its_end(script, env):
    args = script.Args(**script.flags(env_id="Mine", eval_episodes=1))
    assert script.train(args, env=env)["eval_returns"] == [10_500]
