"""Imitation: its mathematics, the files of demonstrations, and plainrl record."""

from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from envs import Toy
from exemptions import IMITATORS
from hypothesis import given
from hypothesis import strategies as st
from kit import ENVS, checkpoint, edited_copy, only, plainrl, toy_demos, weights
from minari.data_collector import EpisodeBuffer

from benchmarks.run.record import as_arrays, play_episode
from benchmarks.scripts import load_script

imitators = only(*sorted(IMITATORS))


def test_shaping_adds_up_to_minus_the_first_potential(copies):
    @given(st.lists(st.floats(-9, 9), min_size=2, max_size=9), st.floats(0.1, 1))
    def holds(potentials, gamma):
        h, last = torch.tensor(potentials, dtype=torch.double), torch.eye(len(potentials) - 1)[-1]
        f = copies("airl").shaped_reward(0, h[:-1], h[1:], last.double(), gamma)
        assert sum(gamma**t * f[t] for t in range(len(f))) == pytest.approx(-potentials[0], abs=1e-9)

    holds()


@only("airl")
def test_the_learned_reward_reads_the_action_unless_it_is_state_only(script):
    for state_only in (False, True):
        script.tiny_run(state_only=state_only, run_dir=str(state_only))
        agent = script.load_agent(str(state_only))
        assert len({agent.reward(np.zeros(3), action) for action in (-1, 0, 1)}) == (1 if state_only else 3)
    with pytest.raises(ValueError, match="needs an action"):
        script.load_agent("False").reward(np.zeros(3))


@only("bc")
def test_cloning_keeps_the_policy_that_was_best_on_held_out_steps(script):
    """The actions are random, so all that training gains is overfitting."""
    script.tiny_run(total_timesteps=4000, learning_rate=0.03, validation_fraction=0.25)
    saved, agent = checkpoint(), script.load_agent("run")
    obs, action = agent.normalizer(saved["demos"]["obs"][30:]), saved["demos"]["action"][30:]
    kept = script.cloning_loss(agent.actor, obs, action).item()
    agent.actor.load_state_dict(saved["learner"])
    assert agent.validation_loss.item() == pytest.approx(kept) and kept < script.cloning_loss(agent.actor, obs, action)


@imitators
def test_scrambling_the_reward_changes_no_weight(script):
    results = [script.tiny_run(options={"reward_scale": scale}, run_dir=str(scale), eval_every=32)
               for scale in (1, -77)]
    assert torch.equal(weights("1"), weights("-77")) and results[0]["eval_returns"] != results[1]["eval_returns"]


@pytest.mark.slow
@imitators
def test_an_expert_who_ends_episodes_quickly_is_imitated(script):
    env = gym.make("CartPole-v1")
    np.savez("left.npz", **as_arrays(play_episode(env, lambda obs, info: 0, seed, 500)[0] for seed in range(20)))
    result = script.train(script.Args(demos="left.npz", total_timesteps=20_000, run_dir="run", eval_every=0))
    assert np.mean(result["eval_returns"]) < 10.5  # always pushing left lasts 9.4 steps, and random pushes 22


@only("gail")
def test_bad_demonstrations_are_refused_by_name(script):
    good = dict(np.load(toy_demos(Path())))
    spoiled = good["next_observations"].copy()
    spoiled[7, 1] = np.nan
    for changes, words in [
            ({name: array[:0] for name, array in good.items()}, "`observations` has no rows"),
            ({"next_observations": spoiled}, "`next_observations` is not finite in row 7"),
            ({"observations": good["observations"][:, :2]}, "`observations` has shape (40, 2)"),
            ({"actions": good["actions"][1:]}, "`actions` has shape (39,)"),
            ({"actions": good["actions"] + 1}, "`actions` is outside"), ({"actions": None}, "no array `actions`"),
            ({"terminated": np.array([{}] * 40)}, "`terminated` in bad.npz is damaged, or is not numbers")]:
        np.savez("bad.npz", **{name: array for name, array in (good | changes).items() if array is not None})
        code, _, err = script.cli(*script.words(demos="bad.npz"))
        assert code == 2 and words in err and not Path("run").exists()
    Path("text.npz").write_text("hello")
    for demos, words in [("text.npz", "not an .npz"), ("missing.npz", "no file"), (None, "plainrl record")]:
        assert words in script.cli(*script.words(demos=demos)).err


@only("gail")
def test_a_run_resumes_without_its_file_of_demonstrations(script):
    script.tiny_run(demos=(file := toy_demos(Path())))
    Path(file).unlink()
    assert script.resume(total_timesteps=96)["steps"] == 96


@only("bc")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_data_set_gives_what_the_same_npz_gives(script, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    arrays, env = np.load(toy_demos(Path())), Toy("discrete")
    episodes = [EpisodeBuffer(
        observations=np.vstack([arrays["observations"][rows][:1], arrays["next_observations"][rows]]),
        actions=arrays["actions"][rows], rewards=[0.0] * 5, terminations=arrays["terminated"][rows].tolist(),
        truncations=arrays["truncated"][rows].tolist()) for rows in np.arange(40).reshape(8, 5)]
    minari.create_dataset_from_buffers("toy/random-v0", episodes, observation_space=env.observation_space,
                                       action_space=env.action_space)
    script.tiny_run(demos="toy/random-v0", run_dir="from_minari")
    script.tiny_run()
    assert torch.equal(weights("from_minari"), weights())
    assert "nor a local Minari" in script.cli(*script.words(demos="toy/other-v0", run_dir="other")).err


@pytest.mark.parametrize(("teacher", "options"), [
    ("ppo_lstm", {"actions": "discrete", "observations": "nested"}), ("td3", {"actions": "box", "reuse": True})])
def test_record_writes_what_an_imitator_reads(copies, teacher, options):
    copies(teacher).tiny_run(options=options)
    code, out, _ = plainrl("record", "run", "--env-id", f"{ENVS}:Toy", "--episodes", 3, "--out", "new/demos.npz")
    demos = np.load("new/demos.npz")
    assert code == 0 and "15 steps" in out and demos["terminated"].tolist() == [0, 0, 0, 0, 1] * 3
    assert np.array_equal(demos["observations"][1:5], demos["next_observations"][:4])
    assert not np.array_equal(demos["observations"][0], demos["next_observations"][0])
    assert copies("bc").tiny_run(options=options, demos="new/demos.npz", run_dir="clone")["status"] == "finished"
    for words, complaint in [(["run", "--out", "new/demos.npz"], "exists"), (["run", "--out", "a.txt"], ".npz"),
                             (["nowhere", "--out", "a.npz"], "no nowhere")]:
        code, _, err = plainrl("record", *words)
        assert code == 2 and complaint in err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["airl", "gail"])
def test_the_default_task_cannot_be_solved_blind(name):
    """`plainrl regress` shows that the sighted scripts pass -250 by then."""
    blind = load_script(edited_copy(name, "with_absorbing_state(logits,", "with_absorbing_state(0 * logits,"))
    result = blind.train(blind.Args(run_dir="run", eval_every=0, discriminator_updates=1))
    assert np.mean(result["eval_returns"]) < -800


@only("gail")
def test_cartpole_has_its_own_demonstrations_and_is_the_default_beside_a_file(script):
    tiny = script.flags(env_id="CartPole-v1", demos=None, eval_episodes=0)
    assert script.train(script.Args(**tiny))["status"] == "finished"
    np.savez("pole.npz", **script.built_in_steps(gym.make("CartPole-v1"), "CartPole-v1"))
    del tiny["env_id"]
    assert script.train(script.Args(**tiny | {"demos": "pole.npz", "run_dir": "file"}))["env_id"] == "CartPole-v1"
    assert torch.equal(weights("file"), weights())
