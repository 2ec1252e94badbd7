"""Generation, and the losses of the language models."""

from math import exp, log

import torch
from torch import Tensor, tensor

from ..calls import Function, StandIn
from .registry import CHANCE, answer, frequencies, repeated

# The chances of each of three tokens, after each. Token 2 ends a text.
FOLLOWING = tensor([[0.1, 0.6, 0.3], [0.2, 0.1, 0.7], [0.5, 0.3, 0.2]])


def bigrams(tokens: Tensor, real: Tensor, cache: object, keep: int) -> tuple[Tensor, object]:
    return FOLLOWING[tokens[:, -keep:]].log() + 7, "a cache"


MODEL = StandIn(f"the chances {FOLLOWING.double().round(decimals=1).tolist()} after each token; 2 ends", bigrams,
                end_tokens=(2,))


@answer("model, prompt, prompt_mask, max_new_tokens, greedy")
def generate(f: Function) -> None:
    f(MODEL, [[2, 0], [0, 1]], [[True, True], [False, True]], 5, True).has(
        "completions, with -1 for padding", lambda x: x[0].completion.where(x[0].completion_mask, -1),
        [[1, 2], [2, -1]]).has("log-probabilities", lambda x: x[1], [[log(0.6), log(0.7)], [log(0.7), 0]])
    f(MODEL, repeated([0]), repeated([True]), 1, False).has(
        "frequencies", lambda x: frequencies(x[0].completion.flatten()), [0.1, 0.6, 0.3], CHANCE)


@answer("model, texts")
def completion_log_probs(f: Function) -> None:
    f(MODEL, f.fields("Texts", prompt=tensor([[1, 0], [0, 1]]), prompt_mask=tensor([[True, True], [False, True]]),
                      completion=tensor([[0, 1, 2], [2, 1, 1]]), completion_mask=tensor([[1, 1, 1], [1, 0, 0]]).bool())
      ).gives([[log(0.1), log(0.6), log(0.7)], [log(0.7), 0, 0]])


@answer("reward, dr_grpo")
def group_advantages(f: Function) -> None:
    rewards = [[1.0, 0, 0, 0], [3, 3, 3, 3]]
    f(rewards, False).gives([[1.5, -0.5, -0.5, -0.5], [0] * 4], 1e-3)
    f(rewards, True).gives([[0.75, -0.25, -0.25, -0.25], [0] * 4])


@answer("log_ratio, advantage, clip_coef, clip_high")
def clipped_token_losses(f: Function) -> None:
    f([[log(1.5), log(0.5), 0]] * 2, [2.0, -1], 0.2, 0.28).gives([[-2.56, -1, -2], [1.5, 0.8, 1]]).slopes(
        log_ratio=[[0, -1, -2], [1.5, 0, 1]])


@answer("log_ratio, mask")
def sequence_log_ratio(f: Function) -> None:
    f([[log(2), log(8), 9], [log(3), 9, 9]], [[True, True, False], [True, False, False]]).gives(
        [[log(4)] * 3, [log(3)] * 3]).slopes(log_ratio=[[1.5, 1.5, 0], [3, 0, 0]])


@answer("x, mask")
def token_mean(f: Function) -> None:
    f([[1.0, 2, 6], [5, 99, 99]], [[True, True, True], [True, False, False]]).gives(14 / 4)


@answer("log_ratio")
def without_rounding(f: Function) -> None:
    f([3e-6, -0.01]).has("the result × 1000", lambda x: 1000 * x, [0, -10]).slopes(log_ratio=[1, 1])


@answer("logits, teacher_logits")
def reverse_kl(f: Function) -> None:
    # The student has (1/2, 1/2) and the teacher (1/5, 4/5). The slope is π (log(π / π_T) - KL).
    f([[3.0, 3]], [[0, log(4)]]).gives([log(1.25)]).slopes(logits=[[log(2) / 2, -log(2) / 2]])


@answer("log_prob, reference_log_prob")
def reference_kl(f: Function) -> None:
    f([[log(0.2), -3]], [[log(0.6), -3]]).gives([[2 - log(3), 0]]).slopes(log_prob=[[-2, 0]])


@answer("x, mask, fixed_length")
def completion_mean(f: Function) -> None:
    x, mask = [[1.0, 2, 6], [5, 99, 99]], [[True, True, True], [True, False, False]]
    f(x, mask, None).gives((3 + 5) / 2)
    f(x, mask, 10).gives((0.9 + 0.5) / 2)


@answer("log_prob, reference_log_prob, beta")
def implicit_reward(f: Function) -> None:
    f([[-1.0, -2], [-4, 0]], [[-3.0, -5], [-1, 0]], 0.1).gives([0.5, -0.3])


@answer("chosen_reward, rejected_reward")
def preference_loss(f: Function) -> None:
    f([0.5, 3], [0.3, 3]).gives((log(1 + exp(-0.2)) + log(2)) / 2)
    f([-200.0], torch.zeros(1)).gives(200).slopes(chosen_reward=[-1], rejected_reward=[1])
