"""Rerunning the benchmark tasks, and comparing whole learning curves with the recorded ones."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import HarnessError
from ..report.tables import figure
from ..run.jobs import Job
from ..run.launch import Runner, launch
from ..run.record import record as record_demos
from ..scripts import algorithm_of, find_script
from ..tasks import Task, commit, read_tasks, record
from .verdicts import QUICK_ROUNDS, Verdict, full_verdict, quick_verdict

EXPERT_EPISODES = 25
MIXED_NOISE = (0.1, 0.3)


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

    def cheaper(self) -> "Case":
        """With the quick tier's fewer episodes, in a folder apart so that --full and --record never take its runs."""
        if not self.task.quick_episodes:
            return self
        return replace(self, task=replace(self.task, episodes=self.task.quick_episodes), out=self.out / "quick")

    def verdict(self, jobs: list[Job], full: bool) -> Verdict:
        if broken := [f"{job.folder.name} failed: {job.failure()}" for job in jobs if not job.is_done()]:
            return Verdict("FAIL", "; ".join(broken))
        return (full_verdict if full else quick_verdict)(self.task, [self.task.curve(job) for job in jobs])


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
    """From the best recorded seed of the expert's task. A mixed set adds each of the novices' seeds, and noise."""
    tasks = {task.name: task for task in read_tasks()}
    for case in cases:
        if case.task.expert and not (file := case.task.demos_file(case.out)).exists():
            expert = tasks[case.task.expert]
            best = max(expert.recorded()["seeds"], key=lambda seed: seed["returns"][-1])
            jobs = [expert.job(find_script(expert.script), best["seed"], case.out)]
            if novices := tasks.get(case.task.novices):
                jobs += Case(novices, find_script(novices.script), case.out).jobs(1, novices.seeds)
            if failed := launch(jobs, runner):
                raise HarnessError(f"{case.task.name} needs a teacher, which failed: {failed[0].failure()}")
            first, *others = (job.folder for job in jobs)
            record_demos(first, EXPERT_EPISODES, file, seed=1, others=others, noises=MIXED_NOISE if others else [0.0])


def regress(cases: list[Case], full: bool, first_seed: int, runner: Runner) -> list[str]:
    """Returns the names of the tasks that fell short. The quick tier adds seeds only to a task in doubt."""
    for case in cases:
        if not case.task.recorded():
            raise HarnessError(f"{case.task.name} has no results for its present settings. Make them with --record.")
    cases = cases if full else [case.cheaper() for case in cases]
    make_demos(cases, runner)
    verdicts: dict[str, Verdict] = {}
    doubtful = sorted(cases, key=lambda case: -case.task.recorded_seconds())  # a long run last would leave cores idle
    for count in QUICK_ROUNDS:
        planned = [(case, case.jobs(first_seed, case.task.seeds if full else count)) for case in doubtful]
        launch([job for _, jobs in planned for job in jobs], runner)
        verdicts |= {case.task.name: case.verdict(jobs, full) for case, jobs in planned}
        doubtful = [case for case in doubtful if verdicts[case.task.name].word == "?"]
        if not doubtful:
            break
    for name, verdict in ((case.task.name, verdicts[case.task.name]) for case in cases):
        print(f"{verdict.word:<5}{name:<36}{verdict.reason}".rstrip())
    return [name for name, verdict in verdicts.items() if verdict.word == "FAIL"]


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
        finals = task.recorded_finals()
        failed += [] if task.meets_mark(finals) else [task.name]
        outcome = f"; the mark of {task.mark:g} is {'met' if task.meets_mark(finals) else 'MISSED'}"
        print(f"Recorded {task.name}: {', '.join(map(figure, finals))}{outcome if task.mark else ''}")
    return failed
