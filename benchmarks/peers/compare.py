"""The comparison with the peers: choosing its parts, running them, and keeping their results."""

import json
from collections.abc import Callable
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from ..errors import HarnessError, require_extra
from ..run.jobs import read_json
from ..run.local import core_count
from ..scripts import algorithm_of, all_scripts
from ..tasks import RESULTS, commit, hardware, read_tasks
from .isolation import one_core
from .speed import THREAD_CHECKS, WORK, run_equal_work, run_thread_check, thread_table, work_table
from .time_to_solve import RACES, run_race, time_table

RECORD = RESULTS / "comparison.json"
PACKAGES = ("torch", "gymnasium", "stable-baselines3", "sb3-contrib", "sbx-rl", "jax")

Plan = dict[str, dict[str, Callable[[], dict[str, Any]]]]  # for each part, its measurements by name


def make_plan(scripts: list[Path], parts: list[str], task_names: list[str], seeds: int | None, first_seed: int) -> Plan:
    def seed_range(default: int) -> range:
        return range(first_seed, first_seed + (seeds or default))

    files = {algorithm_of(script): script for script in scripts}
    if len(files) < len(scripts):
        raise HarnessError("Two of the scripts are of one algorithm. Compare them one at a time.")
    if unknown := set(task_names) - set(RACES):
        raise HarnessError(f"There is no timed task {min(unknown)}. Choose from: {', '.join(RACES)}.")
    tasks = {task.name: task for task in read_tasks()}
    raced = [tasks[name] for name in task_names or RACES if tasks[name].script in files]
    plan: Plan = {
        "time": {task.name: partial(run_race, files[task.script], task, seed_range(RACES[task.name].seeds))
                 for task in raced},
        "work": {name: partial(run_equal_work, files[name], name, seed_range(3)) for name in WORK if name in files},
        "threads": {name: partial(run_thread_check, files[name], name, seed_range(3), core_count())
                    for name in THREAD_CHECKS if name in files and core_count() > 1}}
    plan = {part: measurements for part, measurements in plan.items() if part in parts and measurements}
    if not plan:
        raise HarnessError(f"That leaves nothing to compare. The peers have counterparts only for {', '.join(WORK)}; "
                           f"the timed tasks are {', '.join(RACES)}; threads need several cores, and are checked for "
                           f"{' and '.join(THREAD_CHECKS)}.")
    env_ids = {tasks[name].env_id if part == "time" else WORK[name].env_id for part in plan for name in plan[part]}
    for env_id, extra, module in (("LunarLander-v3", "box2d", "Box2D"), ("HalfCheetah-v5", "mujoco", "mujoco")):
        if env_id in env_ids:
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
    if races := results.get("time"):
        sections += ["Median training seconds to solve. Zoo and ours are the peer's settings; † is an unsolved seed.",
                     time_table(races), "The same, for the whole process.", time_table(races, "process_seconds")]
    if matches := results.get("work"):
        sections += ["Equal work.", work_table(matches)]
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
                if keep:
                    keep_result(part, name, result)
    finally:
        if results:  # after an interruption too
            print(f"\n{report(results)}")
