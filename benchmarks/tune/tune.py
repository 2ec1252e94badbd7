"""A search, and then its best trials and the defaults on fresh seeds. The best of many lucky runs is not the best."""

import math
import os
import shlex
import statistics
from functools import partial
from pathlib import Path

import filelock
from optuna.trial import TrialState

from ..errors import HarnessError
from ..report.tables import figure, markdown_table, markdown_text
from ..run.files import cleared, unlinked
from ..run.jobs import Job, flag_names
from ..run.launch import launch
from ..run.local import run_locally
from ..scripts import ALGOS, default_flags, load_script
from .plot import plot_search
from .search import Search, final_score, require_sound_machine
from .space import Space, as_words, parse_space

DEFAULTS = "defaults"


def require_searchable(space: Space, flags: list[str]) -> None:
    if taken := (flag_names(flags) | set(space)) & {"seed", "run-dir", "resume", "play"}:
        raise HarnessError(f"`tune` sets --{min(taken)}.")
    if twice := {name.removeprefix("no-") for name in flag_names(flags)} & set(space):
        raise HarnessError(f"--{min(twice)} is both in --search and after --. Give it once.")
    if " --eval-episodes 0 " in f" {' '.join(flags)} ".replace("=", " ").replace("_", "-"):
        raise HarnessError("`tune` judges a trial by its evaluations, so it takes no --eval-episodes 0.")


def finalists_of(search: Search, count: int) -> dict[str, list[str]]:
    """The flags of the best finished trials, with none twice."""
    scored = [(trial.value, trial) for trial in search.study.get_trials(states=[TrialState.COMPLETE])
              if trial.value is not None and trial.value > -math.inf]
    chosen: dict[str, list[str]] = {}
    for _, trial in sorted(scored, key=lambda pair: -pair[0]):
        words = as_words({name: trial.params[name] for name in search.space})
        if len(chosen) < count and words not in chosen.values():
            chosen[f"trial{trial.number}"] = words
    return chosen


def confirm(search: Search, entrants: dict[str, list[str]], seeds: int, workers: int) -> dict[str, list[float]]:
    """Each entrant's scores, the best mean first."""
    jobs = {name: [Job(search.script, [*search.flags, *words, "--seed", str(seed)],
                       search.out / "confirm" / name / f"seed{seed}", name) for seed in range(1, seeds + 1)]
            for name, words in entrants.items()}
    for failed in launch([job for each in jobs.values() for job in each], partial(run_locally, workers=workers)):
        require_sound_machine(failed)
    scores = {name: list(map(final_score, each)) for name, each in jobs.items()}
    return dict(sorted(scores.items(), key=lambda entry: -statistics.fmean(entry[1])))


def tune(script: Path, entries: list[str], flags: list[str], out: Path, trials: int, finalists: int, seeds: int,
         workers: int, accept_edits: bool = False) -> bool:
    space = parse_space(entries, default_flags(load_script(script)))
    require_searchable(space, flags)
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(unlinked(out / ".lock")).acquire(blocking=False)
    except filelock.Timeout:
        raise HarnessError(f"Another search is running in {out}. Stop it first.") from None
    with lock:
        for folder in () if accept_edits else out.glob("trials/*"):
            Job(script, [], folder).refuse_edited_script()
        search = Search(script, space, flags, out)
        search.run(trials, workers)
        plot_search(search.study.trials, space, cleared(out / "search.png"))
        if not (best := finalists_of(search, finalists)):
            print(f"No trial finished. Their logs are in {out / 'trials'}")
            return False
        entrants: dict[str, list[str]] = {DEFAULTS: []} | best  # first, so that the defaults win a tie
        print(f"\nThe best {len(best)} and the defaults, on {seeds} fresh seeds:")
        scores = confirm(search, entrants, seeds, workers)
    table = markdown_table([{"Settings": markdown_text(shlex.join(entrants[name]) or DEFAULTS),
                             "Mean": figure(statistics.fmean(each)), "Each seed": ", ".join(map(figure, each))}
                            for name, each in scores.items()])
    winner = next(iter(scores))
    is_installed = script.parent == ALGOS and __package__.startswith("plainrl.")
    start = ["-m", f"plainrl.algos.{script.stem}"] if is_installed else [os.path.relpath(script)]
    command = shlex.join(["python", *start, *flags, *entrants[winner]])
    cleared(out / "results.md").write_text(f"{table}\n\n    {command}\n", encoding="utf-8")
    print(f"\n{table}\n\nWrote search.png and results.md in {out}\n"
          f"{'No trial beat the defaults' if winner == DEFAULTS else 'The winner'}:\n{command}")
    return True
