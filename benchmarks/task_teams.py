"""A multi-agent environment that a benchmark task needs and no library has."""

from typing import Any

from mpe2 import simple_tag_v4
from pettingzoo.utils import BaseParallelWrapper


class TagRandomPrey(BaseParallelWrapper):
    """simple_tag, in which the prey moves at random and is paid nothing. Each of 3 predators gets 10 for a catch."""

    def __init__(self, **options: Any) -> None:
        super().__init__(simple_tag_v4.parallel_env(**options))

    def reset(self, seed: int | None = None, options: dict | None = None) -> Any:
        if seed is not None:
            self.action_space("agent_0").seed(seed)
        return super().reset(seed, options)

    def step(self, actions: dict[str, Any]) -> Any:
        obs, rewards, *rest = super().step(actions | {"agent_0": self.action_space("agent_0").sample()})
        return obs, {**rewards, "agent_0": 0.0}, *rest
