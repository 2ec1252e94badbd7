"""Making and stepping environments."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from exemptions import OWN_PROBLEM, PIXELS, TEAMS
from groups import REPRESENTATIVES
from kit import ENVS, among, assert_refused, checkpoint, only, read, weights

from benchmarks.report.runs import read_scalars


@only("ppo_discrete", "maddpg")
def test_an_environment_file_is_imported_once(script):
    Path("mine.py").write_text(ENVS.read_text() + "\nprint('imported')")
    words = script.words(env_id=f"mine.py:{script.toy}", env_kwargs=script.toy_options())
    assert script.cli(*words).out.count("imported") == 1


@among(REPRESENTATIVES - OWN_PROBLEM - TEAMS, slow=PIXELS)
def test_env_id_forms(script):
    assert script.tiny_run(env_id=script.defaults["env_id"], env_kwargs={"max_episode_steps": 3})["steps"] == 64
    assert set(read_scalars(Path("run"))["charts/episodic_length"][1]) == {3}
    module = f"envs_of_{script.name}"
    shutil.copy(ENVS, f"{module}.py")
    with open(f"{module}.py", "a") as file:
        file.write(f"\ngym.register('{script.name}-v0', Toy)\n")
    options = script.toy_options()
    assert script.tiny_run(env_id=f"{module}:{script.name}-v0", env_kwargs=options, run_dir="module")["steps"] == 64


@only("ppo_discrete", "ppo_atari")
def test_missing_extras(script, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    assert_refused(script, "pip install", env_id="LunarLander-v3")
    script.tiny_run()
    monkeypatch.setitem(sys.modules, "imageio.v3", None)
    code, _, err = script.reopen("--play", "run", "--video", "a.gif")
    assert code == 2 and "pip install" in err


@among(REPRESENTATIVES - OWN_PROBLEM)
def test_what_an_environment_cannot_be(script):
    assert_refused(script, "Text", options={"observations": "text"})
    assert_refused(script, "colour", options={"colour": 1})
    assert_refused(script, "--env-id", env_id="Nowhere-v0")


@only("ppo_discrete", "maddpg")
def test_a_name_from_a_checkpoint_is_never_called(script):
    script.finished_run()
    saved = checkpoint()
    for env_id in (f"{ENVS}:not_an_environment", "envs:not_an_environment", "main"):
        torch.save(saved | {"args": saved["args"] | {"env_id": env_id}}, "run/checkpoint.pt")
        assert script.cli("--play", "run").code == 2
    assert not Path("called").exists()


@pytest.mark.parametrize("fault", ["reward", "observation"])
@among(REPRESENTATIVES - OWN_PROBLEM)
def test_a_value_that_is_not_finite(script, fault):
    if script.name in PIXELS and fault == "observation":
        pytest.skip("bytes are always finite")
    code, _, err = script.cli(*script.words(options={"fault": fault, "fault_at": 19}, checkpoint_every=0))
    assert code == 1 and fault in err and "is not finite" in err, err
    assert read("run/result.json")["status"] == "failed"
    assert checkpoint()["steps"] == 32 and weights().isfinite().all()


@among(REPRESENTATIVES - OWN_PROBLEM)
def test_a_reused_observation_array_changes_nothing(script):
    script.tiny_run(run_dir="copied", eval_episodes=0)
    script.tiny_run(options={"reuse": True}, run_dir="reused", eval_episodes=0)
    assert torch.equal(weights("copied"), weights("reused"))


@only("ppo_discrete", "sac_continuous", "mappo", "ppo_atari")
def test_subprocesses_give_the_same_run(script):
    script.tiny_run(run_dir="here")
    script.tiny_run(run_dir="there", async_envs=True)
    assert torch.equal(weights("here"), weights("there"))


@pytest.mark.slow
@only("ppo_discrete")
def test_an_episode_that_never_ends_gives_no_score_and_stops_no_run(script, capsys):
    result = script.tiny_run(options={"length": -1, "observations": "scalar"})
    assert (result["status"], result["eval_returns"]) == ("finished", []) and not Path("run/best.pt").exists()
    assert "max_episode_steps" in capsys.readouterr().out
