"""One timed run of a script or of a peer, in a process of its own."""

import importlib.util
import json
import math
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from ..errors import HarnessError
from ..report.runs import read_scalars
from ..run.child import run_as_main
from ..run.jobs import Job, read_json
from .isolation import in_new_process
from .peer_settings import PeerSettings, translated

OURS = "PlainRL"


@dataclass(frozen=True)
class Trial:
    points: list[tuple[int, float, float]]  # for each evaluation: steps, training seconds, mean return
    process_seconds: float
    peak_mib: float
    cpu_seconds: float  # of the whole process

    def steps_per_second(self) -> float:
        """From the first evaluation on, which leaves out warming up and compiling."""
        (first_step, first_second, _), *_, (last_step, last_second, _) = self.points
        return (last_step - first_step) / (last_second - first_second)


def peers_with(algorithm: str) -> dict[str, str]:
    """The installed peers that have the algorithm, and the package of each."""
    peers = {"SB3": "sb3_contrib" if algorithm == "TRPO" else "stable_baselines3"}
    return peers | ({"SBX": "sbx"} if algorithm not in ("A2C", "TRPO") and importlib.util.find_spec("sbx") else {})


def our_trial(script: Path, flags: list[str]) -> tuple[Trial, dict[str, Any]]:
    """Runs the script as its command line would. Also returns the run's config.json."""
    with tempfile.TemporaryDirectory(prefix="plainrl-trial-") as folder:
        job = Job(script, [*flags, "--device", "cpu"], Path(folder))
        try:
            measured = in_new_process(run_as_main, script, job.prepare(), job.log)
        except ChildProcessError:
            raise HarnessError(f"{script.name} failed: {job.failure()}") from None
        scalars, config = read_scalars(job.folder), read_json(job.folder / "config.json")
    (steps, seconds), (_, returns) = scalars["eval/train_seconds"], scalars["eval/return"]
    points = list(zip(steps.astype(int).tolist(), seconds.tolist(), returns.tolist(), strict=True))
    return Trial(points, *measured[1:]), config


def peer_trial(package: str, config: dict[str, Any], settings: PeerSettings | None = None) -> Trial:
    """Has the environment, seed and evaluations of our run's `config`, and its hyperparameters unless given others."""
    from .peer_training import train_peer
    with gym.make("CartPole-v1" if config["env_id"].endswith("ManyPoles") else config["env_id"]) as env:
        bound = float(env.action_space.high.max()) if isinstance(env.action_space, gym.spaces.Box) else None
    goal = math.inf if config["stop_return"] is None else config["stop_return"]
    try:
        return Trial(*in_new_process(train_peer, package, settings or translated(config, bound), config["env_id"],
                                     config["seed"], config["eval_every"] or 2**62, config["eval_episodes"], goal))
    except ChildProcessError:
        raise HarnessError(f"{package} failed on {config['env_id']}. Any error of its own is above.") from None


def rl_tools_trial(python: str, config: dict[str, Any]) -> Trial:
    """Only its speed is measured."""
    done = subprocess.run([python, "-P", Path(__file__).with_name("rl_tools_sac.py"), json.dumps(config)],
                          stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise HarnessError(f"rl-tools failed under RLTOOLS_PYTHON={python}. Any error of its own is above.")
    return Trial(json.loads(done.stdout.splitlines()[-1]), 0, 0, 0)
