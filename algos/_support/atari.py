"""Atari"""

import contextlib
import importlib.util
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from .environments import make_env as env_from_id
from .errors import UsageError
from .flags import Args
from .pixels import make_vector_env


def is_atari(args: Args) -> bool:
    """Whether --env-id is one of ale-py's, such as ALE/Pong-v5, ale_py:ALE/Pong-v5 or PongNoFrameskip-v4."""
    if not args.detect_atari:
        return args.env_id.startswith("ALE/")
    with contextlib.suppress(ImportError):
        importlib.import_module("ale_py")  # registers its ids
    name = args.env_id.removeprefix("ale_py:")
    spec = gym.registry.get(name) or gym.registry.get(f"{name}-v4")
    return name.startswith("ALE/") or bool(spec and spec.entry_point == "ale_py.env:AtariEnv")


class AtariGames:
    """Copies of a game, emulated and preprocessed in C++: 4 frames to a step, grey, shrunk, the last 4 stacked."""

    def __init__(self, args: Args, count: int, **screen: Any) -> None:
        try:
            from ale_py.vector_env import AtariVectorEnv
        except ImportError as error:
            raise UsageError(f"--env-id {args.env_id} needs the Atari emulator: pip install ale-py") from error
        options: Any = {"img_height": args.frame_size, "img_width": args.frame_size} | args.env_kwargs | screen
        self.max_episode_steps = options.pop("max_episode_steps", 27_000)
        try:
            game = gym.spec(args.env_id.removeprefix("ale_py:")).kwargs["game"]
            self.games = AtariVectorEnv(
                game, count, num_threads=min(count, args.num_threads),
                max_num_frames_per_episode=self.max_episode_steps * options.get("frameskip", 4),
                repeat_action_probability=args.sticky_actions, reward_clipping=False, autoreset_mode="SameStep",
                **options)
        except (gym.error.Error, TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"Cannot make --env-id {args.env_id}: {str(error).splitlines()[0]}") from error
        self.serves = self.games.ale.get_action_set()[1].name == "FIRE" and options.get("use_fire_reset", True)

    def reset(self, seed: int) -> tuple[np.ndarray, dict[str, Any]]:
        obs, info = self.games.reset(seed=seed % 2**30)
        self.lives, self.lost_life = info["lives"], np.zeros(len(obs), bool)
        return obs, info

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        """After a lost life it presses FIRE, for which Breakout and its like would wait for ever."""
        *outcome, info = self.games.step(np.where(self.lost_life & self.serves, 1, actions))
        self.lost_life, self.lives = info["lives"] < self.lives, info["lives"]
        return *outcome, info

    def close(self) -> None:
        self.games.close()


class AtariGame(gym.Env):
    """One game as an ordinary environment. The emulator shows only small frames, so a twin plays along in colour."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, args: Args, render_mode: str | None = None) -> None:
        screens: list[Any] = [{}, {"img_height": 210, "img_width": 160, "grayscale": False}]
        self.twins = [AtariGames(args, 1, **screen) for screen in screens[:2 if render_mode else 1]]
        self.observation_space = self.twins[0].games.single_observation_space
        self.action_space, self.render_mode = self.twins[0].games.single_action_space, render_mode
        self.spec = EnvSpec("AtariGame", max_episode_steps=self.twins[0].max_episode_steps)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**30))
        self.screens = [twin.reset(seed)[0][0] for twin in self.twins]
        return self.screens[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        outcomes = [twin.step(np.array([action])) for twin in self.twins]
        self.screens = [info.get("final_obs", obs)[0] for obs, *_, info in outcomes]
        _, reward, terminated, truncated, _ = outcomes[0]
        return self.screens[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), {}

    def render(self) -> Any:
        return self.screens[-1][-1]


def make_env(args: Args, **options: Any) -> gym.Env:
    if not is_atari(args):
        return env_from_id(args, **options)
    game = AtariGame(args, "rgb_array" if options else None)
    return gym.wrappers.HumanRendering(game) if options.get("render_mode") == "human" else game


def make_games(run: Any) -> Any:
    return AtariGames(run.args, run.args.num_envs) if is_atari(run.args) else make_vector_env(run)
