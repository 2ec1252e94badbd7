"""The contract: flags, and what a run leaves in its folder."""

import dataclasses
import json
import re
import shutil
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from exemptions import A3C, NO_EPISODES, OWN_PROBLEM, SUPERVISED, TEAMS, absent_flags
from kit import ENVS, checkpoint, exempt, read, weights

from benchmarks.report.runs import read_scalars

RUN_FLAGS = ["env_id", "env_kwargs", "seed", "total_timesteps", "device", "num_threads", "run_dir", "eval_every",
             "eval_episodes", "checkpoint_every", "stop_return", "resume", "play", "render", "video"]
TESTED_ELSEWHERE = ["async_envs", "demos", "data", "test_data", "labels", "num_labels", "predict", "sticky_actions",
                    "share_parameters", "stop_at_flag", "num_workers"]
# A changed value for each flag that halving, adding one or negating would not show in a tiny run.
CHANGES = {"hidden_sizes": [8, 4], "clip_coef": 1e-4, "max_grad_norm": 1e-3, "target_kl": 1e-9, "num_steps": 4,
           "num_minibatches": 1, "train_frequency": 2, "buffer_size": 10, "cg_iterations": 1, "eigen_every": 1,
           "line_search_tries": 1, "target_network_frequency": 1000, "exploration_fraction": 0.9, "noise_clip": 0.01,
           "start_e": 0.0, "end_e": 0.9, "learning_starts": 32, "target_entropy": 5.0, "ent_coef": 0.5,
           "vf_coef": 0.0, "huber_delta": 0.01, "tau": 0.9, "icm_learning_rate": 0.3, "moves": "simple",
           "label_order": "rare", "reward": "ndcg", "reward_clip": 0.1, "epsilon": 1.0, "overshoot_coef": 0.0,
           "output_penalty": 10.0, "min_nodes": 2, "validation_fraction": 0.3, "test_fraction": 0.01, "cost": 0.2,
           "end_noise": 1.0, "max_rings": 0, "frame_skip": 1}
# Settings under which a flag has something to act on.
CONTEXTS = {"start_e": {"exploration_fraction": 1.0}, "line_search_tries": {"max_kl": 20.0, "damping": 1e-4},
            "double_q": {"learning_rate": 0.3, "target_network_frequency": 1000}, "huber": {"gamma": 0.5},
            "max_kl": {"max_kl": 1e-4}, "epsilon": {"epsilon_workers": 1}, "world": {"frame_skip": 2},
            "stage": {"frame_skip": 2}, "overshoot_coef": {"learning_rate": 1.0}, "ent_coef": {"learning_rate": 0.01},
            **{name: {"max_kl": 100.0, "eigen_every": 1} for name in ("learning_rate", "vf_coef", "factor_decay")}}


def test_has_the_common_flags_in_order_and_each_has_help(script):
    names = list(script.defaults)
    absent = absent_flags(script.name)
    run_flags = [name for name in RUN_FLAGS if name not in absent]
    assert names[-len(run_flags):] == run_flags and not absent & set(names)
    family = {"batch_size", "buffer_size", "learning_starts"} if "learning_starts" in names else {
        "num_steps", "gae_lambda", "ent_coef"}
    assert {"gamma", "learning_rate", "num_envs", "hidden_sizes", *family} - absent <= set(names)
    code, out, _ = script.cli("--help")
    assert code == 0
    for name in names:
        assert f"--{name.replace('_', '-')}" in out
        assert re.search(rf'\n    {name}: .*\n    """.+"""\n', script.path.read_text()), name


def test_every_hyperparameter_changes_the_weights(script):
    baselines, idle = {}, []
    for name in [name for name in script.defaults if name not in RUN_FLAGS + TESTED_ELSEWHERE]:
        context = CONTEXTS.get(name, {})
        context = context if set(context) <= set(script.defaults) else {}
        common = ({"options": {"actions": script.kinds[-1]}} if script.kinds else {}) | context
        if str(context) not in baselines:
            script.tiny_run(**common, run_dir=f"without_{name}")
            baselines[str(context)] = weights(f"without_{name}")
        old = (script.defaults | script.flags(**common))[name]
        new = CHANGES.get(name, not old if type(old) is bool else old + 1 if type(old) is int else None)
        script.tiny_run(**common | {name: (old / 2 or 0.5) if new is None else new}, run_dir=name)
        before, after = baselines[str(context)], weights(name)
        idle += [name] if before.shape == after.shape and (after - before).abs().max() < 1e-5 else []
    assert not idle


def test_run_folder(script):
    result = script.tiny_run(eval_every=32, seed=7)
    assert result == read("run/result.json")
    assert result | {"train_seconds": 0, "eval_returns": len(result["eval_returns"]), "metrics": {}} == {
        "script": script.name, "env_id": script.Args(**script.flags()).env_id, "seed": 7, "status": "finished",
        "steps": 64, "train_seconds": 0, "eval_returns": 1 if script.name in NO_EPISODES else 2, "metrics": {}}
    assert bool(result["metrics"]) == (script.name in OWN_PROBLEM | TEAMS)
    config = read("run/config.json")
    assert set(script.defaults) <= set(config) and config["seed"] == 7
    assert config["versions"]["torch"] == torch.__version__ and "python" in config["versions"]
    scalars = read_scalars(Path("run"))
    assert "charts/SPS" in scalars and any(tag.startswith("losses/") for tag in scalars)
    assert ({"charts/episodic_return", "charts/episodic_length"} <= set(scalars)) == (script.name not in SUPERVISED)
    if script.name not in OWN_PROBLEM | SUPERVISED:
        assert list(scalars["charts/episodic_length"][1]) == [5] * 12
    steps, returns = scalars["eval/return"]
    assert steps[-1] == 64 and returns[-1] == pytest.approx(np.mean(result["eval_returns"]))
    assert list(steps) == [32, 64] or script.name in A3C
    assert (checkpoint()["format"], checkpoint()["steps"]) == (1, 64)
    assert checkpoint("run/best.pt")["eval_return"] == pytest.approx(returns.max())
    assert not list(Path("run").glob("*.partial"))


def test_default_folders_are_new_and_a_run_is_never_overwritten(script):
    for _ in range(2):
        assert script.cli(*script.words(run_dir=None)).code == 0
    first, _ = Path("runs").iterdir()
    before = {path: path.read_bytes() for path in first.iterdir()}
    code, _, err = script.cli(*script.words(run_dir=first))
    assert code == 2 and "--resume" in err
    assert {path: path.read_bytes() for path in first.iterdir()} == before


def test_budgets_parse_in_any_spelling(script):
    for spelling in ("6.4e1", "6_4", "6.4E1"):
        assert script.cli(*script.words(total_timesteps=spelling, run_dir=f"r{spelling}")).code == 0
        assert read(f"r{spelling}/config.json")["total_timesteps"] == 64


def test_python_callers_may_pass_floats_paths_and_numpy_values(script):
    as_text = {"env_kwargs": json.dumps(script.toy_options())} if script.kinds else {}
    result = script.tiny_run(total_timesteps=6.4e1, run_dir=Path("run"), seed=np.int64(3), hidden_sizes=(4,),
                             learning_rate=np.float32(0.125), **as_text)
    assert result["steps"] == 64 and checkpoint()["args"]["learning_rate"] == 0.125


def test_the_seed_decides_the_run_and_evaluation_does_not(script):
    noisy = {"options": {"noisy": True}} if script.kinds else {}
    episodes = {} if script.name in NO_EPISODES else {"eval_episodes": 3}
    script.tiny_run(**noisy, run_dir="a")
    script.tiny_run(**noisy, run_dir="b", eval_every=16, checkpoint_every=0, **episodes)
    script.tiny_run(**noisy, run_dir="c", seed=2)
    assert torch.equal(weights("a"), weights("b"))
    assert not torch.equal(weights("a"), weights("c"))


@exempt(OWN_PROBLEM, SUPERVISED)
def test_steps_are_the_environments_own_and_stay_within_the_budget(script):
    result = script.tiny_run(options={"log": "steps.txt"}, total_timesteps=70)
    assert result["steps"] == 64 == len(Path("steps.txt").read_text().splitlines()) - 2 * 5


@exempt(OWN_PROBLEM, SUPERVISED)
def test_evaluation_is_left_out_of_the_training_time(script):
    began = time.monotonic()
    result = script.tiny_run(options={"pause": 0.002}, eval_episodes=40)
    assert 64 * 0.002 < result["train_seconds"] < time.monotonic() - began - 40 * 5 * 0.002


def test_stop_return(script):
    result = script.tiny_run(eval_every=32, stop_return=-100.0, total_timesteps=10**6)
    assert (result["status"], result["steps"]) == ("solved", checkpoint()["steps"])
    assert result["steps"] == 32 or (script.name in A3C and result["steps"] < 10**5)
    assert script.tiny_run(eval_every=32, stop_return=100.0, run_dir="unsolved")["status"] == "finished"


@exempt(OWN_PROBLEM)
def test_an_environment_file_is_imported_once(script):
    Path("mine.py").write_text(ENVS.read_text() + "\nprint('imported')")
    words = script.words(env_id=f"mine.py:{script.toy}", env_kwargs=script.toy_options())
    assert script.cli(*words).out.count("imported") == 1


@exempt(OWN_PROBLEM, TEAMS)
def test_env_id_forms(script):
    assert script.tiny_run(env_id=script.defaults["env_id"], env_kwargs={"max_episode_steps": 3})["steps"] == 64
    assert script.name in SUPERVISED or set(read_scalars(Path("run"))["charts/episodic_length"][1]) == {3}
    module = f"envs_of_{script.name}"
    shutil.copy(ENVS, f"{module}.py")
    with open(f"{module}.py", "a") as file:
        file.write(f"\ngym.register('{script.name}-v0', Toy)\n")
    options = script.toy_options()
    assert script.tiny_run(env_id=f"{module}:{script.name}-v0", env_kwargs=options, run_dir="module")["steps"] == 64


def test_training_leaves_the_process_as_it_found_it(script):
    args = script.Args(**script.flags(num_threads=2))
    before, handler = dataclasses.asdict(args), signal.getsignal(signal.SIGINT)
    script.train(args)
    assert (dataclasses.asdict(args), signal.getsignal(signal.SIGINT), torch.get_num_threads()) == (before, handler, 1)


def test_trains_outside_the_main_thread(script):
    thread = threading.Thread(target=script.tiny_run)
    thread.start()
    thread.join()
    assert read("run/result.json")["status"] == "finished"
