"""The multi-agent scripts, on teams of more than one."""

from pathlib import Path

import pytest
from exemptions import TEAMS
from kit import checkpoint, only, plainrl

from benchmarks.report.runs import read_scalars

teams = only(*sorted(TEAMS))


@teams
def test_the_joint_state_by_hand(script):
    env = script.env(script.Args(env_id="benchmarks.check.team_envs:Secret"))
    layout = script.Layout(env.observation_space)
    assert layout.state({"b": 2, "a": 1}).tolist() == [[0, 1, 0, 0, 0, 1, 0, 1, 1]]
    assert layout.state({"b": 0}).tolist() == [[0, 0, 0, 1, 0, 0, 0, 0, 1]]
    with pytest.raises(ValueError, match="keys among"):
        layout.state({"c": 0})


@teams
@pytest.mark.parametrize("actions", ["discrete", "box"])
def test_unequal_agents_that_finish_early_are_each_logged(script, actions):
    result = script.tiny_run(env_id="benchmarks.check.team_envs:EarlyExit", env_kwargs={"actions": actions})
    assert (result["eval_returns"], result["metrics"]) == ([4, 4], {"return_a": 1, "return_b": 3})
    scalars = read_scalars(Path("run"))
    assert [set(scalars[f"charts/{tag}"][1]) for tag in ("return_a", "return_b", "episodic_return")] == [{1}, {3}, {4}]
    team = script.load_agent("run")
    assert list(team.act({"b": 1})) == list(team.value({"b": 1})) == ["b"]
    assert "several agents" in plainrl("record", "run", "--out", "demos.npz").err


@teams
@pytest.mark.parametrize("module", ["simple_spread_v4", "simple_tag_v4", "simple_adversary_v3"])
@pytest.mark.slow
def test_particle_tasks(script, module):
    result = script.tiny_run(env_id=f"mpe2.{module}", env_kwargs={"continuous_actions": True, "max_episode_steps": 4})
    assert sum(result["metrics"].values()) == pytest.approx(sum(result["eval_returns"]) / 2)
    assert set(read_scalars(Path("run"))["charts/episodic_length"][1]) == {4}


@teams
def test_a_gymnasium_id_is_refused_with_an_example(script):
    code, _, err = script.cli("--env-id", "CartPole-v1")
    assert code == 2 and "mpe2.simple_spread_v4" in err


@only("mappo")
@pytest.mark.parametrize(("share", "distinct"), [(True, 2), (False, 4)])
def test_like_agents_share_parameters_by_flag(script, share, distinct):
    script.tiny_run(env_id="mpe2.simple_tag_v4", share_parameters=share)
    assert len({checkpoint()["agent"][f"actors.{i}.logits.0.weight"].sum().item() for i in range(4)}) == distinct
