"""Logged experience"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn

from . import flags
from .above import Agent, Experience
from .demonstrations import read_columns, swing_up
from .environments import close_envs
from .errors import require
from .run import Run

DEMO_ARRAYS = ("observations", "actions", "next_observations", "terminated", "truncated", "rewards")
NEEDED_ARRAYS = ("observations", "actions", "rewards", "next_observations", "terminated")


class Args(flags.Args):
    eval_every: NonNegativeInt = 256_000


def built_in_controllers() -> dict[str, list[Callable[[np.ndarray], Any]]]:
    """A mixed log: a quarter of the episodes swing up, a quarter are random, and half do the opposite of the first."""
    def noisy(sign: int, spread: float) -> Callable[[np.ndarray], Any]:
        return lambda obs: np.clip(sign * swing_up(obs) + generator.normal(0, spread), -2, 2, dtype=np.float32)

    generator = np.random.default_rng(0)
    return {"Pendulum-v1": [noisy(1, 0.5), noisy(0, 2.0), noisy(-1, 0.5), noisy(-1, 1.0)] * 40}


def read_experience(run: "Run") -> Experience:
    return Experience(**read_columns(run))


class FixedScale(nn.Module):
    """What rewards are divided by."""

    def __init__(self) -> None:
        super().__init__()
        self.size = nn.Buffer(torch.tensor(1.0))

    def scale(self) -> Tensor:
        return self.size


def measure_scales(agent: Agent, args: Args, steps: Experience) -> None:
    """Rewards that never vary are scaled by their size."""
    if args.norm_obs:
        agent.normalizer.update(steps.obs)
    if args.norm_reward:
        spread, mean = torch.std_mean(steps.reward.cpu().double(), correction=0)
        agent.reward_scaler.size.fill_(spread.item() or abs(mean.item()) or 1.0)


def in_standard_units(agent: Agent, steps: Experience) -> Experience:
    """The steps as the networks see them: observations standardised, and rewards divided by their spread."""
    return steps._replace(obs=agent.normalizer(steps.obs), next_obs=agent.normalizer(steps.next_obs),
                          reward=steps.reward / agent.reward_scaler.scale())


def start_envs(run: "Run") -> Any:
    """Offline learning needs none."""
    close_envs(run.envs)


def require_one_batch(args: Args) -> None:
    require(args.total_timesteps >= args.batch_size, f"--total-timesteps {args.total_timesteps} is too small for one "
            f"update: raise it to --batch-size, {args.batch_size}, or lower that.")
