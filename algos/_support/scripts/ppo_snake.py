"""This script's own"""

import random
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, cast

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from pydantic import NonNegativeInt
from torch import Tensor

from .. import flags
from ..above import Agent, Boards, Transitions
from ..checkpoints import read_checkpoint, restore
from ..errors import UsageError, require
from ..flags import require_minibatches, require_one_rollout
from ..pictures import shown
from ..run import Run


class Args(flags.Args):
    eval_every: NonNegativeInt = 200_000
    env_kwargs: ClassVar[dict[str, Any]] = {}  # the problem is in this file

    @property
    def env_id(self) -> str:
        return f"Snake-{self.board_size}x{self.board_size}"


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_one_rollout(args)
    require_minibatches(args)


class SnakeEnvs:
    """The training boards, restarted as they end. `obs` and `mask` are the current ones."""

    def __init__(self, run: "Run") -> None:
        self.run = run
        self.boards = Boards(run.args.num_envs, run.args.board_size, np.random.default_rng(random.getrandbits(32)))
        self.lengths = np.zeros(run.args.num_envs, int)
        self.obs, self.mask = self.tensors(self.boards.planes(), self.boards.masks())

    def tensors(self, *arrays: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(array).to(self.run.device) for array in arrays]

    def step(self, action: Tensor) -> Transitions:
        run, boards, obs = self.run, self.boards, self.obs
        run.obey_signals(patience=2.0)
        reward, terminated, truncated = boards.step(action.cpu().numpy())
        next_obs, outcome = self.tensors(boards.planes(), np.array([reward, terminated, truncated], np.float32))
        run.steps += len(reward)
        self.lengths += 1
        ended = np.flatnonzero(terminated | truncated)
        apples = boards.length - 3
        run.log_episodes([(apples[i] + min(reward[i], 0), self.lengths[i], {"apples": apples[i]}) for i in ended])
        boards.restart(ended)
        self.lengths[ended] = 0
        self.obs, self.mask = self.tensors(boards.planes(), boards.masks())
        return Transitions(obs, action, outcome[0], next_obs, outcome[1], outcome[2])


class Snake(gym.Env):
    """One board as an ordinary environment. Its picture also shows what `agent` makes of the position."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}  # noqa: RUF012

    def __init__(self, size: int = 10, live_run: str | None = None) -> None:
        self.size, self.live_run, self.agent = size, live_run, cast(Agent | None, None)
        self.observation_space, self.action_space = spaces.Box(0, 1, (4, size, size)), spaces.Discrete(4)
        self.spec = EnvSpec("Snake", max_episode_steps=2 * size**4)  # a snake starves before this

    def observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        return self.board.planes()[0], {"action_mask": self.board.masks()[0].astype(np.int8),
                                        "episode_metrics": {"apples": self.board.length[0] - 3}}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.board = Boards(1, self.size, self.np_random)
        return self.observe()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, terminated, truncated = (x.item() for x in self.board.step(np.array([action])))
        obs, info = self.observe()
        return obs, reward, terminated, truncated, info

    def render(self) -> Any:
        try:
            import pygame
        except ImportError as error:
            raise UsageError("Drawing Snake needs: pip install pygame-ce") from error
        pygame.font.init()
        (obs, info), font, picture = self.observe(), pygame.font.Font(None, 24), pygame.Surface((512, 320))
        colours = np.tensordot(obs[:3], [(200, 40, 20), (190, 40, 150), (20, 160, 60)], axes=(0, 0))
        board = pygame.surfarray.make_surface((colours + 30).astype(np.uint8).swapaxes(0, 1))
        picture.blit(pygame.transform.scale(board, (320, 320)), (0, 0))
        lines = [f"apples {info['episode_metrics']['apples']}"]
        if self.agent:
            logits, value = self.agent.judge(obs, info["action_mask"])
            lines.append(f"value {value.item():.2f}")
            for name, share in zip(("up", "right", "down", "left"), logits[0].softmax(dim=0).tolist(), strict=True):
                pygame.draw.rect(picture, (0, 114, 178), (332, 16 + 48 * len(lines), round(168 * share), 32))
                lines.append(f"{name} {share:.2f}")
        for row, line in enumerate(lines):
            picture.blit(font.render(line, True, "white"), (338, 24 + 48 * row))
        return pygame.surfarray.array3d(picture).swapaxes(0, 1)


def make_env(args: Args, render_mode: str | None = None) -> gym.Env:
    require(4 <= args.board_size <= 64, f"--board-size must be from 4 to 64, not {args.board_size}.")
    return shown(Snake(args.board_size, live_run=args.play if render_mode == "human" else None), render_mode)


def start_envs(run: "Run") -> SnakeEnvs:
    return SnakeEnvs(run)


def batch_policy(agent: Agent, envs: Sequence[gym.Env], greedy: bool = True) -> Callable[[Any, Any], Any]:
    game = cast(Snake, envs[0].unwrapped)
    if game.live_run:
        restore(agent, read_checkpoint(game.live_run)["agent"])
    game.agent = agent
    return lambda observations, infos: agent.act_on_many(observations, greedy, [x["action_mask"] for x in infos])
