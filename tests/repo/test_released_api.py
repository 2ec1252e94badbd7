"""What stood above the scripts' lines in a release is still there, and is called as it was. Never regenerate it."""

import ast
import inspect
import json
import operator
from pathlib import Path

from kit import ROOT, only, read

from benchmarks.report.runs import read_scalars

RELEASED = read(ROOT / "tests/fixtures/api_0.1.json")
RETUNED = {
    "actor_critic_multilabel": "dropout", "airl": "env_id", "gail": "env_id",
    "a2c": "gamma", "dqn": "learning_rate target_network_frequency end_e exploration_fraction batch_size",
    "ppo_continuous": "gamma gae_lambda ent_coef", "ppo_distributed": "gamma gae_lambda ent_coef",
    "naf": "temperature", "ppo_discrete": "learning_rate num_steps update_epochs num_minibatches clip_coef",
    "sac_continuous": "learning_rate gamma tau alpha learning_starts num_envs updates_per_step",
    "td3": "learning_rate gamma tau learning_starts num_envs updates_per_step",
}


def takes_the_same_calls(function, old):
    """By place, by name, and with the optional arguments left out."""
    signature, names = inspect.signature(function), [each.arg for each in old.args]
    keywords = [each.arg for each in old.kwonlyargs] + ["more"] * bool(old.kwarg)
    try:
        signature.bind(*names[:len(names) - len(old.defaults)])
        signature.bind(*names, *["more"] * bool(old.vararg), **dict.fromkeys(keywords))
        return list(signature.bind(**dict.fromkeys(names)).arguments) == names == [*signature.parameters][:len(names)]
    except TypeError:
        return False


def test_functions_and_classes_take_the_same_arguments(script):
    broken = []
    for call in [call for call, scripts in RELEASED["calls"].items() if script.name in scripts.split()]:
        name, _, parameters = call.partition("(")
        function = operator.attrgetter(name)(script.module)
        broken += [] if takes_the_same_calls(function, ast.parse(f"def f({parameters}: ...").body[0].args) else [call]
    assert not broken


def test_flags_keep_their_defaults_but_for_the_hyperparameters_that_were_tuned_again(script):
    released, present = RELEASED["flags"].get(script.name, {}), json.loads(json.dumps(script.defaults))
    assert set(released) <= set(present)
    changed = {name for name in released if present[name] != released[name]}
    assert changed - {"norm_obs", "norm_reward"} == set(RETUNED.get(script.name, "").split())


@only("ppo_discrete", "sac_continuous", "td3")
def test_a_short_run_that_a_release_took_still_makes_an_update(script):
    assert script.cli("--total-timesteps", 512, "--eval-episodes", 0, "--run-dir", "run").code == 0
    assert any(tag.startswith("losses/") for tag in read_scalars(Path("run")))


def test_no_script_is_gone():
    assert all((ROOT / f"algos/{name}.py").is_file() for name in RELEASED["flags"])
