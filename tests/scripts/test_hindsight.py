"""td3_her, on environments with goals."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from kit import assert_refused, checkpoint, only, weights

pytestmark = only("td3_her")


class Walk(gym.Env):
    """Its methods take one goal at a time, and its keys are not sorted."""

    observation_space = spaces.Dict([("desired_goal", spaces.Box(-9, 9, (2,))), ("observation", spaces.Discrete(3)),
                                     ("achieved_goal", spaces.Box(-9, 9, (2,)))])

    def compute_reward(self, achieved, desired, info):
        return 0.0 if np.linalg.norm(achieved - desired) < 0.5 else -1.0

    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) < 0.5)


def test_goals_are_found_by_name_and_judged_one_by_one_if_need_be(script):
    goals, here, there = script.Goals(Walk()), [0.0, 0], [3.0, 3]
    assert (goals.desired, goals.achieved) == (slice(0, 2), slice(5, 7))
    achieved, desired, goal = torch.tensor([[here] * 4, [here, there, there, there], [there, here, there, there]])
    assert goals.reward(achieved, goal).tolist() == [-1, 0, -1, -1]
    # A success no more, a success now, a crash, and an ordinary step.
    assert goals.terminated(achieved, desired, goal, torch.tensor([1.0, 0, 1, 0])).tolist() == [0, 1, 1, 0]


def test_a_reward_that_needs_the_info_is_refused_by_name(script):
    env = Walk()
    env.compute_reward = lambda achieved, desired, info: -info["effort"]
    with pytest.raises(ValueError, match=r"info\['effort'\]"):
        script.Goals(env).reward(torch.zeros(3, 2), torch.zeros(3, 2))


def test_a_task_without_goals_is_refused(script):
    assert_refused(script, "use td3.py", hindsight_fraction=0.5)


def test_hindsight_changes_the_weights_and_success_is_a_metric(script):
    result = script.tiny_run(env_id="SparseReach")
    script.tiny_run(env_id="SparseReach", hindsight_fraction=0.0, run_dir="plain")
    assert not torch.equal(weights(), weights("plain")) and result["metrics"] == {"success_rate": 0}


def test_no_goal_comes_from_another_episode_across_a_resume_or_around_the_ring(script):
    script.tiny_run(env_id="SparseReach", env_kwargs={"max_episode_steps": 5}, buffer_size=47)
    script.resume(total_timesteps=80)
    left = checkpoint()["buffer"]["steps_left"].tolist()
    # Each of two environments took 32 steps, the last two of a new episode, and then 8 more.
    assert [left[step % 47] for step in range(50, 80, 2)] == [4, 3, 2, 1, 0, 1, 0, 4, 3, 2, 1, 0, 2, 1, 0]


def test_goals_in_hindsight_stay_apart_where_the_real_goal_never_moves(script):
    class OneGoal(script.SparseReach):
        def observe(self):
            return super().observe() | {"desired_goal": np.zeros(3, np.float32)}

    script.train(script.Args(total_timesteps=40, learning_starts=32, eval_episodes=0, run_dir="run"), env=OneGoal)
    agent, place = script.load_agent("run"), script.Goals(OneGoal()).desired
    near, far = agent.normalizer(torch.tensor([[0.2], [0.4]]).expand(2, 9))[:, place]
    assert (far - near > 0.2).all()  # within ±1, no standard deviation is above 1


def test_a_reward_for_one_goal_may_read_an_optional_entry_of_info(script):
    env = Walk()
    env.compute_reward = lambda achieved, desired, info: -np.abs(achieved - desired).max() - info.get("bump", 0.0)
    assert script.Goals(env).reward(torch.zeros(3, 2), torch.ones(3, 2)).tolist() == [-1, -1, -1]


def test_a_step_in_which_the_goal_moved_keeps_its_goals_and_its_reward(script):
    def row(goal, achieved):
        return torch.tensor([[goal, goal, 1, 0, 0, achieved, achieved]]).float()

    goals, zero = script.Goals(Walk()), torch.zeros(1)
    buffer = script.HindsightBuffer(9, Walk.observation_space, spaces.Box(-1, 1, (1,)), num_envs=1)
    buffer.add_in_step(script.Transitions(row(1, 0), zero[None], zero, row(5, 1), zero, zero))  # reached, so it moves
    buffer.add_in_step(script.Transitions(row(5, 1), zero[None], zero - 1, row(5, 2), zero, zero + 1))
    steps = buffer.sample_with_hindsight(50, goals, "cpu")
    seen = torch.column_stack([steps.obs[:, 5], steps.obs[:, 0], steps.next_obs[:, 0], steps.reward]).unique(dim=0)
    assert seen.tolist() == [[0, 1, 5, 0], [1, 2, 2, 0]]
