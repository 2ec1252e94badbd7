"""The losses of offline learning, and of learning a model."""

from math import e, log, pi

import torch

from ..calls import Function, StandIn
from .registry import answer


@answer("error, expectile")
def expectile_loss(f: Function) -> None:
    f([2.0, -3], 0.7).gives((0.7 * 4 + 0.3 * 9) / 2).slopes(error=[1.4, -0.9])


@answer("log_prob, advantage, beta")
def weighted_cloning_loss(f: Function) -> None:
    # The third weight would be e^300, which overflows.
    f([-1.0, -2, -0.5], [0.5, -1 / 3, 100], 3.0).gives((e**1.5 + 2 / e + 50) / 3).slopes(
        log_prob=[-e**1.5 / 3, -1 / e / 3, -100 / 3], advantage=[0, 0, 0])


@answer("q, action, logged_action, q_weight")
def anchored_policy_loss(f: Function) -> None:
    # E|Q| is 20, so λ is 1/8, and it is a constant.
    f([-10.0, 30], [[1.0, 0], [0.5, 0]], [[0.0, 0], [0.5, -0.4]], 2.5).gives(1.16 / 4 - 10 / 8).slopes(
        q=[-1 / 16, -1 / 16], action=[[0.5, 0], [0, 0.2]])


@answer("mean, log_std, end_logit, outcome, terminated")
def model_loss(f: Function) -> None:
    # z is (1/2, -2) and (0, 0), and the chance of what happened is 3/4 and 1/2.
    f([[[1.0, 3], [5, 5]]], [[[log(2), 0], [0, 0]]], [[log(3), 0]], [[[2.0, 1], [5, 5]]], [[1.0, 0]]).gives(
        (2.125 + log(2) - log(3 / 8)) / 2 + log(2 * pi)).slopes(
        mean=[[[-1 / 8, 1], [0, 0]]], end_logit=[[-1 / 8, 1 / 4]])


@answer("model, policy, obs, horizon")
def imagine(f: Function) -> None:
    def step(obs: torch.Tensor, action: torch.Tensor) -> object:
        ends = (obs + action > 20).float()[:, 0]
        return f.fields("Transitions", obs=obs, action=action, reward=ends, next_obs=obs + action, terminated=ends,
                        truncated=0 * ends)

    policy = StandIn("a = s + 1", lambda obs: (obs + 1, None))
    f(StandIn("s' = s + a, which ends above 20", step=step), policy, [[1.0], [6]], 3).has(
        "next observations", lambda steps: steps.next_obs.flatten().sort().values, [3, 7, 13, 15, 27])
