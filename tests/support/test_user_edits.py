"""What a researcher does to a copy, and around `train`."""

import random
from collections import deque
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from kit import checkpoint, edited_copy, only, trusting, weights

from benchmarks.report.runs import read_scalars
from benchmarks.scripts import load_script


def edited(script, old, new):
    return load_script(edited_copy(script.name, old, new))


def generators():
    _, keys, position, *_ = np.random.get_state()
    return random.getstate(), keys.tolist(), position, torch.get_rng_state().tolist()


class Part:
    def __init__(self, state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def run_with(script, part, **flags):
    """A loop of one's own, in the place of `learn`."""
    def learn(run, args):
        with run.training(mine=part):
            pass

    with mock.patch.object(script.module, "learn", learn):
        script.train(script.Args(**flags))


@only("ppo_discrete")
def test_a_numpy_schedule_resumes(script):
    mine = edited(script, "(1 - run.steps / args.total_timesteps)", "np.cos(run.steps / args.total_timesteps)")
    mine.train(mine.Args(**script.flags()))
    assert checkpoint()["optimizer"]["param_groups"][0]["lr"] == pytest.approx(2e-3 * np.cos(48 / 64))
    assert mine.train(mine.Args(resume="run", **trusting(), total_timesteps=96))["steps"] == 96


@only("ppo_discrete")
def test_numpy_values_in_a_part_are_converted(script):
    state = {"array": np.arange(6)[::-2], np.int64(3): (np.float32(0.5), [np.True_])}
    run_with(script, Part(state), **script.flags())
    run_with(script, restored := Part({}), resume="run", **trusting())
    assert restored.state.pop("array").tolist() == [5, 3, 1] and restored.state == {3: [0.5, [True]]}


@only("ppo_discrete")
@pytest.mark.parametrize("value", [deque([1]), abs])
def test_anything_else_is_refused_by_name_at_the_first_save(script, value):
    with pytest.raises(ValueError, match=f"Cannot save a {type(value)}"):
        run_with(script, Part({"odd": value}), **script.flags())
    assert script.tiny_run()["status"] == "finished"


@only("ppo_discrete", "a3c_continuous", "ppo_distributed", "ppo_portfolio")
def test_train_leaves_the_callers_generators_alone(script):
    before = generators()
    script.tiny_run()
    assert generators() == before


@only("dqn")
@pytest.mark.parametrize("flags", [{"env_id": "Nowhere-v0"}, {"buffer_size": 10**13}, {"learning_rate": 1e30}])
def test_so_does_one_that_fails_before_during_or_after_its_setup(script, flags):
    before = generators()
    with pytest.raises((ValueError, FloatingPointError)):
        script.tiny_run(num_threads=2, **flags)
    assert generators() == before and torch.get_num_threads() == 1


@only("ppo_discrete")
def test_a_crash_in_an_edited_network_leaves_the_folder_unlocked(script):
    script.tiny_run()
    mine = edited(script, "self.critic = tanh_mlp(", "self.critic = tan_mlp(")
    with pytest.raises(NameError) as kept:  # as a notebook keeps its last traceback
        mine.train(mine.Args(resume="run", **trusting()))
    assert script.resume(total_timesteps=96)["steps"] == 96 and kept


@only("ppo_discrete")
def test_dropout_acts_in_training_and_not_in_evaluation(script):
    mine, modes = edited(script, "(layer, nn.Tanh())", "(layer, nn.Tanh(), nn.Dropout(0.5))"), set()
    act, update = mine.Agent.act_on_many, mine.update
    mine.Agent.act_on_many = lambda agent, *a: modes.add(("act", agent.critic[2].training)) or act(agent, *a)
    mine.update = lambda agent, *a: modes.add(("learn", agent.critic[2].training)) or update(agent, *a)
    mine.train(mine.Args(**script.flags(eval_every=16)))
    assert modes == {("act", False), ("learn", True)}
    agent = mine.load_agent("run")
    assert len({(agent.act(np.ones(3)), agent.value(np.ones(3))) for _ in range(30)}) == 1


@only("ppo_discrete")
def test_a_layer_that_the_user_froze_stays_in_eval_mode(script):
    seen = []
    mine = edited(script, "    with run.training(", "    agent.critic.eval()\n    with run.training(")
    mine.update = lambda a, *x, update=mine.update: seen.append((a.actor.training, a.critic.training)) or update(a, *x)
    mine.train(mine.Args(**script.flags(eval_every=16)))
    assert set(seen) == {(True, False)}


@only("ppo_discrete")
def test_the_log_takes_floats_and_numpy_values(script):
    mine = edited(script, "run.log(losses)", 'run.log({"a": 0.25, "b": np.float32(2), "c": 3})')
    mine.train(mine.Args(**script.flags()))
    assert [read_scalars(Path("run"))[f"losses/{name}"][1][0] for name in "abc"] == [0.25, 2, 3]


@only("ppo_discrete")
def test_a_new_hyperparameter_is_one_edit_and_an_older_checkpoint_takes_its_default(script):
    script.tiny_run(run_dir="older")
    mine = edited(script, "    gamma: Fraction", '    share: Fraction = 0.5  # Mine.\n    gamma: Fraction')
    with pytest.raises(ValueError, match="share"):
        mine.train(mine.Args(**script.flags(share=2)))
    mine.train(mine.Args(resume="older", **trusting("older"), total_timesteps=96))
    assert checkpoint("older")["args"]["share"] == 0.5 and weights("older").isfinite().all()


@only("ppo_discrete")
def test_a_gradient_that_spoils_the_weights_is_named_though_the_loss_was_finite(script):
    mine = edited(script, "loss = policy_loss + ", "loss = policy_loss + (0 * entropy).sqrt().sum() + ")
    with pytest.raises(FloatingPointError, match="is not finite"):
        mine.train(mine.Args(**script.flags()))
