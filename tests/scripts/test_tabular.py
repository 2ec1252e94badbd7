"""q_learning, against value iteration on the environments' own tables of transitions."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from envs import OBSERVATIONS
from gymnasium import spaces
from kit import only

pytestmark = only("q_learning")


def optimal_q(env_id, gamma):
    transitions = gym.make(env_id).unwrapped.P
    q = np.zeros((len(transitions), len(transitions[0])))
    for _ in range(1000):
        value = q.max(axis=1)
        q = np.array([[sum(p * (reward + gamma * value[after] * (not ends)) for p, after, reward, ends in outcomes)
                       for outcomes in transitions[state].values()] for state in range(len(q))])
    return q


def trained(script, **flags):
    script.train(script.Args(run_dir="run", eval_episodes=0, **flags))
    return script.load_agent("run")


def test_value_iteration_gives_the_published_values(script):
    assert optimal_q("CliffWalking-v1", 0.99)[36].max() == pytest.approx(-12.2479, abs=1e-4)
    assert optimal_q("FrozenLake-v1", 0.99)[0].max() == pytest.approx(0.54203, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("env_id", "states", "error"), [("CliffWalking-v1", 37, 0.01), ("FrozenLake-v1", 16, 0.06)])
def test_the_table_agrees_with_value_iteration(script, env_id, states, error):
    table = trained(script, env_id=env_id, gamma=0.9, end_e=0.5, total_timesteps=200_000).table.numpy()
    assert table[:states] == pytest.approx(optimal_q(env_id, 0.9)[:states], abs=error)


@pytest.mark.parametrize("sarsa", [False, True])
@pytest.mark.slow
@pytest.mark.learning
def test_q_learning_walks_along_the_cliff_and_sarsa_keeps_away(script, sarsa):
    agent, env = trained(script, sarsa=sarsa, total_timesteps=30_000), gym.make("CliffWalking-v1")
    path = [env.reset(seed=0)[0]]
    while path[-1] != 47 and len(path) < 30:
        path.append(env.step(agent.act(path[-1]))[0])
    assert path[-1] == 47 and (30 in path) != sarsa  # 30 is at the edge, halfway along


def test_each_observation_has_a_row_of_its_own(script):
    space = OBSERVATIONS["choices"]()
    every = [(a, np.array([b, c]), np.array([d, e])) for a, b, c, d, e in itertools.product(
        (7, 8), range(2), range(3), range(2), range(2))]
    rows = script.StateNumbers(space)(torch.from_numpy(script.flatten(space, every)))
    assert rows.tolist() == list(range(48))
    with pytest.raises(ValueError, match="over ten million"):
        script.StateNumbers(spaces.MultiBinary(24))
