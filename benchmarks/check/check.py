"""Checking a script: its mathematics, then its wiring, then whether it learns what it should."""

import tempfile
from collections import defaultdict
from pathlib import Path

import gymnasium as gym

from ..errors import HarnessError, require_extra
from . import mathematics
from .diagnosis import Diagnosis, Unchecked, Unwritten, located
from .experiments import EXPERIMENTS, WIRING, Experiment, experiments_for
from .subject import Subject

MATHEMATICS = "mathematics"


class Report:
    """Prints each verdict as soon as it is known."""

    def __init__(self) -> None:
        self.diagnoses, self.unchecked = dict[str, str](), list[str]()

    def add(self, verdict: str, name: str, finding: str) -> None:
        if verdict in ("FAIL", "todo"):
            self.diagnoses[name] = finding
        print(f"{verdict:<5}{name:<21} {finding}", flush=True)

    def add_unchecked(self, name: str, parts: list[str], reason: str) -> None:
        self.unchecked += parts
        self.add("skip", name, f"unchecked: {reason}")

    def summary(self) -> str:
        verdict = f"failed: {', '.join(self.diagnoses)}" if self.diagnoses else "passed"
        return verdict + (f"; unchecked: {', '.join(self.unchecked)}" if self.unchecked else "")


def check_mathematics(subject: Subject, report: Report) -> None:
    right, unchecked = [], defaultdict(list)
    for name, finding in mathematics.findings(subject.module, subject.seed):
        if finding is None:
            right.append(name)
        elif isinstance(finding, Unchecked):
            unchecked[str(finding)].append(name)
        else:
            report.add("todo" if isinstance(finding, Unwritten) else "FAIL", name, str(finding))
    if right:
        report.add("ok", MATHEMATICS, ", ".join(right))
    for reason, names in unchecked.items():
        report.add_unchecked(MATHEMATICS, names, f"{', '.join(names)}: {reason}")


def attempt(experiment: Experiment, subject: Subject, report: Report) -> None:
    try:
        report.add("ok", experiment.name, experiment.run(subject))
    except Unchecked as reason:
        report.add_unchecked(experiment.name, [experiment.name], str(reason))
    except Diagnosis as diagnosis:
        report.add("FAIL", experiment.name, str(diagnosis))
    except Exception as error:
        # A script's own problem may need a package or a file that is not here.
        if subject.own_problem and isinstance(error, ImportError | gym.error.Error):
            report.add_unchecked(experiment.name, [experiment.name], str(error))
        else:
            report.add("FAIL", experiment.name, located(error, subject.module))


def run_experiments(subject: Subject, wanted: list[str], report: Report) -> None:
    if subject.team:
        require_extra("multiagent", "pettingzoo")
    if not (subject.own_problem or subject.kinds):
        raise HarnessError(f"{subject.path.name} takes none of the known-answer environments.")
    chosen = [experiment for experiment in experiments_for(subject) if experiment.name in wanted or not wanted]
    if not chosen and MATHEMATICS not in wanted:
        raise HarnessError(f"None of those experiments suits {subject.path.name}.")
    unsound = set[object]()
    for experiment in chosen:
        if not wanted and experiment not in WIRING and unsound.intersection(step.run for step in WIRING):
            report.add("skip", "learning", "its diagnoses would mislead while the wiring is wrong")
            return
        if blocked := unsound.intersection(experiment.needs):
            report.add("skip", experiment.name, "it builds on an experiment that failed")
        else:
            attempt(experiment, subject, report)
        if blocked or experiment.name in report.diagnoses:
            unsound.add(experiment.run)
    if not wanted and all(experiment in WIRING for experiment in chosen):
        report.add_unchecked("learning", ["learning"], "the script has a problem of its own; use `plainrl regress`")


def examine(script: Path, seed: int, wanted: list[str], report: Report) -> None:
    with tempfile.TemporaryDirectory() as workspace:
        subject = Subject(script, Path(workspace), seed)
        if MATHEMATICS in wanted or not wanted:
            check_mathematics(subject, report)
        if report.diagnoses and not wanted:
            report.add("skip", "training", "mend the mathematics first, or rename a function that you meant to change")
        elif set(wanted) != {MATHEMATICS}:
            run_experiments(subject, wanted, report)


def known_names(only: list[str]) -> list[str]:
    names = [MATHEMATICS, *(experiment.name for experiment in EXPERIMENTS)]
    wanted = [name.replace("-", " ") for name in only]
    if unknown := set(wanted) - set(names):
        raise HarnessError(f"There is no experiment {min(unknown)}. Choose from: "
                           f"{', '.join(name.replace(' ', '-') for name in names)}.")
    return wanted


def check(script: Path, seed: int = 1, only: list[str] | None = None) -> dict[str, str]:
    """Prints a line for each check, and returns the diagnoses by name. `only` picks checks by name."""
    examine(script, seed, known_names(only or []), report := Report())
    print(f"{script} {report.summary()}")
    return report.diagnoses
