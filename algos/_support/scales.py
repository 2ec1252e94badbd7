"""Running statistics, which free the learning from the environment's units"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .above import Agent, Transitions
from .flags import Args


def allow_absence(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A checkpoint that is older than a module leaves it as it is."""
    state.update(module.state_dict(prefix=prefix) | state)


class Normalizer(nn.Module):
    """Standardises by the mean and variance of all that `update` has seen. Until then it changes nothing."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.count = nn.Buffer(torch.tensor(0))
        self.mean, self.var = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.ones(size))
        self.register_load_state_dict_pre_hook(allow_absence)

    def update(self, x: Tensor) -> None:
        """Chan's rule for the moments of two samples joined. x is [batch, size]."""
        self.count.add_(len(x))
        share, shift = len(x) / self.count, x.mean(dim=0) - self.mean
        self.mean.add_(share * shift)
        self.var.copy_(self.var.lerp(x.var(dim=0, correction=0), share) + share * (1 - share) * shift.square())

    def forward(self, x: Tensor) -> Tensor:
        may_read = torch.is_inference_mode_enabled() and x.is_cpu  # a GPU or a compiled update cannot stop for `count`
        if may_read and not self.count:
            return x.clone()
        standardized = ((x - self.mean) / (self.var + 1e-8).sqrt()).clamp(-10, 10)
        return standardized if may_read else torch.where(self.count > 0, standardized, x)


class RewardScaler(nn.Module):
    """Tracks the spread of the discounted return. Rewards divided by it give the critic targets of about size 1."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        super().__init__()
        self.gamma, self.moments = gamma, Normalizer(1)
        self.running_return = nn.Buffer(torch.zeros(num_envs), persistent=False)  # episodes restart on resume

    def update(self, rollout: Transitions) -> None:
        returns, running = [], self.running_return
        continues = (1 - rollout.terminated) * (1 - rollout.truncated)
        for reward, goes_on in zip(rollout.reward.flatten(1), continues.flatten(1), strict=True):  # a team's too
            returns.append(reward + self.gamma * running)
            running = returns[-1] * goes_on
        self.running_return.copy_(running)
        self.moments.update(torch.stack(returns).view(-1, 1))

    def scale(self) -> Tensor:
        """The standard deviation, with a floor for returns that never vary. It is 1 until a reward has been paid."""
        spread = torch.max(self.moments.var.sqrt(), 0.1 * self.moments.mean.abs())
        return torch.where(spread > 0, spread + 1e-8, 1.0)


class TeamNormalizer(nn.ModuleList):
    """A Normalizer for each agent's part of a joint state. An absent agent's zeros stay zeros, and are not counted."""

    def __init__(self, layout: Any) -> None:
        super().__init__(map(Normalizer, layout.sizes))
        self.layout = layout

    def parts(self, state: Tensor) -> Iterator[tuple[Any, Tensor, Tensor]]:
        return zip(self, self.layout.observations(state), self.layout.present(state).unbind(dim=-1), strict=True)

    def update(self, state: Tensor) -> None:
        for normalizer, obs, present in self.parts(state):
            if present.any():
                normalizer.update(obs[present.bool()])

    def forward(self, state: Tensor) -> Tensor:
        parts = [normalizer(obs) * present.unsqueeze(-1) for normalizer, obs, present in self.parts(state)]
        return torch.cat([*parts, self.layout.present(state)], dim=-1)


def in_standard_units(agent: Agent, steps: Transitions) -> Transitions:
    """The steps as the networks see them: observations standardised, and rewards divided by the return's spread."""
    return steps._replace(obs=agent.normalizer(steps.obs), next_obs=agent.normalizer(steps.next_obs),
                          reward=steps.reward / agent.reward_scaler.scale())


def normalize_rollout(agent: Agent, args: Args, rollout: Transitions) -> Transitions:
    """Adds [steps, envs, ...] to the agent's statistics, and returns them in standard units."""
    if args.norm_reward:
        agent.reward_scaler.update(rollout)
    seen = in_standard_units(agent, rollout)
    if args.norm_obs:  # only now, so that the update sees what the policy saw
        agent.normalizer.update(rollout.obs.flatten(0, 1))
    # The policy saw the first rollout raw. One update on inputs that large would swamp the optimiser's moments.
    return seen if seen.obs.abs().max() < 50 else in_standard_units(agent, rollout)


def track_scales(agent: Agent, args: Args, step: Transitions) -> None:
    """Adds one step of each environment to the statistics. They keep moving, so a replay buffer holds raw steps."""
    if args.norm_obs:
        agent.normalizer.update(step.obs)
    if args.norm_reward:
        agent.reward_scaler.update(Transitions(*(part.unsqueeze(0) for part in step)))
