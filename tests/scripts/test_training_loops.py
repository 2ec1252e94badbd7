"""Faults of the loop that the unit tests and `plainrl check` would not show."""

import gc
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from exemptions import IMITATORS, OWN_PROBLEM, PIXELS
from groups import CLIPPED, GAE
from held import at_each_turn
from kit import among, checkpoint, only, weights
from torch.overrides import TorchFunctionMode

from benchmarks.check.probe_envs import Absorb, Chain, Idle, Masked
from benchmarks.check.subject import Subject
from benchmarks.report.runs import read_scalars


@pytest.mark.slow
@among(GAE - OWN_PROBLEM - IMITATORS - PIXELS)  # a shared torso is too noisy for this
@pytest.mark.parametrize("flags", [{"gae_lambda": 1.0}, {"gae_lambda": 0.95, "num_steps": 1, "num_envs": 23}])
def test_chain_values_for_other_lambdas_and_one_step_rollouts(script, flags):
    trained = Subject(script.path, Path()).train(Chain, 150, **flags)
    assert [trained.value(0), trained.value(0, 1), trained.value(0, 1, 2)] == pytest.approx([0.81, 0.9, 1], abs=0.06)


@pytest.mark.slow
@only("dqn", "sac_continuous")
def test_a_buffer_that_wraps_keeps_the_last_observation_of_each_episode(script):
    trained = Subject(script.path, Path()).train(Absorb, 200, buffer_size=50, norm_reward=False)
    assert [trained.value(0), trained.value(1)] == pytest.approx([9, 10], abs=0.5)


@only("sac_continuous")
def test_stretching_the_bounds_changes_nothing(script):
    narrow, wide = (Subject(script.path, Path()).train(Idle, 5, {"bound": bound}, alpha=0.1) for bound in (1, 10))
    assert torch.equal(weights(narrow.folder), weights(wide.folder))
    assert wide.action(0) == pytest.approx(10 * narrow.action(0), abs=1e-5)


@only("sac_continuous")
def test_a_random_restart_is_a_truncation_and_spares_evaluation(script):
    result = script.tiny_run(options={"log": "log.txt"}, restart_probability=1.0)
    *_, terminated, truncated = checkpoint()["buffer"]["columns"]
    assert truncated.all() and not terminated.any()
    assert len(Path("log.txt").read_text().splitlines()) == result["steps"] + 2 * 5


@only("sac_continuous")
def test_the_temperature_carries_on_after_a_resume(script):
    script.tiny_run(total_timesteps=400, learning_rate=2e-3)
    before = checkpoint()["agent"]["log_alpha"]
    script.resume(total_timesteps=408)
    assert 0 < abs(checkpoint()["agent"]["log_alpha"] - before) < 0.01 < abs(before - np.log(script.defaults["alpha"]))


@only("ppo_discrete")
def test_large_rewards_do_not_silence_the_actor(script):
    script.tiny_run(options={"reward_scale": 1e5}, total_timesteps=2048, num_steps=32, learning_rate=0.01)
    agent = script.load_agent("run")
    assert np.mean([agent.act(np.zeros(3), greedy=False) == 1 for _ in range(200)]) > 0.6


@only("ppo_discrete")
def test_one_legal_action_has_entropy_zero(script):
    trained = Subject(script.path, Path()).train(Masked, 2, {"legal": 1})
    assert read_scalars(trained.folder)["losses/entropy"][1][0] == 0 and weights(trained.folder).isfinite().all()


@among(CLIPPED - {"ppo_graph_explainer"})  # its updates differ in number
def test_the_ratio_is_one_in_the_first_minibatch_of_every_update(script):
    with mock.patch.object(script.module, "clipped_surrogate_loss", wraps=script.clipped_surrogate_loss) as loss:
        script.tiny_run(learning_rate=0.03, eval_episodes=0)
    largest = np.array([call.args[0].abs().max().item() for call in loss.call_args_list]).reshape(4, 4)
    assert largest[:, 0].max() < 1e-5 < largest[:, -1].min()


@only("ppo_lstm")
def test_training_replays_the_memory_that_the_rollout_had(script):
    acted, replayed, policy = [], [], script.CategoricalPolicy

    def spy(method, seen):
        return mock.patch.object(policy, method.__name__, lambda self, x, *a: seen.append(x) or method(self, x, *a))

    with spy(policy.sample, acted), spy(policy.log_prob_and_entropy, replayed):
        script.tiny_run(update_epochs=1, num_minibatches=1)
    torch.testing.assert_close(torch.stack(acted), torch.cat(replayed[::2]))


@only("dqn")
def test_target_copies_do_not_wait_for_a_common_multiple(script):
    with mock.patch.object(torch.nn.Sequential, "load_state_dict") as copy:
        script.tiny_run(options={"length": 500}, num_envs=10, train_frequency=1, target_network_frequency=51,
                        total_timesteps=510, learning_starts=0, updates_per_step=0.01, eval_episodes=0)
    assert copy.call_count == 10


@only("td3")
def test_the_actor_is_updated_half_as_often_as_the_critics(script):
    script.tiny_run()
    assert [checkpoint()[f"{name}_optimizer"]["state"][0]["step"] for name in ("critic", "actor")] == [12, 6]


@only("ddpg")
def test_a_history_never_crosses_an_episode_start(script):
    script.tiny_run(num_envs=1, history=3)
    obs, _, _, next_obs, *_ = (column.view(64, 3, 3) if column.shape[-1] == 9 else column
                               for column in checkpoint()["buffer"]["columns"])
    for t in range(64):
        assert torch.equal(obs[t], obs[t, -1].expand(3, 3) if t % 5 == 0 else next_obs[t - 1])
        assert torch.equal(next_obs[t, :2], obs[t, 1:])


def test_no_curiosity_is_plain_a2c(copies):
    plain = copies("a2c")
    same = {name: plain.defaults[name] for name in ("learning_rate", "gamma", "gae_lambda", "ent_coef", "rmsprop_eps")}
    plain.tiny_run(run_dir="plain")
    copies("a2c_icm").tiny_run(curiosity_coef=0.0, final_ent_coef=same["ent_coef"], **same)
    assert torch.equal(weights("plain"), weights())


class HostReads(TorchFunctionMode):
    """Counts the calls for which the CPU would wait on a GPU."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        waits = function.__name__ in ("item", "tolist", "cpu", "numpy", "nonzero", "__bool__", "__float__", "__int__")
        self.count += waits
        return function(*args, **kwargs or {})


@only("dqn", "ddpg", "td3", "sac_continuous", "naf", "ppo_discrete", "ppo_continuous", "ppo_atari", "ppo_snake")
def test_more_updates_make_no_more_waits_for_a_gpu(script):
    flag, counts = "updates_per_step" if "updates_per_step" in script.defaults else "update_epochs", []
    for updates in (1, 2):
        with HostReads() as reads:
            script.tiny_run(run_dir=f"run{updates}", total_timesteps=32, eval_episodes=0, **{flag: updates})
        counts.append(reads.count)
    assert counts[0] == counts[1] > 0


@only("dqn", "ddpg", "td3", "sac_continuous", "sac_discrete", "naf", "crossq")
def test_a_normaliser_that_is_off_draws_nothing_from_the_buffer(script):
    buffer = script.ReplayBuffer
    with mock.patch.object(buffer, "sample", autospec=True, side_effect=buffer.sample) as sample:
        script.tiny_run(norm_obs=False, batch_size=7)
    assert {call.args[1] for call in sample.call_args_list} == {7}


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
@only("sac_continuous", "ppo_lstm", "rainbow", "alphazero", "maddpg", "grpo")
def test_the_loop_keeps_nothing_from_its_steps(script):
    """Counts Python's objects, tensors among them: a list that kept one for each step of the environments shows."""
    def look(held):
        if held["steps"] >= 640 * (len(counts) + 1):  # by then the caches are warm
            gc.collect()
            counts.append(sys.getallocatedblocks())

    counts, quicker = [], {"updates_per_step": 0.05, "batch_size": 32, "validate_every": 1, "update_epochs": 1,
                           "num_steps": 32, "eval_episodes": 0}
    with at_each_turn(script, look):
        script.tiny_run(total_timesteps=1280, **script.own_flags(**quicker))
    assert counts[1] - counts[0] < 640 / 2
