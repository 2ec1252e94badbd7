"""SAC in rl-tools, on a Gymnasium environment. It takes a run's config.json, and prints its steps and seconds.

It runs under another interpreter, as the MKL that rl-tools links clashes with PyTorch's.
"""

import json
import sys
import time

import gymnasium as gym
import numpy as np
import rltools


def main(config: dict) -> None:
    def make_env() -> gym.Env:
        env = gym.wrappers.RescaleAction(gym.make(config["env_id"]), np.float32(-1), np.float32(1))
        env.reset(seed=config["seed"])
        return env

    width, layers, steps = config["hidden_sizes"][0], len(config["hidden_sizes"]) + 1, config["total_timesteps"]
    state = rltools.SAC(
        make_env, enable_evaluation=False, GAMMA=config["gamma"], ALPHA=config["alpha"], STEP_LIMIT=steps,
        ACTOR_BATCH_SIZE=config["batch_size"], CRITIC_BATCH_SIZE=config["batch_size"], ACTOR_HIDDEN_DIM=width,
        CRITIC_HIDDEN_DIM=width, ACTOR_NUM_LAYERS=layers, CRITIC_NUM_LAYERS=layers, CRITIC_POLYAK=1 - config["tau"],
        N_WARMUP_STEPS=config["learning_starts"], OPTIMIZER_ALPHA=config["learning_rate"]).State(config["seed"])
    points, began = [], time.monotonic()
    for step in range(1, steps + 1):
        state.step()
        if step % config["eval_every"] == 0:
            points.append((step, time.monotonic() - began, 0.0))
    print(json.dumps(points))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
