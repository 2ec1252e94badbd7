"""The contract: warm starts, callbacks, factories, and the kinds of evaluation."""

import copy
import functools
import inspect
from pathlib import Path
from unittest import mock

import pytest
import torch
from envs import Toy, ToyTeam
from exemptions import NO_EPISODES, OWN_PROBLEM, SUPERVISED, TEAMS
from groups import REPLAYING, VARIANTS
from held import at_each_turn
from kit import among, checkpoint, quickly

from benchmarks.report.runs import read_scalars

pytestmark = pytest.mark.usefixtures("undrawn")

RECORDS = {"validation_loss", "best_f1", "best_ndcg"}  # set on other data, so a warm start clears them


def same_weights(first, second):
    kept = [name for name in first.keys() - RECORDS if "reward_scaler" not in name]
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in kept)


@quickly({"ppo_discrete", "td3", "dqn", "maddpg", "bc", "dpo"})
def test_init_from_carries_the_weights_and_targets_start_as_their_copies(script):
    def look(held):
        if held["steps"] == 0 and not seen:
            seen.update({name: copy.deepcopy(part) for name, part in held.items() if isinstance(part, torch.nn.Module)})

    seen = {}
    script.finished_run("source")
    with at_each_turn(script, look):
        script.tiny_run(init_from="source", seed=3, total_timesteps=32, **script.own_flags(eval_episodes=0))
    started = seen["agent"].state_dict()
    measured_anew = {name: part for name, part in started.items() if "scaler" in name}
    assert same_weights(started, checkpoint("source")["agent"] | measured_anew)
    twins = [part for name, part in seen.items() if name.startswith(("target", "learner"))]
    assert bool(twins) == (script.name in REPLAYING - {"crossq", "gail"} | SUPERVISED - {"dpo"})
    for twin in twins:
        assert any(same_weights(twin.state_dict(), module.state_dict()) for module in seen["agent"].modules())


@among(VARIANTS)
def test_a_callback_follows_each_evaluation(script):
    script.finished_run()
    assert script.called_back_at == list(read_scalars(Path("run"))["eval/return"][0])


@among(VARIANTS - NO_EPISODES)
def test_no_episodes_means_no_evaluation(script):
    result = script.tiny_run(eval_episodes=0, eval_every=16, total_timesteps=32)
    assert (result["status"], result["eval_returns"]) == ("finished", []) and not Path("run/best.pt").exists()
    assert not [tag for tag in read_scalars(Path("run")) if tag.startswith("eval/")]


@quickly({"ppo_discrete", "alphazero", "grpo"}, VARIANTS - NO_EPISODES - {"dpo"})  # its evaluation generates nothing
def test_evaluation_samples_on_request(script):
    script.finished_run()
    name = "act_on_many" if hasattr(script.Agent, "act_on_many") else "act"
    act = getattr(script.Agent, name)
    for greedy in (True, False):
        with mock.patch.object(script.Agent, name, autospec=True, side_effect=act) as spy:
            assert script.reopen("--play", "run", *[] if greedy else ["--no-eval-greedy"]).code == 0
        calls = [inspect.signature(act).bind(*call.args, **call.kwargs).arguments for call in spy.call_args_list]
        assert calls and all(call.get("greedy", True) for call in calls) == greedy


@among(VARIANTS - OWN_PROBLEM)
def test_a_factory_makes_the_environments_whose_steps_stay_within_the_budget(script):
    factory = functools.partial(ToyTeam if script.name in TEAMS else Toy, **script.toy_options(log="log"))
    flags = {name: value for name, value in script.flags(total_timesteps=65).items() if not name.startswith("env_")}
    assert script.train(script.Args(**flags), env=factory)["steps"] == 64
    assert len(Path("log").read_text().splitlines()) - 2 * 5 == (0 if script.name in SUPERVISED else 64)
