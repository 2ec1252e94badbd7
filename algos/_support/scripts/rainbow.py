"""This script's own"""



import gymnasium as gym
import torch
from gymnasium import spaces
from pydantic import NonNegativeInt
from torch import Tensor, nn

from .. import flags
from ..above import Transitions
from ..errors import require_memory
from ..replay import read_checkpoint, require_one_update
from ..scales import RewardScaler
from ..spaces import require_actions


class Args(flags.Args):
    eval_every: NonNegativeInt = 10_000


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Discrete)
    require_one_update(args)
    require_memory(32 * args.buffer_size)  # for the priorities
    require_memory(16 * args.num_atoms * (args.batch_size + sum(args.hidden_sizes)), "--num-atoms")
    require_memory(8 * args.n_step * args.batch_size * spaces.flatdim(observation_space), "--n-step")


class PeakScaler(RewardScaler):
    """The scale is also at least a fifth of the largest return so far, so that rare large ones fit the atoms."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        super().__init__(num_envs, gamma)
        self.peak = nn.Buffer(torch.tensor(0.0))

    def update(self, rollout: Transitions) -> None:
        """Takes one step of each environment."""
        self.peak.copy_(self.peak.maximum((rollout.reward + self.gamma * self.running_return).abs().max()))
        super().update(rollout)

    def scale(self) -> Tensor:
        return super().scale().maximum(self.peak / 5)
