"""This script's own"""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import NonNegativeInt
from torch import nn

from .. import flags
from ..errors import UsageError, require
from ..flags import require_one_rollout
from ..workers import require_cpu, start_envs, work


class Args(flags.Args):
    eval_every: NonNegativeInt = 5_000
    eval_episodes: NonNegativeInt = 1

    @property
    def env_id(self) -> str:
        return f"SuperMarioBros-{self.world}-{self.stage}-v0"


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_one_rollout(args)
    require_cpu(args)
    require(args.greedy_workers + args.epsilon_workers <= args.num_workers,
            "--greedy-workers and --epsilon-workers together cannot exceed --num-workers.")


RIGHTWARD = ("NOOP", "right", "right A", "right B", "right A B")  # A jumps and B runs


MOVES = {"run": RIGHTWARD[3:], "right": RIGHTWARD, "simple": (*RIGHTWARD, "A", "left"),
         "complex": (*RIGHTWARD, "A", "left", "left A", "left B", "left A B", "down", "up")}


class MarioLevel(gym.Wrapper):
    """Holds each move for some frames, shows the last 4 steps' screens small and grey, and reports the progress."""

    def __init__(self, env: gym.Env, args: Args) -> None:
        super().__init__(env)
        self.args, self.screens = args, deque[np.ndarray](maxlen=4)
        self.observation_space = spaces.Box(0, 255, (4, args.frame_size, args.frame_size), np.uint8)
        self.metadata = env.metadata | {"render_fps": 60 / args.frame_skip}

    def shrink(self, screen: np.ndarray) -> np.ndarray:
        grey = torch.from_numpy(screen[32:] @ np.array([0.299, 0.587, 0.114], np.float32))  # below the score board
        return nn.functional.adaptive_avg_pool2d(grey[None], self.args.frame_size)[0].byte().numpy()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        screen, _ = self.env.reset(seed=seed)
        self.screens.extend([self.shrink(screen)] * 4)
        self.distance = 0
        return np.stack(self.screens), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.args.frame_skip):
            screen, reward, terminated, truncated, info = self.env.step(int(action))
            total, self.distance = total + float(reward), max(self.distance, info["x_pos"])
            if terminated or truncated:
                break
        self.screens.append(self.shrink(screen))
        progress = {"distance": self.distance, "solved" if self.args.stop_at_flag else "flag": int(info["flag_get"])}
        return np.stack(self.screens), total, terminated, truncated, {"episode_metrics": progress}


def make_env(args: Args, **options: Any) -> gym.Env:
    require(args.world <= 8 and args.stage <= 4, "--world goes from 1 to 8, and --stage from 1 to 4.")
    try:
        from gym_super_mario_bros import SuperMarioBrosEnv
        from nes_py.wrappers import JoypadSpace
    except ImportError:
        SuperMarioBrosEnv = object
    require(issubclass(SuperMarioBrosEnv, gym.Env),  # older Pythons get a release for the old gym
            'Mario needs Python 3.13 or later, and there: pip install "gym-super-mario-bros>=9.1"')
    settings: Any = args.env_kwargs | ({"render_mode": "rgb_array"} if options else {})
    limit = settings.pop("max_episode_steps", 10_000)  # the game's own clock runs out sooner
    try:
        game = SuperMarioBrosEnv(target=(args.world, args.stage), **settings)
    except TypeError as error:
        raise UsageError(f"Mario cannot take these --env-kwargs: {error}") from error
    moves = [move.split() for move in MOVES[args.moves]]
    level = gym.wrappers.TimeLimit(MarioLevel(JoypadSpace(game, moves), args), limit)
    return gym.wrappers.HumanRendering(level) if options.get("render_mode") == "human" else level


if __name__ == "__worker__":
    work(*globals()["JOB"])
