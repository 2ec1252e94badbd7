"""The contract: observations, actions and the loaded agent. The test environment checks every action itself."""

from pathlib import Path

import numpy as np
import pytest
import torch
from envs import Toy
from exemptions import NO_EPISODES, OWN_PROBLEM, PIXELS, SUPERVISED, TEAMS
from groups import ASYNC_ENVS, BOUNDED
from kit import among, exempt, only, weights

from benchmarks.report.runs import read_scalars


def exercise(script, **options):
    """Trains, then drives the loaded agent as a user would."""
    folder, options = "_".join(options.values()), script.toy_options(**options)
    script.tiny_run(options=options, run_dir=folder)
    agent, env = script.solo(folder), Toy(**options)
    assert script.name in TEAMS or (agent.observation_space, agent.action_space) == (
        env.observation_space, env.action_space)
    for greedy in (True, False) * 5:
        obs = env.observation_space.sample()
        assert agent.act(obs, greedy=greedy) in env.action_space
        assert script.name == "bc" or type(agent.value(obs)) is float


@pytest.mark.parametrize("observations", ["scalar", "pixels", "discrete", "nested"])
@exempt(OWN_PROBLEM, PIXELS)
def test_observation_spaces(script, observations):
    exercise(script, actions=script.kinds[0], observations=observations)


@exempt(OWN_PROBLEM)
def test_action_spaces(script):
    for kind in script.kinds:
        for actions in {"box": ["box", "matrix", "whole"], "discrete": ["discrete", "narrow"]}[kind]:
            exercise(script, actions=actions)


@exempt(OWN_PROBLEM)
def test_an_observation_of_the_wrong_shape_is_named(script):
    script.tiny_run()
    with pytest.raises(ValueError, match=r"shape \(2, 3\), but its space has \((4, 4, )?3,?\)"):
        script.solo("run").act(np.zeros((2, 3)))


def test_greedy_actions_repeat_and_sampled_ones_vary(script):
    script.tiny_run()
    agent, env = script.load_agent("run/checkpoint.pt"), script.make_env(script.Args(**script.flags()))
    obs = env.observation_space.sample() if script.name in NO_EPISODES else env.reset(seed=0)[0]
    if script.name == "ppo_graph_explainer":  # its first move has no alternative
        obs = env.step(agent.act(obs))[0]

    def distinct(greedy):
        actions = []
        for _ in range(300):
            getattr(agent, "reset", lambda: None)()
            actions.append(str(agent.act(obs, greedy=greedy)))
        return len(set(actions))

    assert distinct(True) == 1 < distinct(False)


@exempt(OWN_PROBLEM)
def test_a_reused_observation_array_changes_nothing(script):
    script.tiny_run(run_dir="copied")
    script.tiny_run(options={"reuse": True}, run_dir="reused")
    assert torch.equal(weights("copied"), weights("reused"))


@among(BOUNDED - SUPERVISED)
def test_first_actions_spread_around_the_middle_of_the_bounds(script):
    settings = {"learning_starts": 0, "noise_theta": 1.0, "learning_rate": 1e-9}
    script.tiny_run(options={"actions": "box", "log": "actions.txt"}, total_timesteps=256,
                    **{name: value for name, value in settings.items() if name in script.defaults})
    actions = np.loadtxt("actions.txt", usecols=3)
    assert actions.mean() == pytest.approx(11, abs=0.5) and actions.std() > 0.1


@only("ppo_discrete")
def test_multi_discrete_actions(script):
    exercise(script, actions="multi")


@only("ppo_discrete")
@pytest.mark.parametrize(("form", "async_envs"), [("tuple", False), ("flat", False), ("flat", True)])
def test_masks_hold_in_training_evaluation_and_playback(script, form, async_envs):
    script.tiny_run("MaskedParts", {"form": form}, async_envs=async_envs)
    assert script.cli("--play", "run").code == 0
    agent = script.load_agent("run")
    assert list(agent.act(np.zeros(3), greedy=False, action_mask=[0, 1, 0, 0, 1, 0])) == [6, 1]
    assert read_scalars(Path("run"))["losses/entropy"][1][0] == 0


@only("ppo_discrete")
@pytest.mark.parametrize(("form", "words"), [("short", "5 entries, for 6 choices"), ("empty", "allows no action")])
def test_unusable_masks_are_named(script, form, words):
    code, _, err = script.cli(*script.words("MaskedParts", {"form": form}))
    assert code == 2 and words in err


@among(ASYNC_ENVS)
def test_subprocesses_give_the_same_run(script):
    script.tiny_run(run_dir="here")
    script.tiny_run(run_dir="there", async_envs=True)
    assert torch.equal(weights("here"), weights("there"))
