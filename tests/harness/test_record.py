"""plainrl record: which environment it opens, and what a run may have it import."""

import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from kit import ENVS, plainrl

from benchmarks.scripts import find_script

RECORD = ["record", "run", "--episodes", 2, "--out", "demos.npz"]
REGISTERS = """
import gymnasium
gymnasium.register("AtHome-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=3)
"""
# What sets a script of version 0.1 apart: it has only Args, and does not look in the run's home.
AS_RELEASED = """
del Hyperparameters
make_env = lambda args: gym.make(args.env_id)
"""


def copy_with(name, lines):
    Path("mine").mkdir()
    Path("mine/copy.py").write_text(find_script(name).read_text(encoding="utf-8") + lines, encoding="utf-8")
    return "mine/copy.py"


@pytest.fixture
def train_elsewhere(copies, monkeypatch):
    """Makes `run` here, with its home in the folder `home`, which is left off sys.path."""
    def train(**flags):
        with monkeypatch.context() as patch:
            patch.chdir("home"), patch.setattr(sys, "path", list(sys.path))
            copies("vpg").tiny_run(**flags)
        shutil.move("home/run", "run")

    Path("home").mkdir()
    return train


@pytest.mark.parametrize("env_id", ["CartPole-v1", "json:CartPole-v1"])
@pytest.mark.parametrize("lines", ["", AS_RELEASED], ids=["present", "released"])
def test_the_home_of_a_run_stays_off_the_path(train_elsewhere, lines, env_id):
    train_elsewhere(env_id=env_id)
    Path("home/json.py").touch()
    assert plainrl(*RECORD, "--script", copy_with("vpg", lines)).code == 0
    assert str(Path("home").resolve()) not in sys.path


@pytest.mark.parametrize("lines", ["", AS_RELEASED], ids=["present", "released"])
def test_a_module_that_lies_in_the_home_is_found(train_elsewhere, lines):
    Path("home/at_home.py").write_text(REGISTERS)
    train_elsewhere(env_id="at_home:AtHome-v0")
    del sys.modules["at_home"]
    out = plainrl(*RECORD, "--script", copy_with("vpg", lines)).out
    sys.modules.pop("at_home", None), gymnasium.registry.pop("AtHome-v0")
    assert "Wrote 6 steps" in out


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
    vector = copy_with("vpg", """
def make_env(args):
    env = gym.make_vec(args.env_id, 2)
    env.slots = [0, 1]
    return env
""")
    for words, complaint in [(["--script", vector], "vector environment"), (["--env-id", "Acrobot-v1"], "Discrete(3)"),
                             (["--env-kwargs", "[]"], "JSON object")]:
        code, _, err = plainrl(*RECORD, *words)
        assert code == 2 and complaint in err and not Path("demos.npz").exists()


def test_a_script_with_its_own_problem_takes_no_env_id(copies):
    copies("ppo_snake").tiny_run()
    assert "ppo_snake has no --env-id" in plainrl(*RECORD, "--env-id", "CartPole-v1").err


@pytest.mark.parametrize("command", ["record", "run", "regress"])
def test_a_command_that_imports_a_runs_environment_says_so(command):
    assert "runs that you trust" in " ".join(plainrl(command, "--help").out.split())
