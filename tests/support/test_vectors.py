"""Batched simulators: in each autoreset mode, in arrays and in tensors."""

import functools
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from envs import Toy
from exemptions import OWN_PROBLEM, SUPERVISED, TEAMS
from groups import NORMALIZING
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from kit import NAMES, checkpoint, only, quickly
from odd_envs import Counter, Ladders, counters
from plainrl_extras.vectors import Slots

from benchmarks.report.runs import read_scalars
from benchmarks.run.tiny import learning_settings

each_mode = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.value)
COLLECTING = set(NAMES) - OWN_PROBLEM - SUPERVISED - TEAMS


@quickly({"ppo_discrete", "dqn"}, {"ppo_discrete", "dqn", "a2c", "pqn", "td3", "ppo_lstm"})
@pytest.mark.parametrize("mode", [pytest.param(mode, marks=[pytest.mark.slow] * (mode != AutoresetMode.NEXT_STEP))
                                  for mode in AutoresetMode])
@pytest.mark.learning
@pytest.mark.parametrize(("ending", "values"), [(True, [0.5, 1]), (False, [1, 2])])
def test_values_are_those_of_the_closed_form(script, mode, ending, values):
    """With γ = 1/2. A time limit bootstraps from state 1, which is worth 1 / (1 - γ)."""
    settings = learning_settings(script.defaults, total_timesteps=2000, gamma=0.5, learning_rate=1e-2, eval_episodes=9,
                                 hidden_sizes=[16], anneal_lr=False, num_steps=4, update_epochs=4)
    device = torch.device("cpu") if ending else None  # half of them give tensors
    make = functools.partial(Ladders, mode, "discrete" not in script.kinds, ending, device)
    assert script.train(script.Args(**settings, run_dir="run"), env=make)["eval_returns"] == [1] * 9
    agent, seen = script.load_agent("run"), []
    for state in np.float32([[0], [1]]):
        seen.append(agent.value(state))
        agent.act(state)
    assert seen == pytest.approx(values, abs=0.15)
    scalars = read_scalars(Path("run"))
    assert {*scalars["charts/episodic_length"][1]} == {2} and {*scalars["charts/episodic_return"][1]} == {1}


@quickly({"a3c_continuous", "ppo_distributed", "dqn_atari", "ppo_multimodal", "q_learning"}, COLLECTING)
def test_every_script_trains_on_a_vector(script):
    def make():
        return SyncVectorEnv([functools.partial(Toy, **script.toy_options(length=n, reuse=False)) for n in (2, 3)])

    flags = {name: x for name, x in script.flags().items() if name not in ("env_id", "env_kwargs")}
    assert len(script.train(script.Args(**flags), env=make)["eval_returns"]) == 2
    assert all(2 <= length <= 3 for length in read_scalars(Path("run"))["charts/episodic_length"][1])
    assert script.name not in NORMALIZING or checkpoint()["agent"]["reward_scaler.moments.count"] == 64


@only("ppo_discrete")
@each_mode
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_each_row_is_a_real_step_with_its_own_mask_and_info(script, mode, kind):
    """A Counter reuses its array, and asserts that its action is legal."""
    vector = kind([functools.partial(Counter, n) for n in (1, 2, 5)], autoreset_mode=mode)
    slots = Slots(vector)
    envs = slots.stepper(slots, script.Agent(script.Args(), slots.observation_space, slots.action_space), lambda *_: 0)
    for _ in range(13):
        masks = torch.tensor(np.array([info["action_mask"] for info in envs.infos]))
        steps = envs.step(masks.long().argmax(dim=1, keepdim=True))
        assert torch.equal(steps.next_obs, steps.obs + 1) and torch.equal(steps.action, steps.obs.long() % 2)
        assert steps.reward.tolist() == [1, 1, 1] and (steps.obs.flatten() < torch.tensor([1, 2, 5])).all()
        assert [info["episode_metrics"]["count"] for info in envs.step_infos] == steps.next_obs.flatten().tolist()
    vector.close()


@only("ppo_discrete")
@each_mode
@pytest.mark.parametrize("lengths", [(2, 8), (3,)])
def test_evaluation_favours_no_short_episode(script, mode, lengths):
    flags = script.flags(env_id="", eval_episodes=6)
    result = script.train(script.Args(**flags), env=lambda: counters(lengths, mode=mode))
    assert sorted(result["eval_returns"]) == sorted(lengths * (6 // len(lengths)))


@only("ppo_discrete")
def test_the_python_of_a_step_does_not_grow_with_the_slots(script):
    def lines_run(count):
        def trace(*_):
            lines.append(0)
            return trace

        def policy(obs, legal):
            return script.sample_softmax(agent.actor(obs, legal))

        slots, lines = Slots(gym.make_vec("CartPole-v1", count)), []
        agent = script.Agent(script.Args(), slots.observation_space, slots.action_space)
        envs = slots.stepper(slots, agent, lambda *_: 0)
        script.collect_masked_rollout(envs, policy, 1)
        sys.settrace(trace)
        script.collect_masked_rollout(envs, policy, 3)  # no pole falls so soon
        sys.settrace(None)
        return len(lines)

    lines_run(2)
    assert lines_run(256) < lines_run(4) + 100


@only("ppo_discrete")
def test_envpool(script):
    envpool = pytest.importorskip("envpool")
    flags = script.flags(env_id="", total_timesteps=640)
    result = script.train(script.Args(**flags), env=lambda: envpool.make_gymnasium("CartPole-v1", num_envs=4))
    scalars = read_scalars(Path("run"))
    assert min(result["eval_returns"]) >= 8
    assert scalars["charts/episodic_return"][1].tolist() == scalars["charts/episodic_length"][1].tolist()
