"""Label sequences: their rewards, metrics and losses. STOP is the number after the last label."""

from math import e, log, log2

import torch
from torch import Tensor, tensor

from ..calls import Function, StandIn
from .registry import answer, columns

SECOND = 1 / log2(3)  # the gain of a hit in second place; the first gains 1 and the third 1/2


@answer("predicted, true")
def example_f1(f: Function) -> None:
    f([[1.0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]], [[1.0, 0, 1, 1], [0, 0, 0, 0], [1, 0, 0, 0]]).gives([0.4, 1, 0])


@answer("hits, true, k")
def ndcg(f: Function) -> None:
    f(columns([0.0, 1, 1], [1, 0, 0], [0, 0, 0]), [[1.0, 1, 1], [0, 1, 0], [0, 0, 0]], 2).gives(
        columns([0, SECOND / (1 + SECOND), SECOND / (1 + SECOND)], [1, 1, 1], [0, 0, 0]))
    f(columns([1.0]), [[1.0, 0, 1]], 5).gives([[1 / (1 + SECOND)]])


@answer("sequence, stop")
def until_stop(f: Function) -> None:
    f(columns([0, 2, 1, 2], [2, 2, 0, 1]), 2).gives(columns([1, 1, 0, 0], [1, 0, 0, 0]))


@answer("sequence, stop")
def named_labels(f: Function) -> None:
    f(columns([1, 2, 0]), 2).gives([[[0, 1]], [[0, 0]], [[0, 0]]])


@answer("sequence, true, measure")
def step_rewards(f: Function) -> None:
    sequence, true, best = columns([0, 1, 2, 4, 3]), [[1.0, 0, 1, 1]], 1 + SECOND + 0.5
    f(sequence, true, "f1").gives(columns([2 / 4, 2 / 5 - 2 / 4, 4 / 6 - 2 / 5, 0, 0]))
    f(sequence, true, "ndcg").gives(columns([1 / best, 0, 0.5 / best, 0, 0]))


@answer("true, place")
def ordered_labels(f: Function) -> None:
    f([[1.0, 1, 1], [0, 1, 0]], [-5.0, -9, -2]).gives(columns([1, 0, 2, 3], [1, 3, 3, 3]))
    f([[0.0, 1, 0]], [1.0, 2, 3]).gives(columns([1, 3]))


@answer("sequence, stop")
def own_places(f: Function) -> None:
    # Label 1 comes only after STOP, so it is missed like label 3. Both fall at random between 4 and 5.
    f(columns([2, 0, 4, 1]), 4).has("whole parts", torch.floor, [[1, 4, 0, 4]]).has(
        "a tie between the missed labels", lambda places: places[0, 1] == places[0, 3], False)


@answer("predicted, ranking, true")
def multilabel_metrics(f: Function) -> None:
    first = 1.5 / (1 + SECOND)
    f([[1.0, 0, 1, 0], [0, 1, 0, 0]], columns([0, 2, 1], [1, 0, 2]), [[1.0, 1, 0, 0], [0, 1, 0, 0]]).gives({
        "example_f1": 0.75, "micro_f1": 4 / 6, "macro_f1": (1 + 2 / 3 + 0 + 0) / 4, "subset_accuracy": 0.5,
        "precision_at_1": 1, "precision_at_3": 0.5, "precision_at_5": 0.3, "ndcg_at_1": 1,
        "ndcg_at_3": (first + 1) / 2, "ndcg_at_5": (first + 1) / 2})


@answer("seed, count")
def synthetic_examples(f: Function) -> None:
    def exceptions(labels: Tensor) -> list[Tensor]:
        return [(labels[:, 6] != labels[:, :2].amin(dim=1)).sum(), (labels[:, 7] != labels[:, 4:6].amax(dim=1)).sum()]

    f(1, 200).has("shapes", lambda examples: [x.shape for x in examples], [[200, 20], [200, 8]]).has(
        "exceptions to the AND and the OR", lambda examples: exceptions(examples.labels), [0, 0])


def model(sequence: Tensor, values: Tensor | None = None) -> StandIn:
    logits = tensor([1.0, 2, 5]).log().expand(*sequence.shape, 3)
    text = f"π = [1/8, 2/8, 5/8] at each step of {sequence.T.tolist()}"
    return StandIn(text if values is None else f"{text}, V = {values.T.tolist()}", stop=2,
                   unroll=lambda *_: (sequence, logits, values))


@answer("model, features, target")
def supervised_loss(f: Function) -> None:
    target = columns([0, 1, 2], [1, 2, 2])
    f(model(target), [[0.0], [0]], target).gives(-(log(1 / 8 * 2 / 8 * 5 / 8) + log(2 / 8 * 5 / 8)) / 2)


@answer("model, batch, args")
def sampled_sequence_losses(f: Function) -> None:
    # r = (2/3, 0), and the third step is padding. δ = (2/3 + 0.5 × 2 - 1, -2), so A = (2/3 - 0.4 × 2, -2).
    values, first = columns([1.0, 2, 9]).requires_grad_(), 2 / 3 - 0.8
    batch = StandIn("labels [[1, 1]]", features=torch.zeros(1, 1), labels=torch.ones(1, 2))
    call = f(model(columns([0, 2, 1]), values), batch, f.flags(reward="f1", gamma=0.5, gae_lambda=0.8))
    call.gives({"policy_loss": -first * log(1 / 8) + 2 * log(5 / 8), "value_loss": first**2 + 4,
                "entropy": 2 * (log(8) - 2 / 8 * log(2) - 5 / 8 * log(5)), "sampled_score": 2 / 3})
    call.has("gradient of both losses by V", lambda terms: torch.autograd.grad(
        terms["policy_loss"] + terms["value_loss"], values)[0], columns([-2 * first, 4, 0]))
    # Two sequences run out without a STOP, so nothing follows their reward of 2/3.
    batch = StandIn("labels [[1, 1], [1, 1]]", features=torch.zeros(2, 1), labels=torch.ones(2, 2))
    f(model(columns([0], [1]), columns([1.0], [2])), batch, f.flags(reward="f1")).gives({"value_loss": (1 + 16) / 18})


@answer("args, progress")
def actor_critic_share(f: Function) -> None:
    for rising, progress, share in [(False, 0.19, 0), (False, 0.2, 0.9), (True, 0.2, 1 / (1 + e**6)), (True, 0.6, 0.5)]:
        f(f.flags(pretrain_fraction=0.2, alpha=0.9, alpha_schedule=rising), progress).gives(share)
