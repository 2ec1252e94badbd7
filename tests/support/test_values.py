"""How flags are read, and which values are refused."""

from pathlib import Path

import numpy as np
import pytest
from kit import ENVS, assert_refused, checkpoint, only, read

pytestmark = pytest.mark.usefixtures("undrawn")


@only("ppo_discrete")
def test_bad_values(script):
    for name, value in [("gamma", 1.5), ("gamma", float("nan")), ("learning_rate", -1.0), ("num_envs", 0), ("seed", -1),
                        ("hidden_sizes", [8, 0]), ("eval_episodes", -1), ("device", "cuda:99"), ("device", "abacus"),
                        ("total_timesteps", 3), ("env_id", "Nowhere-v0"), ("env_id", "missing.py:Env"),
                        ("env_id", "no_module:Env-v0"), ("env_id", f"{ENVS}:Missing"), ("video", "a.gif")]:
        assert_refused(script, "--" + name.replace("_", "-"), **{name: value})
    assert_refused(script, "colour", env_kwargs=script.toy_options() | {"colour": 1})


@only("ppo_discrete")
def test_python_values_that_a_checkpoint_cannot_hold(script):
    for value in (abs, {3}):
        with pytest.raises(ValueError, match="Cannot save"):
            script.tiny_run(env_kwargs={"fault": value})


@only("ppo_discrete")
def test_flags_that_do_not_parse(script):
    for words in (["--gama", "1"], ["--env-kwargs", "{a: 1}"], ["--env-kwargs", "[1]"], ["--total-timesteps", "1.5"]):
        code, out, err = script.cli(*words)
        assert code == 2 and words[0] in out + err
    assert not list(Path().iterdir())


@only("ppo_discrete")
def test_budgets_parse_in_any_spelling(script):
    for spelling in ("6.4e1", "6_4", "6.4E1"):
        assert script.cli(*script.words(total_timesteps=spelling, run_dir=f"r{spelling}")).code == 0
        assert read(f"r{spelling}/config.json")["total_timesteps"] == 64


@only("ppo_discrete", "ddpg_portfolio")
def test_python_callers_may_pass_floats_paths_and_numpy_values(script):
    result = script.tiny_run(total_timesteps=6.4e1, run_dir=Path("run"), seed=np.int64(3), hidden_sizes=(4,),
                             learning_rate=np.float32(0.125))
    assert result["steps"] == 64 and checkpoint()["args"]["learning_rate"] == 0.125
