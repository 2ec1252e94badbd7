"""From run folders to figures and a table."""

import json
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import HarnessError
from ..run.files import cleared
from .aggregate import Ranges, aggregate
from .plots import Panel, plot_panels
from .runs import SavedRun, find_runs
from .stats import FEWEST_FOR_INTERVAL, FEWEST_TO_TRUST, binned, bootstrap_interval, interquartile_mean
from .tables import figure, markdown_table, markdown_text, write_csv

# Runs that differ only in these are seeds of one experiment.
NOT_SETTINGS = {"script", "file", "versions", "env_kwargs", "seed", "total_timesteps", "device", "num_threads",
                "async_envs", "run_dir", "eval_every", "eval_episodes", "checkpoint_every", "stop_return", "resume"}
CURVES = {"eval": ("eval/return", "Greedy return"), "training": ("charts/episodic_return", "Training return")}

Groups = dict[str, dict[str, list[SavedRun]]]  # by task, then by label


def task_of(run: SavedRun) -> str:
    options = ", ".join(f"{name}={value}" for name, value in (run.config.get("env_kwargs") or {}).items())
    return (run.config.get("env_id") or run.name).rpartition(":")[2] + (f" ({options})" if options else "")


def differing_settings(namesakes: list[SavedRun]) -> set[str]:
    """The settings in which the runs of one script on one task differ."""
    varied = {name.replace("-", "_") for run in namesakes for name in run.job.get("varied") or []}
    names = {name for run in namesakes for name in run.config} - (NOT_SETTINGS - varied)
    return {name for name in names if len({json.dumps(run.config.get(name)) for run in namesakes}) > 1}


def has_repeated_seed(runs: list[SavedRun]) -> bool:
    return len({run.config["seed"] for run in runs}) < len(runs)


def group_runs(runs: list[SavedRun]) -> Groups:
    namesakes, alike = defaultdict(list), defaultdict(list)
    for run in runs:
        namesakes[task_of(run), run.name].append(run)
    differing = {key: differing_settings(members) for key, members in namesakes.items()}
    for run in runs:
        task = task_of(run)
        settings = [f"{name}={value}" for name, value in run.config.items() if name in differing[task, run.name]]
        alike[task, " ".join([run.name, *settings])].append(run)
    groups: Groups = defaultdict(lambda: defaultdict(list))
    for (task, label), members in alike.items():
        # The same seeds in two folders are two experiments, such as before and after an edit.
        homes = [run.root for run in members]
        if len(set(homes)) == 1:
            homes = [run.folder.parent for run in members]
        split = has_repeated_seed(members) and len(set(homes)) > 1
        for run, home in zip(members, homes, strict=True):
            groups[task][f"{label} in {home}" if split else label].append(run)
    return groups


def summarize(task: str, label: str, runs: list[SavedRun]) -> dict[str, Any]:
    """Final returns of the complete runs alone: an unfinished run has no final return."""
    complete = [run for run in runs if run.final_return is not None]
    finals = np.array([run.final_return for run in complete])
    row: dict[str, Any] = {"task": task, "script": label, "seeds": len(finals),
                           "unfinished": sum(not run.complete for run in runs)}
    for name, statistic in (("mean", np.mean), ("iqm", interquartile_mean)):
        low, high = bootstrap_interval(finals, statistic)
        row |= {name: float(statistic(finals)) if complete else np.nan, f"{name}_low": float(low),
                f"{name}_high": float(high)}
    for name in ("steps", "train_seconds"):
        row[name] = float(np.median([run.result[name] for run in complete])) if complete else np.nan
    notes = []
    if len(finals) < FEWEST_TO_TRUST:
        notes.append("too few seeds " + ("for an interval" if len(finals) < FEWEST_FOR_INTERVAL else "to trust it"))
    if unevaluated := sum(not run.result["eval_returns"] for run in complete):
        notes.append(f"training returns for {unevaluated} with no evaluation")
    if unscored := len(runs) - len(complete) - row["unfinished"]:
        notes.append(f"{unscored} finished with no return")
    if has_repeated_seed(runs):
        notes.append("a seed is repeated")
    if len({run.config.get("total_timesteps") for run in runs}) > 1:
        notes.append("budgets differ")
    return row | {"note": "; ".join(notes)}


def readable(row: dict[str, Any]) -> dict[str, object]:
    def estimate(name: str) -> str:
        low, high = row[f"{name}_low"], row[f"{name}_high"]
        interval = "" if np.isnan(low) else f" [{figure(low)}, {figure(high)}]"
        return figure(row[name]) + interval if row["seeds"] else "-"

    return {"Task": markdown_text(row["task"]), "Script": markdown_text(row["script"]),
            "Seeds": f"{row['seeds']}" + (f" (+{row['unfinished']} unfinished)" if row["unfinished"] else ""),
            "Mean [95%]": estimate("mean"), "IQM [95%]": estimate("iqm"),
            "Steps": f"{row['steps']:,.0f}" if row["seeds"] else "-",
            "Seconds": f"{row['train_seconds']:.1f}" if row["seeds"] else "-", "Note": row["note"]}


def panel_of(task: str, labelled: dict[str, list[SavedRun]], kind: str, by_seconds: bool) -> Panel:
    if kind == "auto":  # one evaluation makes no curve
        counts = [max(len(run.scalars.get("eval/return", [[]])[0]) for run in runs) for runs in labelled.values()]
        kind = "eval" if min(counts) > 1 else "training"
    tag, y_label = CURVES[kind]
    if kind == "eval" and any(run.config.get("eval_greedy") is False for runs in labelled.values() for run in runs):
        y_label = "Evaluation return"
    curves = defaultdict(list)
    for label, runs in labelled.items():
        for run in runs:
            if tag in run.scalars:
                steps, returns = binned(run.scalars[tag]) if kind == "training" else run.scalars[tag]
                curves[label].append((run.seconds_at(steps) if by_seconds else steps, returns))
            else:
                warnings.warn(f"{run.folder} has logged no {tag}, so it is not in the figures.", stacklevel=1)
    return Panel(task, y_label, curves)


def report(roots: list[Path], out: Path, kind: str = "auto", score_ranges: Ranges | None = None) -> None:
    groups = group_runs(find_runs(roots))
    if unknown := set(score_ranges or {}) - set(groups):
        raise HarnessError(f"--score-range names {min(unknown)}, but the tasks are: {', '.join(groups)}.")
    rows = [summarize(task, label, runs) for task, labelled in groups.items() for label, runs in labelled.items()]
    table = markdown_table([readable(row) for row in rows])
    out.mkdir(parents=True, exist_ok=True)
    cleared(out / "results.md").write_text(table + "\n", encoding="utf-8")
    write_csv(out / "results.csv", rows)
    print(table)
    finals = {task: {label: [run.final_return for run in runs if run.final_return is not None]
                     for label, runs in labelled.items()} for task, labelled in groups.items()}
    further = aggregate(finals, score_ranges or {}, out)
    for name, x_label in (("steps", "Environment steps"), ("seconds", "Training seconds")):
        panels = [panel_of(task, labelled, kind, name == "seconds") for task, labelled in groups.items()]
        if not any(panel.curves for panel in panels):
            raise HarnessError(f"No run has a readable curve, so {out} has the table and no figures.")
        plot_panels([panel for panel in panels if panel.curves], x_label, cleared(out / f"curves_{name}.png"))
    print(f"\nWrote curves_steps.png, curves_seconds.png, {''.join(name + ', ' for name in further)}results.md and "
          f"results.csv in {out}")
