"""Returns, policies and losses of the policy-gradient scripts."""

from collections.abc import Iterator
from math import e, log, pi, sqrt
from typing import Any
from unittest import mock

import torch
from torch import Tensor, tensor

from ..calls import ROUNDING, Function, StandIn, agrees, plain, written
from .registry import CHANCE, answer, columns, frequencies, repeated


@answer("reward, value, next_value, terminated, truncated, gamma, gae_lambda")
def generalized_advantages(f: Function) -> None:
    # γλ = 0.4. The first episode is truncated at step 1 and the next terminated at 2: δ = (1, 2, -27, -11).
    # The second environment never ends: δ = (1, -1, 1, 2).
    f(columns([1.0, 2, 3, 4], [1, 0, 3, 5]), columns([10.0, 20, 30, 40], [2, 4, 6, 8]),
      columns([20.0, 40, 99, 50], [4, 6, 8, 10]), columns([0.0, 0, 1, 0], [0, 0, 0, 0]),
      columns([0.0, 1, 0, 0], [0, 0, 0, 0]), 0.5, 0.8).gives(columns([1.8, 2, -27, -11], [0.888, -0.28, 1.8, 2]))


@answer("reward, next_value, terminated, truncated, gamma")
def rewards_to_go(f: Function) -> None:
    # Step 1 bootstraps from 40 and step 4 from 50. Step 2 is both terminated and truncated, so it has no future.
    f(columns([1.0, 2, 3, 4, 5]), columns([99.0, 40, 99, 99, 50]), columns([0.0, 0, 1, 0, 0]),
      columns([0.0, 1, 1, 0, 0]), 0.1).gives(columns([1.6, 6, 3, 5, 10]))


@answer("x")
def standardize(f: Function) -> None:
    call, centred = f([[1.0, 3], [5, 7]]), tensor([[-3, -1], [1, 3]])
    if not agrees(plain(call.result), plain(centred / sqrt(20 / 3)), ROUNDING):  # the sample's deviation is as good
        call.gives(centred / sqrt(5))
    f([3.0, 3]).gives([0, 0])


@answer("log_prob, advantage")
def policy_gradient_loss(f: Function) -> None:
    f([-1.0, -2], [3, -0.5]).gives((3 - 1) / 2).slopes(log_prob=[-1.5, 0.25])


@answer("log_ratio, advantage, clip_coef")
def clipped_surrogate_loss(f: Function) -> None:
    # The clip removes only the incentive to go further: the first and the fourth have no gradient.
    f(tensor([1.5, 0.5, 1.5, 0.5, 1.1]).log(), [2.0, 2, -2, -3, 1], 0.2).gives(
        -(2.4 + 1 - 3 - 2.4 + 1.1) / 5).slopes(log_ratio=[0, -1 / 5, 3 / 5, 0, -1.1 / 5])


@answer("log_ratio")
def approximate_kl(f: Function) -> None:
    f([1.0, -2]).gives((e - 2 + e**-2 + 1) / 2)
    f([log(0.9 / 0.5), log(0.1 / 0.5)]).gives(0.5 * log(0.5 / 0.9) + 0.5 * log(0.5 / 0.1))  # exact on this sample


@answer("log_prob, entropy, value, advantage, vf_coef, ent_coef")
def actor_critic_loss(f: Function) -> None:
    terms = {"policy_loss": 1, "value_loss": (9 + 0.25) / 2, "entropy": 2}
    f([[-1.0, -2]], [[1.0, 3]], [[4.0, 7]], [[3, -0.5]], 0.25, 0.1).gives([1 + 4.625 / 4 - 0.2, terms]).slopes(
        0, log_prob=[[-1.5, 0.25]], entropy=[[-0.05, -0.05]], value=[[-0.75, 0.125]])


@answer("mean")
def overshoot_penalty(f: Function) -> None:
    f([[0.5, -3, 4]]).gives((4 + 9) / 3).slopes(mean=[[0, -4 / 3, 2]])


@answer("logits, action")
def softmax_log_prob_and_entropy(f: Function) -> None:
    # π = (1/4, 3/4) and (4/5, 1/5). For two actions, ∂H/∂logit_0 = π_0 π_1 log(π_1 / π_0).
    call = f([[0, log(3)], [log(4), 0]], [1, 0])
    call.gives([[log(0.75), log(0.8)], [log(4) - 0.75 * log(3), log(5) - 0.8 * log(4)]])
    call.slopes(0, logits=[[-0.25, 0.25], [0.2, -0.2]])
    call.slopes(1, logits=[[3 / 16 * log(3), -3 / 16 * log(3)], [-0.16 * log(4), 0.16 * log(4)]])
    f([[[0, log(3)], [0, -1e30]]], [[0, 0]]).gives([[[log(0.25), 0]], [[log(4) - 0.75 * log(3), 0]]])  # with a mask


@answer("logits")
def sample_softmax(f: Function) -> None:
    f(repeated([0, log(2), log(7)])).has("frequencies", frequencies, [0.1, 0.2, 0.7], CHANCE)


@answer("logits")
def straight_through_sample(f: Function) -> None:
    call = f(repeated([0, log(2), log(7)]))
    call.has("the mean draw", lambda draws: draws.mean(dim=0), [0.1, 0.2, 0.7], CHANCE)
    call.has("the largest entry of a draw", lambda draws: draws.amax(dim=1).mean(), 1)


@answer("z, log_std")
def gaussian_log_prob(f: Function) -> None:
    f([[1.0, -3]], [[0.5, -0.25]]).gives([-5 - 0.25 - log(2 * pi)]).slopes(z=[[-1, 3]], log_std=[[-1, -1]])


def with_gradients(*gradients: list[float]) -> tuple[Tensor, ...]:
    """Parameters that equal their gradients, so that a failure shows those."""
    parameters = tuple(tensor(gradient, requires_grad=True) for gradient in gradients)
    for parameter in parameters:
        parameter.grad = parameter.detach().clone()
    return parameters


class ReadOnce(Iterator):
    """As a module's `parameters()` is."""

    def __init__(self, items: tuple[Tensor, ...]) -> None:
        self.text, self.items = written(items), iter(items)

    def __next__(self) -> Tensor:
        return next(self.items)

    def __repr__(self) -> str:
        return f"<an iterator over {self.text}, which can be read only once>"


@answer("parameters, max_norm")
def clip_gradient(f: Function) -> None:
    def leaves(max_norm: float, expected: list[list[float]]) -> None:
        parameters = with_gradients([3.0], [-4.0])
        f(ReadOnce(parameters), max_norm).has("gradients", lambda _: [x.grad for x in parameters], expected)

    leaves(10, [[3], [-4]])
    leaves(2, [[1.2], [-1.6]])


def tenfold_rank() -> StandIn:
    """torch.distributed, where the one other rank holds ten times what this one does."""
    def all_gather(parts: list[Tensor], x: Tensor) -> None:
        parts[0][:], parts[1][:] = x, 10 * x

    return StandIn("two ranks", is_initialized=lambda: True, get_world_size=lambda: 2, all_gather=all_gather,
                   all_reduce=lambda x: x.mul_(11))


@answer("x")
def joined(f: Function) -> None:
    with mock.patch.dict(vars(f.script), distributed=tenfold_rank()):
        f([[1.0, 2], [3, 4]]).has("result with a rank that holds 10 x", lambda x: x, [[1, 2, 10, 20], [3, 4, 30, 40]])


@answer("parameters")
def average_gradients(f: Function) -> None:
    parameters = with_gradients([2.0, 4], [-6.0])
    with mock.patch.dict(vars(f.script), distributed=tenfold_rank()):
        f(parameters).has("gradients with a rank that holds ten times these", lambda _: [x.grad for x in parameters],
                          [[11, 22], [-33]])


def dealing(batches: Any, axis: int) -> dict[str, Any]:
    """What became of x and -x, dealt twice into three minibatches along an axis."""
    batches = list(batches)
    first, second = (torch.cat([x for x, _ in part], axis).movedim(axis, 0).tolist()
                     for part in (batches[:3], batches[3:]))
    return {"sizes": sorted(x.shape[axis] for x, _ in batches), "in step": all(x.equal(-y) for x, y in batches),
            "reshuffled": first != second, "first epoch, sorted": sorted(first), "second": sorted(second)}


def fair_dealing(items: Tensor) -> dict[str, Any]:
    """Of 14 items, whose two orders are the same once in 10¹¹."""
    return {"sizes": [4, 4, 5, 5, 5, 5], "in step": True, "reshuffled": True, "first epoch, sorted": items,
            "second": items}


@answer("tensors, epochs, count")
def minibatches(f: Function) -> None:
    rows = torch.arange(14).view(7, 2)
    f((rows, -rows), 2, 3).has("minibatches", lambda batches: dealing(batches, 0), fair_dealing(rows.flatten()))


@answer("tensors, epochs, count")
def sequence_minibatches(f: Function) -> None:
    rows = torch.arange(28).view(2, 14)
    f((rows, -rows), 2, 3).has("minibatches", lambda batches: dealing(batches, 1), fair_dealing(rows.T))


@answer("steps")
def episode_ends(f: Function) -> None:
    f(StandIn("terminated [0, 1, 0, 1], truncated [0, 0, 1, 1]", terminated=tensor([0.0, 1, 0, 1]),
              truncated=tensor([0.0, 0, 1, 1]))).gives([0, 1, 1, 1])


@answer("predicted, features")
def prediction_error(f: Function) -> None:
    f([[4.0, 6], [1, 2]], [[1.0, 2], [2, 0]]).gives([12.5, 2.5]).slopes(predicted=[[3, 4], [-1, 2]])


@answer("error, weight")
def curiosity_reward(f: Function) -> None:
    f([[1.0, 2], [3, 14]], 0.5).gives([[0.1, 0.2], [0.3, 1.4]])
    f([0.0, 0], 0.5).gives([0, 0])
