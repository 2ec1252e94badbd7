"""This script's own"""

import os
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from ..environments import checked_step
from ..environments import make_env as env_from_id
from ..errors import require
from ..flags import Args
from ..ranks import start_envs
from ..spaces import require_actions


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Box)
    steps = int(os.environ.get("WORLD_SIZE", 1)) * args.num_envs * args.num_steps
    require(args.total_timesteps >= steps, f"--total-timesteps {args.total_timesteps} is too small for one update: "
            f"raise it to ranks × --num-envs × --num-steps = {steps}, or lower those.")
    require(args.num_minibatches <= args.num_envs * args.num_steps,
            "--num-minibatches cannot exceed the steps in a rank's rollout, --num-envs × --num-steps.")


class ActionRepeat(gym.Wrapper):
    def __init__(self, env: gym.Env, repeats: int) -> None:
        super().__init__(env)
        self.repeats = repeats

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.repeats):
            obs, reward, terminated, truncated, info = checked_step(*self.env.step(action))
            total += reward
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info


def make_env(args: Args, **options: Any) -> gym.Env:
    env = env_from_id(args, **options)
    return ActionRepeat(env, args.action_repeat) if args.action_repeat > 1 else env
