"""This script's own"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import torch

from ..above import Agent
from ..flags import Args
from ..language_models import choose_device, fit_to_text, play
from ..texts import evaluated_batches, make_env, start_envs

TEXT_COLUMNS = ("prompt", "chosen", "rejected")


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    fit_to_text(args, args.batch_size, "--batch-size")


@torch.inference_mode()
def evaluate(agent: Agent, args: Args, at_step: int = 0,
             on_batch: Callable[[], Any] = lambda: None) -> tuple[list[float], dict[str, Any]]:
    """A held-out pair scores 1 if its chosen completion has the higher implicit reward, and 1/2 for a tie."""
    margins = []
    for rows in evaluated_batches(args):
        on_batch()
        margins.append(torch.sub(*agent.pair_rewards(rows)))
    margin = torch.cat(margins).cpu().double()
    scores = (margin.sign() + 1) / 2
    return scores.tolist(), {"preference_accuracy": scores.mean().item(), "reward_margin": margin.mean().item()}
