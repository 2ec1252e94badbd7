"""Rerunning the benchmark tasks, and comparing whole learning curves with the recorded ones."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import HarnessError
from ..report.runs import Curve
from ..report.tables import figure
from ..run.jobs import Job
from ..run.launch import Runner, launch
from ..run.record import record as record_demos
from ..scripts import algorithm_of, find_script
from ..tasks import Task, commit, read_tasks, record

STAGES = ("first third", "middle third", "last third", "final return")
QUICK_SEEDS = 3
EXPERT_EPISODES = 25


def stage_means(curve: Curve, budget: int) -> np.ndarray:
    """The mean evaluation in each third of the budget, then the last one."""
    thirds = np.interp(np.linspace(0, budget, 91)[1:], *curve).reshape(3, -1).mean(axis=1)
    return np.append(thirds, curve[1][-1])


def floors(recorded: list[Curve], budget: int, mark: float) -> np.ndarray:
    """For each stage: the worst recorded seed, less the seeds' standard deviation or a tenth of the mark's size.

    While the curve climbs, a small delay costs much return, so the first two margins are also a tenth of its height.
    """
    stages = np.array([stage_means(curve, budget) for curve in recorded])
    height = np.median([np.ptp(returns) for _, returns in recorded])
    least_margin = 0.1 * np.maximum([height, height, 0, 0], abs(mark))
    return stages.min(axis=0) - np.maximum(stages.std(axis=0), least_margin)


def shortfalls(task: Task, curves: list[Curve]) -> list[str]:
    """The stages in which the median new seed is below the floor."""
    medians = np.median([stage_means(curve, task.steps) for curve in curves], axis=0)
    limits = floors(task.recorded_curves(), task.steps, task.mark)
    return [f"{stage} {figure(median)}, below {figure(limit)}"
            for stage, median, limit in zip(STAGES, medians, limits, strict=True) if median < limit]


@dataclass(frozen=True)
class Case:
    task: Task
    script: Path
    out: Path

    def jobs(self, first_seed: int, count: int) -> list[Job]:
        jobs = [self.task.job(self.script, seed, self.out) for seed in range(first_seed, first_seed + count)]
        for job in jobs:
            job.refuse_edited_script()
        return jobs

    def problems(self, jobs: list[Job], with_mark: bool = False) -> list[str]:
        if broken := [f"{job.folder.name} failed: {job.failure()}" for job in jobs if not job.is_done()]:
            return broken
        curves = [self.task.curve(job) for job in jobs]
        finals, problems = [float(returns[-1]) for _, returns in curves], shortfalls(self.task, curves)
        if with_mark and not self.task.meets_mark(finals):
            problems.append(f"final returns {', '.join(map(figure, finals))} miss the task's mark")
        return problems


def choose_cases(scripts: list[Path], names: list[str], full: bool, out: Path) -> list[Case]:
    tasks, cases = read_tasks(), []
    if unknown := set(names) - {task.name for task in tasks}:
        raise HarnessError(f"There is no task {min(unknown)}. Choose from: {', '.join(task.name for task in tasks)}.")
    for script in dict.fromkeys(scripts):
        algorithm = algorithm_of(script)
        own = [task for task in tasks if task.script == algorithm]
        if not own:
            raise HarnessError(f"No benchmark task is for {algorithm}. In a copy, keep SCRIPT as the original's name.")
        cases += [Case(task, script, out) for task in own if (task.name in names if names else full or task.quick)]
    if len({case.task.name for case in cases}) < len(cases):
        raise HarnessError("Two of the scripts are the same algorithm. Give one at a time, or compare them with `run`.")
    if not cases:
        raise HarnessError("None of those tasks is for those scripts. A script with no quick task needs --full.")
    return cases


def runnable(cases: list[Case]) -> list[Case]:
    """Leaves out, and names, the tasks whose extra or data is absent."""
    absent = [case for case in cases if not case.task.can_run()]
    for case in absent:
        print(f"skip {case.task.name:<36}it needs {case.task.needs}")
    return [case for case in cases if case not in absent]


def make_demos(cases: list[Case], runner: Runner) -> None:
    """An imitator learns from the best recorded seed of its expert's task."""
    tasks = {task.name: task for task in read_tasks()}
    for case in cases:
        if case.task.expert and not (file := case.task.demos_file(case.out)).exists():
            expert = tasks[case.task.expert]
            best = max(expert.recorded()["seeds"], key=lambda seed: seed["returns"][-1])
            job = expert.job(find_script(expert.script), best["seed"], case.out)
            if launch([job], runner):
                raise HarnessError(f"{case.task.name} needs its expert, which failed: {job.failure()}")
            record_demos(job.folder, EXPERT_EPISODES, file, seed=1)


def regress(cases: list[Case], full: bool, first_seed: int, runner: Runner) -> list[str]:
    """Returns the names of the tasks that fell short. The quick tier tries one seed, and three if that one is low."""
    for case in cases:
        if not case.task.recorded():
            raise HarnessError(f"{case.task.name} has no results for its present settings. Make them with --record.")
    make_demos(cases, runner)
    jobs = {case.task.name: case.jobs(first_seed, case.task.seeds if full else 1) for case in cases}
    launch([job for own in jobs.values() for job in own], runner)
    if not full:
        doubtful = {case.task.name: case.jobs(first_seed, QUICK_SEEDS) for case in cases
                    if jobs[case.task.name][0].is_done() and case.problems(jobs[case.task.name])}
        if doubtful:
            launch([job for own in doubtful.values() for job in own], runner)
        jobs |= doubtful
    failed = []
    for case in cases:
        problems = case.problems(jobs[case.task.name], with_mark=full)
        failed += [case.task.name] if problems else []
        print(f"{'FAIL' if problems else 'ok':<5}{case.task.name:<36}{'; '.join(problems)}".rstrip())
    return failed


def record_cases(cases: list[Case], runner: Runner) -> list[str]:
    """Runs seeds 1 to N and replaces the recorded results. Returns the tasks that failed or missed their mark."""
    failed, at_commit = [], commit()
    make_demos(cases, runner)
    planned = [(case.task, case.jobs(1, case.task.seeds)) for case in cases]
    launch([job for _, jobs in planned for job in jobs], runner)
    for task, jobs in planned:
        if not all(job.is_done() for job in jobs):
            failed.append(task.name)
            continue
        record(task, jobs, at_commit)
        finals = [float(returns[-1]) for _, returns in task.recorded_curves()]
        failed += [] if task.meets_mark(finals) else [task.name]
        print(f"Recorded {task.name}: {', '.join(map(figure, finals))}; the mark of {task.mark:g} is "
              f"{'met' if task.meets_mark(finals) else 'MISSED'}")
    return failed
