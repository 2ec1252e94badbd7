"""Running a study's trials side by side. Only this process writes to the study; a trial asks it through a pipe."""

import contextlib
import math
import multiprocessing
import os
import re
import shutil
import statistics
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, cast

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import Trial, TrialState
from tqdm import tqdm

from ..errors import HarnessError
from ..report.tables import figure
from ..run.files import unlinked
from ..run.jobs import Job
from ..run.local import start_script
from .space import Space, suggested_words

FORMAT = 1
FIRST_SEED = 1000  # the confirmation's seeds count from 1
UNPRUNED_SHARE = 0.3  # of a trial's budget
REFUSALS = 3
MACHINE_FAILURES = r"Cannot write|No space left|quota exceeded|File too large|Input/output error|Killed by|^no output$"


@dataclass
class Running:
    trial: Trial
    job: Job
    pipe: Any


def final_score(job: Job) -> float:
    return statistics.fmean(job.result()["eval_returns"]) if job.is_done() else -math.inf


def require_sound_machine(job: Job, exit_code: int = 1) -> None:
    """A run that the machine has ended says nothing about its flags. So it gets no score, and is resumed later."""
    if job.is_done():
        return
    cause = job.failure()
    if exit_code < 0 or exit_code > 128:
        cause = f"it was stopped by signal {abs(exit_code) % 128}"
    elif shutil.disk_usage(job.folder).free < 2**20:  # then its log may not say so
        cause = "the disk is full"
    elif not re.search(MACHINE_FAILURES, cause):
        return
    raise HarnessError(f"{job.folder} could not finish: {cause.rstrip('.')}. Nothing is lost. Give the same command "
                       "again when that is mended.")


class Search:
    def __init__(self, script: Path, space: Space, flags: list[str], out: Path) -> None:
        self.script, self.space, self.flags, self.out = script, space, flags, out
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        journal = unlinked(out / "study.log")
        if journal.exists() and not (text := journal.read_bytes()).endswith(b"\n"):
            os.truncate(journal, text.rfind(b"\n") + 1)  # half a record, which a full disk left
        self.storage = JournalStorage(JournalFileBackend(str(journal), lock_obj=cast(Any, Unlocked())))
        self.study = optuna.create_study(storage=self.storage, study_name="plainrl", direction="maximize",
                                         load_if_exists=True, pruner=optuna.pruners.MedianPruner())
        self.study.sampler = optuna.samplers.TPESampler(seed=len(self.study.trials), constant_liar=True)
        settings = {"format": FORMAT, "script": script.stem, "flags": flags, "search": {
            name: list(kind.choices) if isinstance(kind, CategoricalDistribution) else [kind.low, kind.high, kind.log]
            for name, kind in space.items()}}
        if self.study.trials and not self.has_trained() and self.study.user_attrs.get("settings") != settings:
            optuna.delete_study(study_name="plainrl", storage=self.storage)  # it has only a mistaken command's refusals
            self.study = optuna.create_study(storage=self.storage, study_name="plainrl", direction="maximize",
                                             pruner=self.study.pruner, sampler=self.study.sampler)
        if not self.study.trials:
            self.study.set_user_attr("settings", settings)
        if self.study.user_attrs.get("settings") != settings:
            raise HarnessError(f"{out} holds a study of another script, --search or flags. Choose another --out.")

    def has_trained(self) -> bool:
        return any(trial.intermediate_values or trial.value not in (None, -math.inf)
                   for trial in self.study.trials) or any(
            any(self.out.glob(f"trials/*/{name}")) for name in ("*.pt", "result.json"))

    def job(self, trial: Trial) -> Job:
        words = [*self.flags, *suggested_words(trial, self.space), "--seed", str(FIRST_SEED + trial.number)]
        return Job(self.script, words, self.out / "trials" / str(trial.number))

    def interrupted_trials(self) -> list[Trial]:
        study_id = self.storage.get_study_id_from_name("plainrl")
        return [Trial(self.study, self.storage.get_trial_id_from_study_id_trial_number(study_id, trial.number))
                for trial in self.study.get_trials(states=[TrialState.RUNNING])]

    def answer(self, running: Running) -> None:
        """Tells a trial that has been evaluated whether to go on."""
        with contextlib.suppress(EOFError, OSError):  # it has ended
            number, progress, score = running.pipe.recv()
            running.trial.report(score, number)
            running.pipe.send(not (UNPRUNED_SHARE <= progress < 0.95 and running.trial.should_prune()))

    def conclude(self, running: Running) -> str:
        """A trial that fails, as one that diverges does, is the worst there is. So the sampler learns to avoid it."""
        score, stopped = final_score(running.job), running.job.result().get("status") == "stopped"
        if stopped:
            self.study.tell(running.trial, state=TrialState.PRUNED)
        else:
            self.study.tell(running.trial, score)
        if score == -math.inf:
            return f"FAILED: {running.job.failure()}"
        return f"{'pruned at' if stopped else 'return'} {figure(score)}"

    def run(self, trials: int, workers: int) -> None:
        waiting, running, refusals = self.interrupted_trials(), dict[Any, Running](), 0
        total, done = max(trials, len(self.study.trials)), len(self.study.trials) - len(waiting)
        print(f"{total - done} trials to run, {done} already done", flush=True)
        with contextlib.ExitStack() as cleanup:
            bar = cleanup.enter_context(tqdm(total=total, initial=done, unit="trial", disable=None, leave=False))
            cleanup.callback(stop_all, running)
            while done < total:
                while len(running) < min(workers, total - done):
                    job = self.job(trial := waiting.pop(0) if waiting else self.study.ask())
                    pipe, far_end = multiprocessing.Pipe()
                    with far_end:
                        running[start_script(job.script, job.prepare(), job.log, far_end)] = Running(trial, job, pipe)
                wait([x for process, each in running.items() for x in (process.sentinel, each.pipe)])
                for process, each in list(running.items()):
                    if each.pipe.poll():
                        self.answer(each)
                    if not process.is_alive():
                        require_sound_machine(running.pop(process).job, process.exitcode)
                        refusals += not self.has_trained()
                        if refusals == min(REFUSALS, total):
                            raise HarnessError(f"The script refuses every trial: {each.job.failure()}")
                        done, news = done + 1, self.conclude(each)
                        bar.update()
                        with tqdm.external_write_mode():
                            words = " ".join(each.job.flags[len(self.flags):-2])
                            print(f"[{done}/{total}] trial {each.trial.number}, {words}: {news}", flush=True)


class Unlocked:
    """In the place of Optuna's lock file, which a kill would leave behind. `tune` locks the whole folder."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def stop_all(running: dict[Any, Running]) -> None:
    """They save, and stay in the study as running, so that the next search resumes them."""
    for process, each in running.items():
        process.ask_to_stop()
        each.pipe.close()
    for process in running:
        process.join()
