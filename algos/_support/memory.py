"""Policies with a memory"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from .above import Agent


def episode_policy(agent: Agent, env: gym.Env, greedy: bool = True) -> Callable[[Any, dict[str, Any]], Any]:
    agent.reset()
    return lambda obs, info: agent.act(obs, greedy)
