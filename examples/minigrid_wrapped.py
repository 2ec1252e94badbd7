"""MiniGrid, through a function that applies its wrappers. It needs the minigrid extra.

    python algos/ppo_discrete.py --env-id examples/minigrid_wrapped.py:make --no-eval-greedy --stop-return 0.9 \
        --eval-every 2000 --run-dir runs/minigrid
    python algos/ppo_discrete.py --play runs/minigrid --env-id examples/minigrid_wrapped.py:make --video minigrid.gif
"""

import gymnasium as gym
from minigrid.wrappers import ImgObsWrapper, OneHotPartialObsWrapper


def make(task: str = "MiniGrid-Empty-5x5-v0", render_mode: str | None = None) -> gym.Env:
    env = gym.make(task, render_mode=render_mode)
    env = OneHotPartialObsWrapper(env)  # a cell's object, colour and state are codes, not amounts
    env = ImgObsWrapper(env)  # drops the mission, which is text
    # MiniGrid declares bytes up to 255, which a script would take for pixels and divide by 255.
    space = gym.spaces.Box(0, 1, env.observation_space.shape)
    return gym.wrappers.TransformObservation(env, lambda view: view.astype(space.dtype), space)
