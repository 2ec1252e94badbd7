"""Defaults against defaults: final returns and CPU time beside Stable-Baselines3, on tasks outside our tuning suite."""

import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from ..report.tables import figure, markdown_table
from .peer_settings import ALGORITHMS, PeerSettings
from .trials import OURS, our_trial, peer_trial

PEER = "SB3"


@dataclass(frozen=True)
class HeldOut:
    script: str
    env_id: str
    steps: int
    episodes: int = 10


# Tune on none of these seeds. The steps of PPO are whole rollouts for both sides.
HELD_OUT = {
    "ppo_discrete-frozenlake8x8": HeldOut("ppo_discrete", "FrozenLake8x8-v1", 102_400, episodes=100),
    "dqn-mountaincar": HeldOut("dqn", "MountainCar-v0", 102_400),
    "ppo_continuous-double-pendulum": HeldOut("ppo_continuous", "InvertedDoublePendulum-v5", 102_400),
    "ppo_continuous-swimmer": HeldOut("ppo_continuous", "Swimmer-v5", 102_400, episodes=5),
    "sac_continuous-pusher": HeldOut("sac_continuous", "Pusher-v5", 10_000),
    "td3-inverted-pendulum": HeldOut("td3", "InvertedPendulum-v5", 10_000),
}


def random_return(task: HeldOut) -> float:
    from .peer_training import greedy_returns
    with gym.make(task.env_id) as env:
        actions = env.action_space
    actions.seed(0)
    return statistics.fmean(greedy_returns(lambda batch: [actions.sample() for _ in batch], task.env_id, seed=0,
                                           episodes=task.episodes))


def run_defaults(script: Path, name: str, seeds: range) -> dict[str, Any]:
    """Each side is told the task, the budget and the seed, and nothing else."""
    task = HELD_OUT[name]
    sides: dict[str, list[dict[str, float]]] = {OURS: [], PEER: []}
    for seed in seeds:
        ours, config = our_trial(script, ["--env-id", task.env_id, "--total-timesteps", str(task.steps), "--seed",
                                          str(seed), "--eval-every", "0", "--eval-episodes", str(task.episodes)])
        theirs = peer_trial("stable_baselines3", config, PeerSettings(ALGORITHMS[task.script], task.steps))
        for side, trial in ((OURS, ours), (PEER, theirs)):
            sides[side].append(end := {"return": round(trial.points[-1][2], 3),
                                       "cpu_seconds": round(trial.cpu_seconds, 1)})
            print(f"{name}, seed {seed}, {side}: return {figure(end['return'])} in {end['cpu_seconds']} s", flush=True)
    return {"script": task.script, "env_id": task.env_id, "steps": task.steps,
            "random": round(random_return(task), 3), "sides": sides}


def returns_of(match: dict[str, Any], side: str) -> list[float]:
    return [end["return"] for end in match["sides"][side]]


def normalized_score(match: dict[str, Any], side: str) -> float:
    """The side's mean return, where a random policy has 0 and the best seed of either side has 1."""
    height = max(returns_of(match, OURS) + returns_of(match, PEER)) - match["random"]
    return (statistics.fmean(returns_of(match, side)) - match["random"]) / height if height > 0 else 0.0


def outcome(match: dict[str, Any]) -> str:
    """A side leads clearly only if its worst seed beats the other's best."""
    ours, theirs = returns_of(match, OURS), returns_of(match, PEER)
    return "ahead" if min(ours) > max(theirs) else "behind" if max(ours) < min(theirs) else "level"


def cpu_share(match: dict[str, Any]) -> float:
    ours, theirs = (sum(end["cpu_seconds"] for end in match["sides"][side]) for side in (OURS, PEER))
    return ours / theirs


def defaults_table(matches: dict[str, dict[str, Any]]) -> str:
    def scores(of: list[dict[str, Any]]) -> str:
        return " / ".join(f"{statistics.fmean(normalized_score(match, side) for match in of):.2f}"
                          for side in (OURS, PEER))

    rows = [{"Script": f"`{match['script']}`", "Environment": match["env_id"], "Steps": f"{match['steps']:,}"}
            | {side: ", ".join(map(figure, returns_of(match, side))) for side in (OURS, PEER)}
            | {"Random": figure(match["random"]), "Outcome": outcome(match), "Scores": scores([match]),
               "CPU share": f"{cpu_share(match):.2f}"} for match in matches.values()]
    means = {"Script": "Mean", "Scores": f"**{scores(list(matches.values()))}**",
             "CPU share": f"**{statistics.fmean(map(cpu_share, matches.values())):.2f}**"}
    return markdown_table([*rows, dict.fromkeys(rows[0], "") | means])
