"""plainrl regress and the task list."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from exemptions import PIXELS
from kit import ENVS, edited_copy, exempt, plainrl, read, trusting

from benchmarks import tasks
from benchmarks.regress import regress, verdicts
from benchmarks.regress.random_policy import random_score
from benchmarks.run.jobs import Job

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
    assert dataclasses.replace(task, mark=0).meets_mark([-1, -1, -1])


def test_floors_by_hand():
    flat = [(STEPS, np.full(9, level)) for level in (96.0, 104.0)]
    assert verdicts.floors(flat, 900, mark=10) == pytest.approx([96 - 4] * 4)
    assert verdicts.floors(flat, 900, mark=-200) == pytest.approx([96 - 20] * 4)


@pytest.mark.parametrize(("returns", "stages"), [
    ([20, 60, 100, 100, 100, 100, 100, 100, 100], []), ([100] * 9, []),
    ([0, 0, 0, 0, 50, 100, 100, 100, 100], ["first", "middle"]),
    ([20, 60, 100, 100, 0, 100, 100, 100, 100], ["middle"]), ([20, 60, 100, 100, 100, 100, 100, 100, 70], ["final"]),
    ([20, 60, 100, 100, 100, 100, 100, 50, 100], ["last"])])
def test_the_whole_curve_counts_and_not_only_its_end(monkeypatch, returns, stages):
    recorded = [(STEPS, np.array([20, 60, *[100] * 7]) + shift) for shift in (-2, 0, 2)]
    monkeypatch.setattr(tasks.Task, "recorded_curves", lambda task: recorded)
    found = verdicts.shortfalls(tasks.Task("name", "vpg", "Toy-v0", 900, mark=90), [(STEPS, np.array(returns))])
    assert [text.split()[0] for text in found] == stages


def quick_tier(monkeypatch, finals):
    """The quick tier, where seed N of a task follows its best recorded curve and then ends at finals[task][N - 1]."""
    started = []

    def curve(task, job):
        steps, returns = max(task.recorded_curves(), key=lambda curve: curve[1].sum())
        return steps, np.append(returns[:-1], finals[task.name][int(job.flags[-1]) - 1])

    monkeypatch.setattr(regress, "launch", lambda jobs, _: started.extend(job for job in jobs if job not in started))
    monkeypatch.setattr(Job, "is_done", lambda job: True)
    monkeypatch.setattr(tasks.Task, "curve", curve)
    return plainrl("regress", "--out", "out", "--task", *finals), started


@pytest.mark.parametrize(("recorded", "finals", "word"), [
    ("even", [500], "ok"), ("even", [460, 500], "ok"), ("even", [440, 500, 480], "ok"), ("even", [100] * 3, "FAIL"),
    ("even", [460] * 5, "FAIL"), ("even", [460, 460, 500, 460, 500, 500, 460], "FAIL"),
    ("uneven", [300] * 7, "FAIL"), ("uneven", [300] * 6 + [500], "FAIL"), ("uneven", [300, 300, 500, 300, 500], "ok"),
    ("below", [400], "low"), ("below", [500], "ok"), ("below", [200] * 3, "FAIL")])
def test_the_quick_tier_honours_the_mark_with_as_few_seeds_as_it_can(monkeypatch, recorded, finals, word):
    ends = {"even": [500] * 5, "uneven": [500, 374, 500, 270, 500], "below": [400, 500, 410]}[recorded]
    monkeypatch.setattr(tasks.Task, "recorded_curves",
                        lambda task: [(STEPS * task.steps / 900, np.array([500] * 8 + [end])) for end in ends])
    (code, out, _), started = quick_tier(monkeypatch, {"a2c-defaults": finals})
    assert (code, out.splitlines()[-1].split()[0], len(started)) == (word == "FAIL", word, len(finals))


QUICK = {task.name: task for task in tasks.read_tasks() if task.quick}


def test_the_recorded_seeds_pass_the_mark_whichever_comes_first():
    for task in QUICK.values():
        for start in range(task.seeds):
            curves = (task.recorded_curves() * 8)[start:]
            words = (verdicts.quick_verdict(task, curves[:count]).word for count in verdicts.QUICK_ROUNDS)
            assert next(word for word in words if word != "?") != "FAIL", task.name


def test_no_further_quick_task_is_excused_from_its_mark():
    below = {name for name, task in QUICK.items() if not task.meets_mark(task.recorded_finals())}
    assert below <= {"actor_critic_multilabel-synthetic"}


def test_the_quick_tier_starts_with_the_longest_runs_and_keeps_cheaper_ones_apart(monkeypatch):
    _, (first, second) = quick_tier(monkeypatch, {"a2c-defaults": [500], "ppo_snake-10x10": [30]})
    assert [job.flags[job.flags.index("--eval-episodes") + 1] for job in (first, second)] == ["20", "5"]
    assert second.folder == Path("out/quick/a2c-defaults/seed1").resolve()


@pytest.mark.slow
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


def test_a_random_policys_score_comes_from_the_scripts_own_evaluation(copies):
    script = copies("vpg")
    script.tiny_run()  # five steps, each paying its action of -1, 0 or 1 and a number from 0 to 1
    assert random_score(script.path, Path("run"), eval_episodes=200, **trusting())["return"] == pytest.approx(
        2.5, abs=0.4)
