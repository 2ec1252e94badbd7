"""The score of acting at random, to put beside a trained agent's."""

from pathlib import Path
from typing import Any

import numpy as np

from ..scripts import load_script


def random_score(script: Path, run: Path, **flags: Any) -> dict[str, float]:
    """The mean return and metrics, by the script's own evaluation with the run's settings and some `flags`."""
    def evaluate_at_random(agent: Any, *more: Any) -> Any:
        agent.action_space.seed(0)
        agent.act = lambda *_: agent.action_space.sample()
        returns, metrics = evaluate(agent, *more)
        scores.update({"return": np.mean(returns)} | metrics)
        return returns, metrics

    module: Any = load_script(script)
    evaluate, module.evaluate, scores = module.evaluate, evaluate_at_random, dict[str, Any]()
    module.play(str(run), flags)
    return {name: round(float(value), 2) for name, value in scores.items()}
