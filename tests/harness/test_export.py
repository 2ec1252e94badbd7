"""plainrl export: the file, run by onnxruntime alone, acts as the agent does."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from envs import Toy
from exemptions import OWN_PROBLEM, PIXELS, TEAMS
from groups import BOUNDED, DISCRETE
from gymnasium import spaces
from kit import among, edited_copy, only, plainrl, trusting


def exported(*words):
    code, out, err = plainrl("export", "run", "--out", "policy.onnx", "--env-id", trusting()["env_id"], *words)
    assert code == 0 and "200 of 200" in out, err
    return onnxruntime.InferenceSession("policy.onnx")


def assert_acts_alike(script, **options):
    options = script.toy_options(**options)
    script.tiny_run(options=options, eval_episodes=0)
    session, agent, env = exported(), script.load_agent("run"), Toy(**options)
    env.reset(seed=5)
    for batch in (1, 3):
        seen = [env.observe() for _ in range(batch)]
        rows = np.array([spaces.flatten(env.observation_space, obs) for obs in seen], np.float32)
        blank = {"state": np.zeros((batch, 16), np.float32)} if script.name == "ppo_lstm" else {}
        for obs, action in zip(seen, session.run(["action"], {"obs": rows} | blank)[0], strict=True):
            getattr(agent, "reset", lambda: None)()
            assert action in env.action_space and action == pytest.approx(agent.act(obs), abs=1e-4)


EXPORTED = (BOUNDED | DISCRETE) - PIXELS - TEAMS - {"ppo_multimodal"}


@among(EXPORTED, slow=EXPORTED - {"sac_continuous"})
def test_the_file_takes_the_agents_actions(script):
    assert_acts_alike(script)


@pytest.mark.slow
@pytest.mark.parametrize(("script", "actions", "observations"), [
    ("ppo_continuous", "matrix", "nested"), ("td3", "whole", "pixels"), ("ppo_discrete", "multi", "discrete")],
    indirect=["script"])
def test_other_spaces(script, actions, observations):
    assert_acts_alike(script, actions=actions, observations=observations)


@only("ppo_discrete")
@pytest.mark.slow
def test_masks_are_an_input_if_the_environment_gives_them(script):
    script.tiny_run(env="MaskedParts", options={"form": "flat"})
    masks = np.array([[0, 1, 0, 0, 1, 0], [1, 0, 0, 0, 0, 1]], bool)
    (action,) = exported().run(None, {"obs": np.zeros((2, 3), np.float32), "action_mask": masks})
    assert action.tolist() == [[6, 1], [5, 2]]  # the parts start at 5 and -1


@pytest.mark.slow
@only("ddpg")
def test_a_history_is_the_state(script):
    script.tiny_run(history=2)
    _, state = exported().run(None, {"obs": np.float32([[7, 8, 9]]), "state": np.float32([[1, 2, 3, 4, 5, 6]])})
    assert state.tolist() == [[4, 5, 6, 7, 8, 9]]


@pytest.mark.slow
@only("td3")
@pytest.mark.parametrize(("new", "words"), [
    ("self.actor(x) * next(TURNS) if greedy", "in only"),
    ("torch.tensor(self.actor(x).numpy()) if greedy", "fails on")])
def test_a_file_that_acts_otherwise_is_not_kept(script, new, words):
    script.tiny_run()
    copy = edited_copy("td3", "self.actor(x) if greedy", new)
    turns = "itertools.chain([1] * 40, itertools.cycle([1, -1]))"  # loading checks its first actions
    copy.write_text(f"{copy.read_text()}\nimport itertools\nTURNS = {turns}\n")
    code, _, err = plainrl("export", "run", "--out", "out/policy.onnx", "--script", copy)
    assert code == 2 and words in err and list(Path("out").iterdir()) == [], err


@among(PIXELS | TEAMS | OWN_PROBLEM)
def test_a_script_that_cannot_be_exported_is_refused_by_name(script):
    code, _, err = plainrl("export", "run", "--out", "policy.onnx", "--script", script.name)
    assert code == 2 and f"{script.name} cannot be exported" in err


@pytest.mark.parametrize(("words", "cause"), [
    ("run --out policy.pt", ".onnx"), ("run --out kept.onnx", "exists already"), ("run --out a.onnx", "There is no"),
    ("run --out a.onnx --script dqn --masks", "takes no action masks")])
def test_a_bad_command_names_its_cause(words, cause):
    Path("kept.onnx").write_text("mine")
    code, _, err = plainrl("export", *words.split())
    assert code == 2 and cause in err and Path("kept.onnx").read_text() == "mine"
