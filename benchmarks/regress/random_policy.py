"""The score of acting at random, to put beside a trained agent's."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..scripts import load_script


def random_policy(agent: Any, env: Any, greedy: bool = True) -> Callable[[Any, dict], Any]:
    env.action_space.seed(random.getrandbits(32))
    return lambda obs, info: env.action_space.sample()


def random_score(script: Path, run: Path, **flags: Any) -> dict[str, float]:
    """The mean return and metrics, by the script's own evaluation with the run's settings and some `flags`."""
    module: Any = load_script(script)
    module.episode_policy = random_policy
    returns, metrics = module.evaluate(module.load_agent(run), module.saved_args(module.read_checkpoint(run), **flags))
    return {name: round(float(value), 2) for name, value in ({"return": np.mean(returns)} | metrics).items()}
