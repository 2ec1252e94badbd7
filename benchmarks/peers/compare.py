"""The comparison with the peers: choosing its parts, running them, and keeping their results."""

import json
from collections.abc import Callable
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import gymnasium as gym

from ..errors import HarnessError, require_extra
from ..run.jobs import read_json
from ..run.local import core_count
from ..scripts import algorithm_of, all_scripts
from ..tasks import RESULTS, commit, hardware, read_tasks
from .defaults import HELD_OUT, defaults_table, run_defaults
from .isolation import one_core
from .peer_settings import ALGORITHMS
from .speed import THREAD_CHECKS, WORK, run_equal_work, run_thread_check, thread_table, work_table
from .time_to_solve import RACES, run_race, time_table, wait_table

RECORD = RESULTS / "comparison.json"
PACKAGES = ("torch", "gymnasium", "stable-baselines3", "sb3-contrib", "sbx-rl", "jax")

Plan = dict[str, dict[str, Callable[[], dict[str, Any]]]]  # for each part, its measurements by name


def make_plan(scripts: list[Path], parts: list[str], task_names: list[str], seeds: int | None, first_seed: int) -> Plan:
    def seed_range(default: int) -> range:
        return range(first_seed, first_seed + (seeds or default))

    files = {algorithm_of(script): script for script in scripts}
    if len(files) < len(scripts):
        raise HarnessError("Two of the scripts are of one algorithm. Compare them one at a time.")
    if unknown := set(task_names) - {*RACES, *HELD_OUT}:
        raise HarnessError(f"There is no timed task {min(unknown)}. Choose from: {', '.join([*RACES, *HELD_OUT])}.")
    tasks, chosen = {task.name: task for task in read_tasks()}, task_names or [*HELD_OUT, *RACES]
    plan: Plan = {
        "defaults": {name: partial(run_defaults, files[task.script], name, seed_range(3))
                     for name, task in HELD_OUT.items() if name in chosen and task.script in files},
        "time": {name: partial(run_race, files[tasks[name].script], tasks[name], seed_range(race.seeds))
                 for name, race in RACES.items() if name in chosen and tasks[name].script in files},
        "wait": {name: partial(run_race, files[tasks[name].script], tasks[name], seed_range(3), with_zoo=False)
                 for name in RACES if name in chosen and tasks[name].script in files and "time" not in parts},
        "work": {name: partial(run_equal_work, files[script], name, seed_range(3))
                 for name in WORK if (script := name.partition("-")[0]) in files},
        "threads": {name: partial(run_thread_check, files[name], name, seed_range(3), core_count())
                    for name in THREAD_CHECKS if name in files and core_count() > 1}}
    plan = {part: measurements for part, measurements in plan.items() if part in parts and measurements}
    if not plan:
        raise HarnessError("That leaves nothing to compare. The peers have counterparts only for "
                           f"{', '.join(ALGORITHMS)}; the timed tasks are {', '.join(RACES)}; threads need several "
                           f"cores, and are checked for {' and '.join(THREAD_CHECKS)}.")
    problems: dict[str, Any] = tasks | HELD_OUT | WORK
    entry_points = [str(gym.spec(env_id).entry_point) for part in plan for name in plan[part]
                    if ".py:" not in (env_id := problems[name].env_id)]
    for extra, module in (("box2d", "Box2D"), ("mujoco", "mujoco")):
        if any(extra in entry_point for entry_point in entry_points):
            require_extra(extra, module)
    return plan


def installed_versions() -> dict[str, str]:
    versions = {}
    for package in PACKAGES:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    return versions


def keep_result(part: str, name: str, result: dict[str, Any]) -> None:
    """Replaces one measurement in the record, which has a line for each."""
    record = read_json(RECORD)
    record.setdefault(part, {})[name] = result | {"commit": commit(), "hardware": hardware(),
                                                  "versions": installed_versions()}
    parts = [f'  "{part}": {{\n' + ",\n".join(f'    "{name}": {json.dumps(entry)}' for name, entry in entries.items())
             + "\n  }" for part, entries in record.items()]
    RECORD.write_text("{\n" + ",\n".join(parts) + "\n}\n", encoding="utf-8")


def report(results: dict[str, dict[str, Any]]) -> str:
    sections = []
    if held_out := results.get("defaults"):
        sections += ["Each seed's final return with no tuning. The scores are ours / SB3's.", defaults_table(held_out)]
    if races := results.get("time"):
        sections += ["Median training seconds to solve. Zoo and ours are the peer's settings; † is an unsolved seed.",
                     time_table(races)]
    if waits := results.get("wait") or races:
        sections += ["Median seconds to solve, for the whole process.", wait_table(waits)]
    if matches := results.get("work"):
        sections += ["Equal work, in steps per second. Ratios follow the order of our columns.", work_table(matches)]
    if checks := results.get("threads"):
        sections += ["Steps per second of each run.", thread_table(checks)]
    return "\n\n".join(sections)


def compare(scripts: list[Path], parts: list[str], task_names: list[str], seeds: int | None, first_seed: int,
            keep: bool) -> None:
    if keep and (first_seed != 1 or not set(scripts) <= set(all_scripts())):
        raise HarnessError("--record replaces the built-in scripts' results, so it takes no copy and no --first-seed.")
    results: dict[str, dict[str, Any]] = {}
    try:
        for part, measurements in make_plan(scripts, parts, task_names, seeds, first_seed).items():
            for name, measure in measurements.items():
                result = (measure if part == "threads" else one_core()(measure))()
                results.setdefault(part, {})[name] = result
                if keep and part != "wait":  # the races against the Zoo have its figures too
                    keep_result(part, name, result)
    finally:
        if results:  # after an interruption too
            print(f"\n{report(results)}")
