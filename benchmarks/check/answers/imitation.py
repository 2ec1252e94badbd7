"""The losses and rewards of the learners from demonstrations."""

from math import log

import torch
from gymnasium import spaces
from torch import tensor

from ..calls import Function, StandIn
from .registry import answer, repeated


@answer("policy, obs, action")
def cloning_loss(f: Function) -> None:
    policy = StandIn("log π = obs - 2 action, H = 9", log_prob_and_entropy=lambda obs, a: (obs - 2 * a, 0 * obs + 9))
    f(policy, [1.0, 2], [1.0, 4]).gives((1 + 6) / 2).slopes(obs=[-0.5, -0.5])


@answer("demos, fraction")
def held_out_split(f: Function) -> None:
    demos = f.sibling("Demos")
    f(demos(*[torch.arange(5)] * len(demos._fields)), 0.25).has(
        "kept and held-out actions", lambda parts: [part.action for part in parts], [[0, 1, 2], [3, 4]])


@answer("expert_logit, policy_logit")
def discriminator_loss(f: Function) -> None:
    # D = (3/4, 1/2) for the expert, and (4/5, 1/3) for the policy.
    f([log(3), 0], [log(4), -log(2)]).gives(-(log(3 / 4 * 1 / 2) + log(1 / 5 * 2 / 3)) / 2).slopes(
        expert_logit=[-1 / 8, -1 / 4], policy_logit=[2 / 5, 1 / 6])


@answer("logit_of, expert, policy")
def gradient_penalty(f: Function) -> None:
    weights = tensor([3.0, 4], requires_grad=True)
    f(StandIn("x ↦ [3, 4]·x", lambda x: x @ weights), torch.zeros(3, 2), torch.ones(3, 2)).gives(25).has(
        "gradient by those weights", lambda penalty: torch.autograd.grad(penalty, weights)[0], [6, 8])
    # The slope is x itself, which is uniform from 1 to 2.
    f(StandIn("x ↦ x² / 2", lambda x: x[:, 0] ** 2 / 2), repeated([1.0]), repeated([2.0])).gives(7 / 3, 0.035)


@answer("reward, terminated, expert_terminated, gamma")
def with_absorbing_state(f: Function) -> None:
    # The expert ends twice as often.
    f([1.0, 2, 3, 4], [0.0, 0, 0, 1], [0.0, 1], 0.9).gives([1, 2, 3, 4 + 9 * log(2)], 1e-3)
    f([1.0, 2], [0.0, 0], [0.0, 0], 0.9).gives([1, 2])


@answer("reward, potential, next_potential, terminated, gamma")
def shaped_reward(f: Function) -> None:
    f([1.0, 2], [3.0, 7], [10.0, 20], [0.0, 1], 0.9).gives([7, -5]).slopes(
        reward=[1, 1], potential=[-1, -1], next_potential=[0.9, 0])


@answer("space, action")
def action_features(f: Function) -> None:
    f(spaces.Discrete(3), [1, 0]).gives([[0, 1, 0], [1, 0, 0]])
    f(spaces.Box(-5, 5, (3,)), [[-2, 0.5, 3]]).gives([[-1, 0.5, 1]])
