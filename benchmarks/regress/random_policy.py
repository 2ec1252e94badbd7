"""The score of acting at random, to put beside a trained agent's."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..scripts import load_script


def random_policy(agent: Any, envs: list[Any], greedy: bool = True) -> Callable[[Any, Any], Any]:
    return lambda observations, infos: [env.action_space.sample() for env in envs]  # each reset seeds its space


def random_score(script: Path, run: Path, **flags: Any) -> dict[str, float]:
    """The mean return and metrics, by the script's own evaluation with the run's settings and some `flags`."""
    module: Any = load_script(script)
    module.batch_policy = random_policy
    returns, metrics = module.evaluate(module.load_agent(run), module.saved_args(module.read_checkpoint(run), **flags))
    return {name: round(float(value), 2) for name, value in ({"return": np.mean(returns)} | metrics).items()}
