"""This script's own"""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
from pydantic import NonNegativeInt

from .. import flags
from ..above import Prices, synthetic_prices
from ..flags import require_minibatches, require_one_rollout
from ..portfolios import make_env, start_envs
from ..prices import read_prices


class Args(flags.Args):
    assets: Sequence[str] = ()
    """The columns or tickers of --data to trade. By default, those that behave like prices; "*" takes every column."""
    eval_every: NonNegativeInt = 30_000
    eval_episodes: NonNegativeInt = 1
    env_kwargs: ClassVar[dict[str, Any]] = {}  # the problem is in this file
    former: ClassVar[dict[str, Any]] = {"assets": ["*"], "validate_every": 0}

    def __post_init__(self) -> None:
        self.data = self.data and os.path.abspath(self.data)  # so that the run opens from any folder

    @property
    def env_id(self) -> str:
        return Path(self.data).name if self.data else "synthetic-market"

    @cached_property
    def prices(self) -> "Prices":
        return read_prices(Path(self.data), self.assets) if self.data else synthetic_prices(self.signal, self.seed)


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_one_rollout(args)
    require_minibatches(args)
