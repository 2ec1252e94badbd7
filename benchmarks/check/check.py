"""Running the known-answer experiments that suit a script."""

import tempfile
import traceback
from pathlib import Path

from ..errors import HarnessError, require_extra
from .diagnosis import Diagnosis
from .experiments import EXPERIMENTS, Experiment, experiments_for
from .subject import Subject


def attempt(experiment: Experiment, subject: Subject) -> tuple[bool, str]:
    try:
        return True, experiment.run(subject)
    except Diagnosis as diagnosis:
        return False, str(diagnosis)
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__)
                  if frame.filename == subject.module.__file__]
        place = f" at line {frames[-1].lineno}, in {frames[-1].name}" if frames else ""
        return False, f"{type(error).__name__}{place}: {error}"


def check(script: Path, seed: int = 1, only: list[str] | None = None) -> dict[str, str]:
    """Prints a line for each experiment, and returns the diagnoses by name. `only` picks experiments by name."""
    names, wanted = [experiment.name for experiment in EXPERIMENTS], [name.replace("-", " ") for name in only or []]
    if unknown := set(wanted) - set(names):
        raise HarnessError(f"There is no experiment {min(unknown)}. Choose from: "
                           f"{', '.join(name.replace(' ', '-') for name in names)}.")
    diagnoses, unsound = {}, set[object]()
    with tempfile.TemporaryDirectory() as workspace:
        subject = Subject(script, Path(workspace), seed)
        if subject.team:
            require_extra("multiagent", "pettingzoo")
        if not subject.has("env_id", "env_kwargs"):
            raise HarnessError(f"{script.name} has a problem of its own, so the known-answer environments do not fit "
                               "it. Use `plainrl regress`.")
        if not subject.kinds:
            raise HarnessError(f"{script.name} takes none of the known-answer environments.")
        chosen = [experiment for experiment in experiments_for(subject) if experiment.name in (wanted or names)]
        if not chosen:
            raise HarnessError(f"None of those experiments suits {script.name}.")
        for experiment in chosen:
            if unsound.intersection(experiment.needs):
                passed, verdict, finding = False, "skip", "it builds on an experiment that failed"
            else:
                passed, finding = attempt(experiment, subject)
                verdict = "ok" if passed else "FAIL"
            if not passed:
                unsound.add(experiment.run)
            if verdict == "FAIL":
                diagnoses[experiment.name] = finding
            print(f"{verdict:<5}{experiment.name:<22}{finding}", flush=True)
    print(f"{script} " + (f"failed: {', '.join(diagnoses)}" if diagnoses else "passed"))
    return diagnoses
