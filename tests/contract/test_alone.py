"""A script stands alone, and so does its upper half."""

import importlib.util
import inspect
import sys
import types

import numpy as np
import pytest
import torch
from exemptions import LANGUAGE, OWN_PROBLEM, TEAMS
from groups import VARIANTS
from gymnasium import spaces
from kit import assert_refused, halves, only, quickly, weights


@pytest.fixture
def without_extras(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: "plainrl" not in name and find(name, *rest))
    for name in ["plainrl_extras", *(name for name in sys.modules if name.startswith("plainrl_extras."))]:
        monkeypatch.setitem(sys.modules, name, None)


@quickly({"ppo_discrete", "ppo_lstm", "iql", "ppo_portfolio", "grpo"},
         VARIANTS | LANGUAGE | {"iql", "ppo_lstm", "gail", "td3_her", "ppo_multimodal"})
def test_the_default_task_trains_resumes_and_plays_without_the_extras(script, without_extras, monkeypatch):
    if script.name in ("iql", "gail"):  # fewer episodes of the default data
        few = {"Pendulum-v1": [script.swing_up]}
        monkeypatch.setitem(vars(script.module), *("CONTROLLERS", few) if script.name == "gail" else (
            "built_in_controllers", lambda: few))
    task = {} if script.name in OWN_PROBLEM else {"env_id": script.defaults["env_id"]}
    assert script.cli(*script.words(**task, **script.own_flags(eval_episodes=1))).code == 0
    before = weights()
    assert script.cli("--resume", "run", "--total-timesteps", 96).code == 0 and not torch.equal(weights(), before)
    assert script.cli("--play", "run").code == 0


@pytest.mark.parametrize(("script", "flags"), [
    ("ppo_discrete", {"compile": True}), ("dqn", {"async_envs": True}), ("ppo_discrete", {"eval_envs": 2}),
    ("bc", {}), ("ppo_portfolio", {"data": "prices.csv"}), ("grpo", {"model": "mine"})], indirect=["script"])
def test_a_flag_that_needs_the_extras_says_what_to_install_before_it_trains(script, flags, without_extras):
    assert_refused(script, "Install the plainrl package", **flags)


def upper_half(name):
    module = sys.modules["upper_half"] = types.ModuleType("upper_half")
    exec(halves(name)[0], vars(module))
    return module


def test_the_upper_half_makes_an_agent_that_acts(script):
    upper = upper_half(script.name)
    if script.name in LANGUAGE:
        assert isinstance(upper.Agent(upper.Hyperparameters(), None, None).act("31="), str)
        return
    script.finished_run()
    saved = script.load_agent("run")
    sizes = {name: value for name, value in script.flags().items() if name in ("board_size", "max_nodes")}
    agent = upper.Agent(upper.Hyperparameters(**sizes), saved.observation_space, saved.action_space)
    obs = upper.TicTacToe() if script.name == "alphazero" else (
        saved.observation_space.sample() if script.name == "actor_critic_multilabel" else script.env().reset(seed=0)[0])
    action = agent.act(obs)
    assert (action["solo"] in saved.action_space["solo"]) if script.name in TEAMS else action in saved.action_space
    assert "run" not in inspect.signature(upper.update).parameters


@only("dqn")
def test_its_buffer_and_update_learn_a_value(script):
    upper, space = upper_half(script.name), spaces.Box(-1, 1, (1,))
    args, ones = upper.Hyperparameters(hidden_sizes=[8]), torch.ones(1)
    agent, buffer = upper.Agent(args, space, spaces.Discrete(1)), upper.ReplayBuffer(4, space, spaces.Discrete(1))
    buffer.add(upper.Transitions(ones[None], 0 * ones.long(), 3 * ones, ones[None], ones, 0 * ones))
    optimizer = torch.optim.Adam(agent.parameters(), 0.03)
    for _ in range(200):
        upper.update(agent, agent.q, optimizer, args, buffer.sample(2))
    assert agent.value(np.ones(1)) == pytest.approx(3, abs=0.01)
