"""Steps per second and peak memory for equal work: beside the peers, and with one thread or many."""

import os
import shlex
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..report.tables import markdown_table
from . import many_poles
from .peer_settings import ALGORITHMS
from .trials import OURS, our_trial, peer_trial, peers_with, rl_tools_trial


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


COMPILED, BFLOAT16 = "compiled", "bfloat16"
RAW = "--no-norm-obs --no-norm-reward"
PPO = "4 × 128 steps, 4 epochs of 4 minibatches, 64 × 64"
PPO_FLAGS = ("--num-envs 4 --num-steps 128 --update-epochs 4 --num-minibatches 4 --learning-rate 2.5e-4 --no-anneal-lr "
             "--ent-coef 0.01 --hidden-sizes 64 64")
REPLAY = "batch 256, an update every step, 256 × 256"
REPLAY_FLAGS = ("--batch-size 256 --learning-starts 100 --learning-rate 3e-4 --tau 0.005 --num-envs 1 "
                f"--train-frequency 1 --updates-per-step 1 --hidden-sizes 256 256 --noise-theta 1 {RAW}")
WORK = {  # a name is the script's, and may go on after a dash
    "a2c": Work("CartPole-v1", 40_000, "8 × 5 steps, 64 × 64",
                "--num-envs 8 --num-steps 5 --learning-rate 7e-4 --no-anneal-lr --gae-lambda 1 --hidden-sizes 64 64 "
                f"{RAW}"),
    "trpo": Work("CartPole-v1", 20_480, "2 × 512 steps, 15 CG iterations, 10 critic epochs of 2 minibatches, 64 × 64",
                 "--num-envs 2 --num-steps 512 --cg-iterations 15 --update-epochs 10 --num-minibatches 2 --max-kl 0.01 "
                 "--no-anneal-kl --learning-rate 1e-3 --hidden-sizes 64 64"),
    "ppo_discrete": Work("CartPole-v1", 30_720, PPO, f"{PPO_FLAGS} {RAW}"),
    "ppo_discrete-vector": Work(f"{many_poles.__file__}:ManyPoles", 245_760,
                                "256 × 16 steps in one simulator, 4 epochs of 4 minibatches, 64 × 64",
                                f"{PPO_FLAGS} {RAW} --num-steps 16 --env-kwargs '{{\"num_envs\": 256}}'"),
    "ppo_continuous": Work("Pendulum-v1", 30_720, PPO, PPO_FLAGS),
    "dqn": Work("CartPole-v1", 10_000, "batch 32, an update every 4 steps, 64 × 64",
                "--num-envs 1 --train-frequency 4 --updates-per-step 0.25 --batch-size 32 --no-double-q "
                "--learning-starts 100 --learning-rate 1e-4 --no-anneal-lr --exploration-fraction 0.1 "
                f"--target-network-frequency 10000 --hidden-sizes 64 64 --no-layer-norm {RAW}"),
    "ddpg": Work("HalfCheetah-v5", 1250, REPLAY, f"{REPLAY_FLAGS} --exploration-noise 0.1"),
    "td3": Work("HalfCheetah-v5", 1250, REPLAY, f"{REPLAY_FLAGS} --exploration-noise 0.1 --no-layer-norm"),
    "sac_continuous": Work("HalfCheetah-v5", 1250, REPLAY, f"{REPLAY_FLAGS} --alpha 1 --no-layer-norm"),
    "sac_continuous-small": Work("Pendulum-v1", 2000, "batch 100, an update every step, 64 × 64",
                                 f"{REPLAY_FLAGS} --alpha 1 --no-layer-norm --batch-size 100 --hidden-sizes 64 64"),
}
THREAD_CHECKS = ("ppo_discrete", "sac_continuous")  # a small network and a large one


def has_bfloat16() -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and "bf16" in info.read_text(encoding="utf-8")


def run_equal_work(script: Path, name: str, seeds: range) -> dict[str, Any]:
    work, algorithm = WORK[name], ALGORITHMS[name.partition("-")[0]]
    compiles = "run.compiled(" in script.read_text(encoding="utf-8")
    sides: dict[str, list[dict[str, float]]] = {}
    for seed in seeds:
        ours, config = our_trial(script, work.words(seed))
        trials = {OURS: ours} | ({COMPILED: our_trial(script, [*work.words(seed), "--compile"])[0]} if compiles else {})
        if compiles and work.summary == REPLAY and has_bfloat16():  # the others have no wide products
            trials[BFLOAT16] = our_trial(script, [*work.words(seed), "--compile", "--bfloat16"])[0]
        trials |= {peer: peer_trial(package, config) for peer, package in peers_with(algorithm).items()}
        if name == "sac_continuous-small" and (python := os.environ.get("RLTOOLS_PYTHON")):
            trials["rl-tools"] = rl_tools_trial(python, config)
        for side, trial in trials.items():
            sides.setdefault(side, []).append({"speed": round(trial.steps_per_second(), 1),
                                               "peak_mib": round(trial.peak_mib, 1)})
        print(f"{name}, turn {seed}, steps/s:", ", ".join(f"{side} {sides[side][-1]['speed']:,.0f}" for side in sides),
              flush=True)
    return {"env_id": work.env_id.rpartition(":")[2], "settings": work.summary, "sides": sides}


def speeds(match: dict[str, Any], side: str) -> list[float]:
    return [turn["speed"] for turn in match["sides"].get(side, [])]


def work_table(matches: dict[str, dict[str, Any]]) -> str:
    """The medians over the turns, and the ratios of those medians."""
    def row(name: str, match: dict[str, Any]) -> dict[str, Any]:
        medians = {side: statistics.median(speeds(match, side)) for side in match["sides"]}
        ours = [medians[side] for side in (OURS, COMPILED, BFLOAT16) if side in medians]
        return ({"Script": f"`{name.partition('-')[0]}`", "Work": f"{match['env_id']}: {match['settings']}"}
                | {side: f"{medians[side]:,.0f}" if side in medians else "-" for side in sides}
                | {f"Times {peer}": " / ".join(f"**{speed / medians[peer]:.2f}**" for speed in ours)
                   if peer in medians else "-" for peer in ("SB3", "SBX") if peer in sides}
                | {"Peak MiB": " / ".join(f"{statistics.median(turn['peak_mib'] for turn in turns):,.0f}"
                                          for side, turns in match["sides"].items() if side != "rl-tools")})

    sides = [side for side in (OURS, COMPILED, BFLOAT16, "SB3", "SBX", "rl-tools")
             if any(side in match["sides"] for match in matches.values())]
    return markdown_table([row(name, match) for name, match in matches.items()])


def run_thread_check(script: Path, name: str, seeds: range, cores: int) -> dict[str, Any]:
    """Each run's steps per second with one thread and with one for each core: alone, and with a run on each core."""
    def speed(runs: int, threads: int, seed: int) -> float:
        words = [*WORK[name].words(seed), "--num-threads", str(threads)]
        with ThreadPoolExecutor(runs) as pool:
            trials = pool.map(lambda _: our_trial(script, words)[0], range(runs))
            return round(statistics.fmean(trial.steps_per_second() for trial in trials), 1)

    measured: dict[str, list[float]] = {}
    for seed in seeds:
        for runs, threads in ((1, 1), (1, cores), (cores, 1), (cores, cores)):
            case = f"{'Alone' if runs == 1 else f'{runs} runs'}, {threads} thread{'s' * (threads > 1)}"
            measured.setdefault(case, []).append(speed(runs, threads, seed))
            print(f"{name}, turn {seed}, {case.lower()}: {measured[case][-1]:,.0f} steps/s", flush=True)
    return {"settings": WORK[name].summary, "speeds": measured}


def thread_table(checks: dict[str, dict[str, Any]]) -> str:
    return markdown_table([{"Script": f"`{name}`"} | {case: f"{statistics.median(measured):,.0f}"
                                                      for case, measured in check["speeds"].items()}
                           for name, check in checks.items()])
