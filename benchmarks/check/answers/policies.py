"""The policies and critics. Any network will do inside them, so they are held to agree with themselves."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, tensor
from torch.distributions import Categorical, Normal

from ..calls import Call, Function
from .registry import CHANCE, DRAWS, answer, frequencies, repeated

OBS = [0.7, -0.4]
POLICY = {"greedy": "obs", "sample": "obs", "log_prob_and_entropy": "obs, action"}


def scrambled(call: Call) -> Call:
    """A new policy is nearly uniform, which would hide most faults."""
    for weight in call.result.eval().requires_grad_(False).parameters():
        weight.normal_(std=weight.shape[-1] ** -0.5 if weight.dim() > 1 else 0.4)
    return call


def drawn_like(call: Call, shares: Tensor, log_probs: Tensor, entropy: Tensor) -> None:
    """`log_probs` has a number for each action, and `shares` says how often it was drawn."""
    call.has("the actions' probabilities, beside how often they are drawn,", lambda _: log_probs.exp(), shares, CHANCE)
    call.has("entropy, beside -Σ p log p,", lambda _: entropy, -(log_probs.exp() * log_probs).sum().expand(len(shares)))


@answer("inputs, hidden_sizes, actions", **POLICY)
def CategoricalPolicy(f: Function) -> None:
    for _ in range(3):
        call, obs = scrambled(f(2, (8,), 3)), 3 * repeated(OBS)
        log_probs, entropy = call.method("log_prob_and_entropy", obs[:3], torch.arange(3))
        drawn_like(call, frequencies(call.method("sample", obs)), log_probs, entropy)
        call.method_gives("greedy", obs[:1], expected=[log_probs.argmax()])


@answer("inputs, hidden_sizes, counts", forward="obs, legal", log_prob_and_entropy="obs, legal, action",
        legal_choices="masks, obs")
def MaskedPolicy(f: Function) -> None:
    call, obs = scrambled(f(2, (8,), np.array([2, 3]))), 3 * repeated(OBS)
    legal = call.method("legal_choices", [None], obs[:1]).expand(DRAWS, -1, -1)
    drawn = Categorical(logits=call.method("forward", obs, legal)).sample()
    actions = torch.cartesian_prod(torch.arange(2), torch.arange(3))
    shares = (drawn.unsqueeze(1) == actions).all(dim=-1).float().mean(dim=0)
    drawn_like(call, shares, *call.method("log_prob_and_entropy", obs[:6], legal[:6], actions))


def fitted(call: Call, draws: Tensor) -> Normal:
    call.has("whether its samples vary", lambda _: draws.std(dim=0).min() > 1e-3, True)
    return Normal(draws.mean(dim=0), draws.std(dim=0))


@answer("inputs, hidden_sizes, actions, initial_std", **POLICY)
def GaussianPolicy(f: Function) -> None:
    call, obs = scrambled(f(2, (8,), 3, 0.5)), repeated(OBS)
    normal = fitted(call, call.method("sample", obs))
    action = normal.mean + normal.stddev * tensor([[0, 0, 0], [1, -0.5, 0.5]])
    call.method_gives("log_prob_and_entropy", obs[:2], action, tolerance=0.06,
                      expected=[normal.log_prob(action).sum(dim=1), normal.entropy().sum().expand(2)])
    call.method_gives("greedy", obs[:1], expected=[normal.mean], tolerance=0.04 * normal.stddev.max().item())


@answer("count, inputs, outputs", forward="x")
def StackedLinear(f: Function) -> None:
    for outputs in (1, 3):
        call, x = scrambled(f(2, 4, outputs)), torch.randn(2, 5, 4)
        weight, bias = call.attribute("weight"), call.attribute("bias")
        call.method_gives("forward", x, expected=torch.einsum("cbi,cio->cbo", x, weight) + bias)


@answer("count, inputs, hidden_sizes, layer_norm", forward="obs, action, only_first")
def Critics(f: Function) -> None:
    def bends(critics: Any) -> Tensor:
        x = torch.linspace(-9, 9, 7).unsqueeze(1) * tensor([1, -0.5, 0.7])
        return (critics(x[:, :2], x[:, 2:]).diff(n=2).abs().amax(dim=1) > 1e-3).all()

    call, x = f(2, 3, (16, 16), False), torch.randn(5, 3)
    q = call.method("forward", x[:, :2], x[:, 2:])
    call.has("the shape of Q", lambda _: list(q.shape), [2, 5])
    call.has("whether the critics differ", lambda _: not torch.equal(*q), True)
    call.has("Q with only_first", lambda critics: critics(x[:, :2], x[:, 2:], True), q[:1].detach())
    scrambled(call).has("whether Q is more than linear", bends, True)


@answer("inputs, size", blank="batch", forward="obs, state", replay="obs, ended, state")
def Memory(f: Function) -> None:
    call, obs = scrambled(f(2, 3)), torch.randn(3, 1, 2)
    blank = call.method("blank", 1)
    start = torch.randn_like(blank)
    first = call.method("forward", obs[0], start)
    steps = [first, call.method("forward", obs[1], first), call.method("forward", obs[2], blank)]
    call.method_gives("replay", obs, tensor([[0.0], [1], [0]]), start, expected=steps)


def bare(kind: type, **parts: nn.Module | nn.Parameter) -> Any:
    """A policy of the script's class, around a network that is simple enough to work out by hand."""
    policy: Any = object.__new__(kind)
    nn.Module.__init__(policy)
    for name, part in parts.items():
        setattr(policy, name, part)
    return policy
