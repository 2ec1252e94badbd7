"""plainrl regress and the task list."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from exemptions import PIXELS
from kit import ENVS, edited_copy, exempt, plainrl, read

from benchmarks import tasks
from benchmarks.regress import regress

STEPS = np.arange(1, 10) * 100


@exempt(PIXELS)
def test_each_script_has_one_quick_task_and_it_is_what_no_flags_do(script):
    (task,) = [task for task in tasks.read_tasks() if task.script == script.name and task.quick]
    assert (task.env_id, task.steps, task.flags) == (script.Args().env_id, script.defaults["total_timesteps"], "")


def test_every_task_has_results_for_its_present_settings():
    for task in tasks.read_tasks():
        record = task.recorded()
        assert [seed["seed"] for seed in record["seeds"]] == list(range(1, task.seeds + 1)), task.name
        assert len(record["commit"]) == 12 and record["hardware"] and "torch" in record["versions"]
        assert bool(task.published) == bool(task.source)


def test_marks():
    task = tasks.Task("name", "vpg", "Toy-v0", 900, mark=5)
    assert task.meets_mark([0, 5, 9]) and not task.meets_mark([0, 4, 99])
    control = dataclasses.replace(task, reaching=[0, 1])
    assert control.meets_mark([0, 0, 5]) and not control.meets_mark([0, 0, 0, 5, 5])


def test_floors_by_hand():
    flat = [(STEPS, np.full(9, level)) for level in (96.0, 104.0)]
    assert regress.floors(flat, 900, mark=10) == pytest.approx([96 - 4] * 4)
    assert regress.floors(flat, 900, mark=-200) == pytest.approx([96 - 20] * 4)


@pytest.mark.parametrize(("returns", "stages"), [
    ([20, 60, 100, 100, 100, 100, 100, 100, 100], []), ([100] * 9, []),
    ([0, 0, 0, 0, 50, 100, 100, 100, 100], ["first", "middle"]),
    ([20, 60, 100, 100, 0, 100, 100, 100, 100], ["middle"]), ([20, 60, 100, 100, 100, 100, 100, 100, 70], ["final"]),
    ([20, 60, 100, 100, 100, 100, 100, 50, 100], ["last"])])
def test_the_whole_curve_counts_and_not_only_its_end(monkeypatch, returns, stages):
    recorded = [(STEPS, np.array([20, 60, *[100] * 7]) + shift) for shift in (-2, 0, 2)]
    monkeypatch.setattr(tasks.Task, "recorded_curves", lambda task: recorded)
    found = regress.shortfalls(tasks.Task("name", "vpg", "Toy-v0", 900, mark=90), [(STEPS, np.array(returns))])
    assert [text.split()[0] for text in found] == stages


def test_record_then_regress_a_sound_script_and_a_broken_copy(monkeypatch):
    task = tasks.Task("toy", "a2c", f"{ENVS}:Toy", 1280, mark=5, seeds=2, evaluations=2, quick=True,
                      flags="""--env-kwargs '{"actions": "discrete"}' --num-steps 8""")
    monkeypatch.setattr(regress, "read_tasks", lambda: [task])
    monkeypatch.setattr(tasks, "RESULTS", Path("results"))
    assert "--record" in plainrl("regress", "a2c").err
    assert plainrl("regress", "a2c", "--record", "--out", "recording").code == 0
    assert [seed["steps"] for seed in read("results/toy.json")["seeds"]] == [[640, 1280]] * 2
    code, out, _ = plainrl("regress", "a2c", "--full", "--first-seed", "10", "--out", "fresh")
    assert code == 0 and "ok   toy" in out and Path("fresh/toy/seed11").exists()
    broken = edited_copy("a2c", "-(advantage * log_prob)", "(advantage * log_prob)").rename("renamed.py")
    code, out, _ = plainrl("regress", broken, "--out", "broken")
    assert code == 1 and "last third" in out and len(list(Path("broken/toy").iterdir())) == 3
    assert "another version" in plainrl("regress", broken, "--out", "recording").err
    assert "takes no copy" in plainrl("regress", broken, "--record").err
    monkeypatch.setattr(regress, "read_tasks", lambda: [dataclasses.replace(task, mark=99)])
    assert "miss the task's mark" in plainrl("regress", "a2c", "--full", "--out", "recording").out
    assert "no task other" in plainrl("regress", "--task", "other").err
