"""The contract: observations, actions and the loaded agent. The test environment checks every action itself."""


import numpy as np
import pytest
from exemptions import GAMES, LANGUAGE, NO_EPISODES, OWN_PROBLEM, PIXELS, SUPERVISED, TABULAR
from groups import BOUNDED, VARIANTS
from kit import NAMES, assert_acts_in, assert_refused, exempt, quickly

pytestmark = pytest.mark.usefixtures("undrawn")

ACTIONS = {"box": ["box", "matrix", "whole"], "discrete": ["discrete", "narrow"]}


@quickly({"ppo_discrete", "sac_continuous", "q_learning", "ppo_multimodal"}, set(NAMES) - OWN_PROBLEM)
def test_every_kind_of_observation_and_action(script):
    """They go in pairs, as an agent reads the one and makes the other apart."""
    actions = [each for kind in script.kinds for each in ACTIONS[kind]]
    observations = ["pixels"] if script.name in PIXELS else ["scalar", "pixels", "discrete", "nested"]
    if script.name not in VARIANTS | TABULAR | {"sac_continuous"}:  # the others share their text for the rest
        actions, observations = [ACTIONS[kind][1] for kind in script.kinds], observations[-1:]
    observations = ["discrete", "choices"] if script.name in TABULAR else observations
    for i in range(max(len(actions), len(observations))):
        assert_acts_in(script, actions=actions[i % len(actions)], observations=observations[i % len(observations)])


@exempt(OWN_PROBLEM)
def test_unusable_spaces(script):
    if script.name in PIXELS:
        assert_refused(script, "needs images", options={"observations": "box"})
    if script.name in TABULAR:
        assert_refused(script, "needs discrete observations", options={"observations": "nested"})
    assert_refused(script, "MultiBinary", options={"actions": "binary"})
    for kind in {"discrete", "box"} - set(script.kinds):
        assert_refused(script, "ppo_discrete.py" if kind == "discrete" else "_continuous.py", options={"actions": kind})
    if "box" in script.kinds:
        assert_refused(script, "finite bounds", options={"actions": "unbounded"})


@exempt(OWN_PROBLEM)
def test_an_observation_of_the_wrong_shape_is_named(script):
    script.finished_run()
    with pytest.raises(ValueError, match="shape"):
        script.solo("run").act(np.zeros((2, 3)))


def test_greedy_actions_repeat_and_sampled_ones_vary(script):
    script.finished_run()
    agent, env = script.load_agent("run/checkpoint.pt"), None if script.name in LANGUAGE | NO_EPISODES else script.env()
    obs = "3141=" if script.name in LANGUAGE else env if script.name in GAMES else (
        agent.observation_space.sample() if script.name in NO_EPISODES else env.reset(seed=0)[0])
    if script.name == "ppo_graph_explainer":  # its first move has no alternative
        obs = env.step(agent.act(obs))[0]

    def action(greedy):
        getattr(agent, "reset", lambda: None)()
        return str(agent.act(obs, greedy=greedy))

    assert len({action(True) for _ in range(20)}) == 1
    first = action(False)
    assert any(action(False) != first for _ in range(300))


@quickly({"ppo_continuous", "sac_continuous", "td3"}, BOUNDED - SUPERVISED)
def test_first_actions_spread_around_the_middle_of_the_bounds(script):
    settings = {"learning_starts": 0, "noise_theta": 1.0, "learning_rate": 1e-9, "update_epochs": 1,
                "updates_per_step": 0.01}
    script.tiny_run(options={"actions": "box", "log": "actions.txt"}, total_timesteps=128, eval_episodes=0,
                    **script.own_flags(**settings))
    actions = np.loadtxt("actions.txt", usecols=3)
    assert actions.mean() == pytest.approx(11, abs=0.5) and actions.std() > 0.1
