"""This script's own"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import gymnasium as gym
from gymnasium import spaces

from .. import flags
from ..above import Agent
from ..flags import fit_defaults, require_minibatches, require_one_rollout
from ..processes import start_envs
from ..spaces import require_actions
from ..vectors import make_env, play_episodes


class Args(flags.Args):
    async_envs: bool = False
    """Step each environment in a subprocess, which pays when steps are slow."""
    former: ClassVar[dict[str, Any]] = {"norm_obs": False, "norm_reward": False}  # for an older checkpoint


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Discrete, spaces.MultiDiscrete)
    fit_defaults(args, [require_one_rollout, require_minibatches], num_steps=32, num_minibatches=2)


def batch_policy(agent: Agent, envs: Sequence[gym.Env], greedy: bool = True) -> Callable[[Any, Any], Any]:
    return lambda observations, infos: agent.act_on_many(observations, greedy, [x.get("action_mask") for x in infos])
