"""The examples for Unity and OpenSim, as far as each can be run without a build or a download."""

import os
import shlex
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from kit import ROOT, only

from examples.unity import Unity

CLIENT_PYTHON = ROOT / ".venv-unity/bin/python"
MODEL = os.environ.get("OPENSIM_MODEL")


def agent(number, obs, reward=0, **more):
    return {"id": number, "obs": [obs], "reward": reward} | more


def scene(monkeypatch, *messages):
    """Agents 7 and 8 start at 0.7 and 0.8, and each message is a list of decisions and a list of endings."""
    start, sent = {"decisions": [agent(7, 0.7), agent(8, 0.8)]}, []
    answers = iter([{"features": 1, "continuous": 1, "branches": []}, start, start,
                    *({"decisions": decisions, "endings": endings} for decisions, endings in messages)])
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: None)
    monkeypatch.setattr(Unity, "close_extras", lambda _: None)
    monkeypatch.setattr(Unity, "ask", lambda _, **request: sent.append(request.get("actions")) or next(answers))
    env = Unity("build", "python")
    env.reset()
    sent.clear()
    return env, sent


@pytest.mark.parametrize(("interrupted", "new_id"), [(False, 7), (True, 9)])
def test_an_agent_that_ends_between_decisions_keeps_its_slot(monkeypatch, interrupted, new_id):
    env, sent = scene(monkeypatch, ([], [agent(7, 1, 5, interrupted=interrupted)]),
                      ([agent(8, 2, 3), agent(new_id, 4, 100)], []), ([agent(new_id, 5, 1), agent(8, 6, 2)], []))
    obs, reward, terminated, truncated, info = env.step(np.array([[-1], [1]]))
    assert (obs.tolist(), reward.tolist(), info["final_obs"][0]) == ([[4], [2]], [5, 3], 1)
    assert (terminated.tolist(), truncated.tolist()) == ([not interrupted, False], [interrupted, False])
    obs, reward, *_, info = env.step(np.array([[-0.5], [0.5]]))
    assert (obs.tolist(), reward.tolist(), info["_final_obs"].any()) == ([[5], [6]], [1, 2], False)
    assert sent == [[[-1], [1]], [], [[0.5], [-0.5]]]  # in the order in which the agents asked


def test_an_agent_that_asks_early_repeats_its_action_and_keeps_its_rewards(monkeypatch):
    env, sent = scene(monkeypatch, ([agent(8, 1, 3)], []), ([agent(7, 2, 1), agent(8, 3, 4)], []))
    obs, reward, *_ = env.step(np.array([[-1], [1]]))
    assert (obs.tolist(), reward.tolist(), sent) == ([[2], [3]], [1, 7], [[[-1], [1]], [[1]]])


@pytest.mark.parametrize(("decisions", "words"), [([agent(7, 0)], "no decision"), ([agent(9, 0)], "has joined")])
def test_a_scene_whose_agents_come_or_go_is_refused(monkeypatch, decisions, words):
    env, _ = scene(monkeypatch, *[(decisions, [])] * 1000)
    with pytest.raises(RuntimeError, match=words):
        env.step(np.zeros((2, 1)))


@pytest.fixture
def mocked_python():
    if not CLIENT_PYTHON.exists():
        pytest.skip("`make unity-client` installs Unity's client")
    words = shlex.join([str(CLIENT_PYTHON), str(ROOT / "tests/fixtures/unity_mock.py")])
    (file := Path("python").resolve()).write_text(f'#!/bin/sh\nexec {words} "$@"\n')
    file.chmod(0o755)
    return str(file)


@only("ppo_continuous", "ppo_discrete")
def test_training_through_unitys_own_client(script, mocked_python):
    """Of the mock's 20 agents, one is always done and never decides. The others see (1, 2, 3) and earn 1.

    Their group earns 0.5.
    """
    kind = script.name.removeprefix("ppo_")
    env = Unity(kind, mocked_python)
    assert env.single_action_space == (spaces.MultiDiscrete([3, 2]) if kind == "discrete" else spaces.Box(-1, 1, (2,)))
    env.reset()
    obs, reward, *_ = env.step(env.action_space.sample())
    env.close()
    assert (obs.tolist(), reward.tolist(), env.client.returncode) == ([[1, 2, 3]] * 19, [1.5] * 19, 0)
    result = script.tiny_run(env_id=f"{ROOT}/examples/unity.py:Unity", eval_episodes=0, total_timesteps=19 * 8,
                             env_kwargs={"build": kind, "python": mocked_python})
    assert (result["status"], result["steps"]) == ("finished", 19 * 8)


def test_the_clients_error_is_passed_on(mocked_python, capfd):
    with pytest.raises(RuntimeError, match="has ended"):
        Unity("continuous", mocked_python, behavior="Walker")
    assert "behaviours as `behavior`: RealFakeBrain" in capfd.readouterr().err


@pytest.mark.skipif(not MODEL, reason="it needs the opensim extra, and the path of the model in OPENSIM_MODEL")
def test_the_runner_obeys_its_muscles_is_paid_its_progress_and_falls():
    from examples.learning_to_run import LearningToRun
    env, rewards, fallen = LearningToRun(MODEL), [], False
    first, _ = env.reset()
    action = np.float32([1, 0, 0] * 5 + [0, 0, 1])
    while not fallen:
        obs, reward, fallen, *_ = env.step(action)
        rewards.append(reward)
    assert obs[17:35] == pytest.approx(action, abs=0.1) and len(rewards) < 300
    assert -0.22 < max(obs[43], obs[47]) < -0.2 and obs[1] > 0.65  # the toes, from the pelvis: it is a dive
    assert sum(rewards) == pytest.approx(env.forward.getValue(env.state))
    assert env.reset()[0].tolist() == first.tolist() and list(Path().iterdir()) == []
    long_step = LearningToRun(MODEL, step_seconds=5).step(action)
    assert long_step[1:3] == (pytest.approx(sum(rewards), abs=1e-3), True)  # it ends at the fall
    env.reset()
    env.forward.setValue(env.state, 5)  # the feet go with it
    assert not env.has_fallen()
    env.height.setValue(env.state, 0.64)
    assert env.has_fallen()
