"""Training seconds until an agent works: ours, the peers' with RL Zoo's settings, and the peers' with ours."""

import math
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..report.tables import markdown_table
from ..tasks import Task
from .peer_settings import ZOO
from .trials import OURS, Trial, our_trial, peer_trial, peers_with

EPISODES = 10


@dataclass(frozen=True)
class Race:
    threshold: float
    eval_every: int = 2048
    seeds: int = 5


RACES = {
    "ppo_discrete-cartpole": Race(475),
    "a2c-cartpole": Race(475),
    "trpo-cartpole": Race(475),
    "dqn-cartpole": Race(475),
    "ppo_discrete-lunarlander": Race(200, eval_every=32_768, seeds=3),
    "ppo_continuous-pendulum": Race(-200),
    "td3-pendulum": Race(-200, eval_every=500),
    "sac_continuous-pendulum": Race(-200, eval_every=500),
}


def finish(trial: Trial, threshold: float) -> dict[str, Any]:
    """A trial ends at its first evaluation that reaches the threshold, or else with its budget."""
    steps, seconds, mean = trial.points[-1]
    return {"solved": mean >= threshold, "steps": steps, "seconds": round(seconds, 3),
            "process_seconds": round(trial.process_seconds, 2)}


def run_race(script: Path, task: Task, seeds: range, with_zoo: bool = True) -> dict[str, Any]:
    """The sides take turns within each seed, so that a drift in the machine's speed touches them all."""
    race, zoo = RACES[task.name], ZOO[task.name]
    sides: dict[str, list[dict[str, Any]]] = {}

    def keep(side: str, trial: Trial) -> None:
        sides.setdefault(side, []).append(end := finish(trial, race.threshold))
        print(f"{task.name}, seed {seed}, {side}: {'solved' if end['solved'] else 'unsolved'} after "
              f"{end['seconds']:.1f} s and {end['steps']:,} steps", flush=True)

    for seed in seeds:
        trial, config = our_trial(script, [*task.training_words(), "--seed", str(seed), "--stop-return",
                                           str(race.threshold), "--eval-every", str(race.eval_every),
                                           "--eval-episodes", str(EPISODES)])
        keep(OURS, trial)
        for peer, package in peers_with(zoo.algorithm).items():
            if with_zoo:
                keep(f"{peer}, Zoo", peer_trial(package, config, zoo))
            keep(f"{peer}, ours", peer_trial(package, config))
    return {"settings": task.settings, "sides": sides}


def median_seconds(race: dict[str, Any], clock: str = "seconds") -> dict[str, float]:
    """For each side. A peer's unsolved seed counts as the time that its budget took; one of ours counts as never."""
    return {side: statistics.median(end[clock] if end["solved"] or side != OURS else math.inf for end in ends)
            for side, ends in race["sides"].items()}


def lead(race: dict[str, Any], rivals: str, clock: str = "seconds") -> float:
    """How many times sooner we are than the fastest of the sides whose names hold `rivals`."""
    medians = median_seconds(race, clock)
    return min(seconds for side, seconds in medians.items() if rivals in side) / medians[OURS]


def time_table(races: dict[str, dict[str, Any]], clock: str = "seconds") -> str:
    def cell(race: dict[str, Any], side: str) -> str:
        if side not in race["sides"]:
            return "-"
        seconds, unsolved = median_seconds(race, clock)[side], sum(not end["solved"] for end in race["sides"][side])
        return ("never" if seconds == math.inf else f"{seconds:.{2 if seconds < 1 else 1}f}") + "†" * unsolved

    sides = sorted({side for race in races.values() for side in race["sides"]},
                   key=lambda side: (side != OURS, "ours" in side, side))
    rivals = {title: names for title, names, side in [("Lead over SB3, Zoo", "SB3, Zoo", "SB3, Zoo"),
                                                      ("over fastest, Zoo", "Zoo", "SBX, Zoo")] if side in sides}
    leads = {title: [lead(race, names, clock) for race in races.values()]
             for title, names in (rivals | {"over fastest, ours" if rivals else "Lead": "ours"}).items()}
    rows = [{"Task": f"`{name}`", "Seeds": len(race["sides"][OURS])} | {side: cell(race, side) for side in sides}
            | {title: f"{values[i]:.1f}" for title, values in leads.items()}
            for i, (name, race) in enumerate(races.items())]
    means = {title: f"**{math.prod(values) ** (1 / len(values)):.1f}**" for title, values in leads.items()}
    return markdown_table([*rows, {"Task": "Geometric mean", "Seeds": ""} | dict.fromkeys(sides, "") | means])


def wait_table(races: dict[str, dict[str, Any]]) -> str:
    """The whole process's time, among the sides that have our settings."""
    return time_table({name: {"sides": {side: ends for side, ends in race["sides"].items() if "Zoo" not in side}}
                       for name, race in races.items()}, "process_seconds")
