"""The comparison with the peers measures both sides alike, and sums up what it measured."""

import math
import os
import time
from pathlib import Path

import numpy as np
import pytest
from kit import edited_copy, plainrl, read

from benchmarks.peers import compare, defaults, speed, time_to_solve
from benchmarks.peers.isolation import in_new_process, one_core
from benchmarks.peers.peer_settings import ALGORITHMS, PeerSettings, translated
from benchmarks.peers.peer_training import Evaluations, greedy_returns, peer_model
from benchmarks.peers.trials import Trial
from benchmarks.tasks import read_tasks


def ends(*seconds, unsolved=0):
    """The last `unsolved` seeds ran out of budget."""
    return [{"solved": i < len(seconds) - unsolved, "seconds": s, "process_seconds": s + 10}
            for i, s in enumerate(seconds)]


def cells(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]


def test_an_unsolved_seed_is_its_budgets_time_for_a_peer_and_never_for_us():
    race = {"sides": {"PlainRL": ends(4, 2, 1, unsolved=1), "SB3, Zoo": ends(50, 30, 40, unsolved=2)}}
    assert time_to_solve.median_seconds(race) == {"PlainRL": 4, "SB3, Zoo": 40}
    race["sides"] |= {"PlainRL": ends(4, 2, 1, unsolved=2), "SB3, ours": ends(5)}
    assert cells(time_to_solve.time_table({"a": race}))[2:] == [
        ["`a`", "3", "never††", "40.0††", "5.0", "0.0", "0.0"], ["Geometric mean", *[""] * 4, "**0.0**", "**0.0**"]]


def test_the_lead_is_over_the_fastest_peer_and_its_mean_is_geometric():
    races = {"a": {"sides": {"PlainRL": ends(2), "SB3, Zoo": ends(32), "SB3, ours": ends(6), "SBX, Zoo": ends(8),
                             "SBX, ours": ends(7)}},
             "b": {"sides": {"PlainRL": ends(1), "SB3, Zoo": ends(9), "SB3, ours": ends(3)}}}
    assert [row[-3:] for row in cells(time_to_solve.time_table(races))[2:]] == [
        ["16.0", "4.0", "3.0"], ["9.0", "9.0", "3.0"], ["**12.0**", "**6.0**", "**3.0**"]]
    assert time_to_solve.lead(races["a"], "Zoo", "process_seconds") == 18 / 12


def held_out(ours, theirs, random=0):
    sides = {side: [{"return": x, "cpu_seconds": seconds} for x in returns]
             for side, returns, seconds in (("PlainRL", ours, 2), ("SB3", theirs, 8))}
    return {"script": "dqn", "env_id": "Toy-v0", "steps": 1000, "random": random, "sides": sides}


def test_the_wait_is_the_whole_process_and_leaves_out_the_zoo():
    seconds = {"PlainRL": 4, "SB3, ours": 10, "SB3, Zoo": 1}
    table = time_to_solve.wait_table({"task": {"sides": {
        side: [{"solved": True, "seconds": 1, "process_seconds": x}] for side, x in seconds.items()}}})
    assert "**2.5**" in table and "Zoo" not in table


def test_defaults_are_scored_from_a_random_policy_to_the_best_seed_and_lead_only_without_overlap():
    table = defaults.defaults_table({"a": held_out([-10, -30], [-50, -70], random=-110), "b": held_out([2, 6], [4, 8]),
                                     "c": held_out([0, 1], [2, 4]), "d": held_out([0, 0], [0, 0])})
    assert [row[-3:] for row in cells(table)[2:]] == [
        ["ahead", "0.90 / 0.50", "0.25"], ["level", "0.50 / 0.75", "0.25"], ["behind", "0.12 / 0.75", "0.25"],
        ["level", "0.00 / 0.00", "0.25"], ["", "**0.38 / 0.50**", "**0.25**"]]


def test_every_held_out_task_is_recorded_and_none_is_a_benchmark_task():
    matches = read(compare.RECORD)["defaults"]
    assert {name: (match["env_id"], match["steps"], *map(len, match["sides"].values()))
            for name, match in matches.items()} == {
        name: (task.env_id, task.steps, 3, 3) for name, task in defaults.HELD_OUT.items()}
    scripts = {task.script for task in defaults.HELD_OUT.values()}
    tuned = {task.env_id for task in read_tasks() if task.script in scripts}
    assert not tuned & {task.env_id for task in defaults.HELD_OUT.values()}


def test_speed_leaves_out_the_warm_up():
    assert Trial([(100, 9.0, 0), (200, 9.5, 0), (500, 11.0, 0)], 20, 300, 19).steps_per_second() == 200


def test_a_peer_meets_the_episodes_that_our_script_meets(copies):
    script = copies("ppo_continuous")
    result = script.tiny_run(env_id="Pendulum-v1", seed=7, eval_episodes=3)
    agent = script.load_agent("run")
    returns = greedy_returns(lambda batch: [agent.act(obs) for obs in batch], "Pendulum-v1", seed=7, episodes=3)
    assert returns == pytest.approx(result["eval_returns"])


def test_a_peers_environments_prepare_no_pictures():
    model = peer_model("stable_baselines3", PeerSettings("A2C", 0, 2, {}), "CartPole-v1", 1)
    assert model.get_env().get_attr("render_mode") == [None, None]


def test_a_peer_is_evaluated_after_its_update_and_off_the_clock(monkeypatch):
    model = peer_model("stable_baselines3", PeerSettings("A2C", 0, 2, {"n_steps": 4}), "CartPole-v1", 1)
    updates, skipped, clock = [], [0], time.monotonic

    def slow_evaluation(*_):
        updates.append(model._n_updates)
        skipped[0] += 1000
        return [len(updates)]

    monkeypatch.setattr("benchmarks.peers.peer_training.greedy_returns", slow_evaluation)
    monkeypatch.setattr(time, "monotonic", lambda: clock() + skipped[0])
    model.learn(400, evaluations := Evaluations("CartPole-v1", 1, every=12, episodes=1, goal=3))
    steps, seconds, returns = zip(*evaluations.points, strict=True)
    assert (steps, returns, updates) == ((16, 24, 40), (1, 2, 3), [2, 3, 5])
    assert 0 < seconds[0] < seconds[2] < 1000


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.slow
def test_a_peer_with_our_settings_does_our_work(copies, name):
    script = copies(name)
    env_id, bound = script.defaults["env_id"], 2.0 if script.defaults["env_id"] == "Pendulum-v1" else None
    script.tiny_run(env_id=env_id, gamma=0.77, **{"train_frequency": 1} if "batch_size" in script.defaults else {})
    settings = translated(read("run/config.json"), bound)
    model = peer_model("sb3_contrib" if name == "trpo" else "stable_baselines3", settings, env_id, 1).learn(64)
    assert (model.num_timesteps, model.n_envs, model.gamma, model.policy.net_arch) == (64, 2, 0.77, [8, 8])
    if "batch_size" in script.defaults:
        assert (model._n_updates, model.batch_size) == ((64 - 16) // 4, 8)
    elif name != "a2c":
        assert (model.n_steps, model.batch_size, getattr(model, "n_epochs", 0) or model.n_critic_updates) == (8, 8, 2)
    assert model.get_vec_normalize_env().norm_obs and model.get_vec_normalize_env().norm_reward


def test_noise_and_schedules_keep_their_size_in_translation(copies):
    config = copies("ppo_continuous").defaults | {"script": "ppo_continuous", "initial_std": 0.3, "learning_rate": 0.01}
    model = peer_model("stable_baselines3", translated(config, action_bound=2.0), "Pendulum-v1", 1)
    assert model.policy.log_std.item() == pytest.approx(math.log(0.6)) and model.lr_schedule(0.25) == 0.0025


def test_a_new_process_has_one_core_and_its_own_memory():
    ballast, cores = np.ones(2**25), os.sched_getaffinity(0)  # 256 MiB
    with one_core():
        small = in_new_process(os.sched_getaffinity, 0)
    large = in_new_process(exec, "b'1' * 2**27")
    assert len(small.value) == 1 and os.sched_getaffinity(0) == cores
    assert small.peak_mib < ballast.nbytes / 2**20 and large.peak_mib - small.peak_mib == pytest.approx(128, abs=10)


@pytest.mark.parametrize("words, cause", [
    ("vpg", "counterparts only for"), ("--task dqn-lunarlander", "no timed task dqn-lunarlander"),
    ("dqn.py --record", "takes no copy"), ("--record --first-seed 9", "no --first-seed"),
    ("dqn dqn.py", "one at a time"), ("dqn.py --only work", "dqn.py failed: Error: Broken.")])
def test_a_bad_comparison_names_its_cause(words, cause):
    edited_copy("dqn", "    optimizer = ", "    require(False, 'Broken.')\n    optimizer = ")
    code, _, err = plainrl("compare", *words.split())
    assert code == 2 and cause in err


def test_the_recorded_times_are_of_the_tasks_present_settings():
    tasks, races = {task.name: task for task in read_tasks()}, read(compare.RECORD)["time"]
    assert set(races) == set(time_to_solve.RACES)
    for name, race in races.items():
        assert race["settings"] == tasks[name].settings
        assert {len(ends) for ends in race["sides"].values()} == {time_to_solve.RACES[name].seeds}


@pytest.mark.slow
def test_compare_runs_every_side_and_records_it(monkeypatch):
    monkeypatch.setattr(compare, "RECORD", Path("record.json"))
    monkeypatch.setitem(time_to_solve.RACES, "a2c-cartpole", time_to_solve.Race(threshold=5, eval_every=512))
    monkeypatch.setitem(speed.WORK, "a2c", speed.Work("CartPole-v1", 400, "tiny", "--num-envs 2 --num-steps 5"))
    code, out, _ = plainrl("compare", "--task", "a2c-cartpole", "--seeds", 1, "--record")
    assert code == 0 and "Geometric mean" in out
    code, out, _ = plainrl("speed", "a2c", "--repeats", 1, "--record")
    assert code == 0 and "Times SB3" in out
    race, work = read("record.json")["time"]["a2c-cartpole"]["sides"], read("record.json")["work"]["a2c"]["sides"]
    assert {side: end["steps"] for side, (end,) in race.items()} == {"PlainRL": 512, "SB3, Zoo": 520, "SB3, ours": 512}
    assert all(end["solved"] and 0 < end["seconds"] < end["process_seconds"] for (end,) in race.values())
    assert list(work) == ["PlainRL", "SB3"] and all(turn["speed"] > 0 < turn["peak_mib"] for (turn,) in work.values())
