"""plainrl record: which environment it opens, and what a run may have it import."""

from pathlib import Path

import numpy as np
from kit import ENVS, plainrl

RECORD = ["record", "run", "--episodes", 2, "--out", "demos.npz"]


def test_a_function_is_called_only_if_it_is_named_again(copies):
    Path("mine.py").write_text("import gymnasium\ndef make():\n    return gymnasium.make('CartPole-v1')")
    copies("vpg").tiny_run(env_id="mine.py:make")
    code, _, err = plainrl(*RECORD)
    assert code == 2 and "--env-id mine.py:make" in err
    assert plainrl(*RECORD, "--env-id", "mine.py:make").code == 0


def test_env_kwargs_are_merged_with_the_saved_ones(copies):
    copies("vpg").tiny_run(options={"actions": "box"})
    assert plainrl(*RECORD, "--env-id", f"{ENVS}:Toy", "--env-kwargs", '{"max_episode_steps": 2}').code == 0
    actions = np.load("demos.npz")["actions"]
    assert len(actions) == 4 and actions.dtype.kind == "f"


def test_an_environment_that_does_not_fit_is_refused_by_name(copies):
    copies("vpg").tiny_run(env_id="CartPole-v1")
    Path("many.py").write_text("import gymnasium\ndef make():\n    return gymnasium.make_vec('CartPole-v1', 2)")
    for words, complaint in [(["--env-id", "many.py:make"], "vector environment"),
                             (["--env-id", "Acrobot-v1"], "Discrete(3)"), (["--env-kwargs", "[]"], "JSON object")]:
        code, _, err = plainrl(*RECORD, *words)
        assert code == 2 and complaint in err and not Path("demos.npz").exists()


def test_a_script_with_its_own_problem_is_refused(copies):
    copies("ppo_snake").tiny_run()
    assert "a problem of its own" in plainrl(*RECORD).err
