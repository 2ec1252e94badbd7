"""Steps per second and peak memory for equal work: beside the peers, and with one thread or many."""

import shlex
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..report.tables import markdown_table
from .peer_settings import ALGORITHMS
from .trials import OURS, our_trial, peer_trial, peers_with


@dataclass(frozen=True)
class Work:
    env_id: str
    steps: int
    summary: str
    flags: str

    def words(self, seed: int) -> list[str]:
        """The first of the five evaluations ends the warm-up."""
        return ["--env-id", self.env_id, "--total-timesteps", str(self.steps), *shlex.split(self.flags),
                "--eval-every", str(self.steps // 5), "--eval-episodes", "1", "--seed", str(seed)]


RAW = "--no-norm-obs --no-norm-reward"
PPO = "4 × 128 steps, 4 epochs of 4 minibatches, 64 × 64"
PPO_FLAGS = ("--num-envs 4 --num-steps 128 --update-epochs 4 --num-minibatches 4 --learning-rate 2.5e-4 --no-anneal-lr "
             "--ent-coef 0.01 --hidden-sizes 64 64")
REPLAY = "batch 256, an update every step, 256 × 256"
REPLAY_FLAGS = ("--batch-size 256 --learning-starts 100 --learning-rate 3e-4 --tau 0.005 --num-envs 1 "
                f"--train-frequency 1 --updates-per-step 1 --hidden-sizes 256 256 --noise-theta 1 {RAW}")
WORK = {
    "a2c": Work("CartPole-v1", 40_000, "8 × 5 steps, 64 × 64",
                "--num-envs 8 --num-steps 5 --learning-rate 7e-4 --no-anneal-lr --gae-lambda 1 --hidden-sizes 64 64 "
                f"{RAW}"),
    "trpo": Work("CartPole-v1", 20_480, "2 × 512 steps, 15 CG iterations, 10 critic epochs of 2 minibatches, 64 × 64",
                 "--num-envs 2 --num-steps 512 --cg-iterations 15 --update-epochs 10 --num-minibatches 2 --max-kl 0.01 "
                 "--no-anneal-kl --learning-rate 1e-3 --hidden-sizes 64 64"),
    "ppo_discrete": Work("CartPole-v1", 30_720, PPO, f"{PPO_FLAGS} {RAW}"),
    "ppo_continuous": Work("Pendulum-v1", 30_720, PPO, PPO_FLAGS),
    "dqn": Work("CartPole-v1", 10_000, "batch 32, an update every 4 steps, 64 × 64",
                "--num-envs 1 --train-frequency 4 --updates-per-step 0.25 --batch-size 32 --no-double-q "
                "--learning-starts 100 --learning-rate 1e-4 --no-anneal-lr --exploration-fraction 0.1 "
                f"--target-network-frequency 10000 --hidden-sizes 64 64 {RAW}"),
    "ddpg": Work("HalfCheetah-v5", 750, REPLAY, f"{REPLAY_FLAGS} --exploration-noise 0.1"),
    "td3": Work("HalfCheetah-v5", 750, REPLAY, f"{REPLAY_FLAGS} --exploration-noise 0.1 --no-layer-norm"),
    "sac_continuous": Work("HalfCheetah-v5", 750, REPLAY, f"{REPLAY_FLAGS} --alpha 1 --no-layer-norm"),
}
THREAD_CHECKS = ("ppo_discrete", "sac_continuous")  # a small network and a large one


def run_equal_work(script: Path, name: str, seeds: range) -> dict[str, Any]:
    work = WORK[name]
    sides: dict[str, list[dict[str, float]]] = {}
    for seed in seeds:
        ours, config = our_trial(script, work.words(seed))
        peers = {peer: peer_trial(package, config) for peer, package in peers_with(ALGORITHMS[name]).items()}
        for side, trial in ({OURS: ours} | peers).items():
            sides.setdefault(side, []).append({"speed": round(trial.steps_per_second(), 1),
                                               "peak_mib": round(trial.peak_mib, 1)})
        print(f"{name}, turn {seed}, steps/s:", ", ".join(f"{side} {sides[side][-1]['speed']:,.0f}" for side in sides),
              flush=True)
    return {"env_id": work.env_id, "settings": work.summary, "sides": sides}


def speed_ratios(match: dict[str, Any], peer: str) -> list[float]:
    """Our speed over the peer's, in each turn."""
    turns = zip(match["sides"][OURS], match["sides"][peer], strict=True)
    return [ours["speed"] / theirs["speed"] for ours, theirs in turns]


def work_table(matches: dict[str, dict[str, Any]]) -> str:
    def ratio(match: dict[str, Any], peer: str) -> str:
        ratios = speed_ratios(match, peer)
        return f"**{statistics.median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"

    def medians(match: dict[str, Any], quantity: str) -> str:
        return " / ".join(f"{statistics.median(turn[quantity] for turn in turns):,.0f}"
                          for turns in match["sides"].values())

    sides = list(dict.fromkeys(side for match in matches.values() for side in match["sides"]))
    return markdown_table([
        {"Script": f"`{name}`", "Work": f"{match['env_id']}: {match['settings']}",
         f"Steps/s: {' / '.join(sides)}": medians(match, "speed")}
        | {f"Times {peer}": ratio(match, peer) if peer in match["sides"] else "-" for peer in sides[1:]}
        | {"Peak MiB": medians(match, "peak_mib")} for name, match in matches.items()])


def run_thread_check(script: Path, name: str, seeds: range, cores: int) -> dict[str, Any]:
    """Each run's steps per second with one thread and with one for each core: alone, and with a run on each core."""
    def speed(runs: int, threads: int, seed: int) -> float:
        words = [*WORK[name].words(seed), "--num-threads", str(threads)]
        with ThreadPoolExecutor(runs) as pool:
            trials = pool.map(lambda _: our_trial(script, words)[0], range(runs))
            return round(statistics.fmean(trial.steps_per_second() for trial in trials), 1)

    speeds: dict[str, list[float]] = {}
    for seed in seeds:
        for runs, threads in ((1, 1), (1, cores), (cores, 1), (cores, cores)):
            case = f"{'Alone' if runs == 1 else f'{runs} runs'}, {threads} thread{'s' * (threads > 1)}"
            speeds.setdefault(case, []).append(speed(runs, threads, seed))
            print(f"{name}, turn {seed}, {case.lower()}: {speeds[case][-1]:,.0f} steps/s", flush=True)
    return {"settings": WORK[name].summary, "speeds": speeds}


def thread_table(checks: dict[str, dict[str, Any]]) -> str:
    return markdown_table([{"Script": f"`{name}`"} | {case: f"{statistics.median(speeds):,.0f}"
                                                      for case, speeds in check["speeds"].items()}
                           for name, check in checks.items()])
