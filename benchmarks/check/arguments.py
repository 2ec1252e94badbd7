"""Experiments on what training passes to the functions that have known answers.

A copy may compute an argument in its own way. So these fail only on an argument that is plainly another one.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from .diagnosis import Diagnosis, Unchecked
from .probe_envs import Endings
from .subject import Subject
from .watch import Watch
from .watched import problems, watched_run

# No two are equal, so each tells which flag it came from.
DISTINCT: dict[str, Any] = {
    "gamma": 0.91, "gae_lambda": 0.83, "clip_coef": 0.17, "max_grad_norm": 0.43, "update_epochs": 3,
    "num_minibatches": 2, "tau": 0.19, "noise_theta": 0.37, "policy_noise": 0.13, "noise_clip": 0.47, "max_kl": 0.011,
    "damping": 0.053, "cg_iterations": 5, "line_search_tries": 7, "temperature": 0.23, "learning_rate": 0.0029,
    "q_lambda": 0.79, "expectile": 0.73, "beta": 0.59, "q_weight": 1.9, "real_fraction": 0.999}
FLAG_OF = {"max_norm": "max_grad_norm", "epochs": "update_epochs", "count": "num_minibatches", "theta": "noise_theta",
           "std": "policy_noise", "clip": "noise_clip", "iterations": "cg_iterations", "tries": "line_search_tries",
           "max_step": "learning_rate"}


@functools.lru_cache(maxsize=1)
def traced(subject: Subject) -> Watch:
    return watched_run(subject, problems(subject)[0], Endings, **DISTINCT, norm_reward=False, curiosity_coef=0.0)[0]


def flag_arguments(subject: Subject) -> str:
    owners = {value: flag for flag, value in DISTINCT.items() if subject.has(flag)}
    for function, calls in traced(subject).calls.items():
        for parameter, value in (calls[0] if calls else {}).items():
            flag = FLAG_OF.get(parameter, parameter)
            if flag in owners.values() and isinstance(value, int | float) and owners.get(value, flag) != flag:
                raise Diagnosis(f"{function} gets args.{owners[value]} as `{parameter}`, expected args.{flag}")
    return "no function gets one flag in the place of another"


def episode_ends(subject: Subject) -> str:
    codes = {"terminated": Endings.TERMINATES, "truncated": Endings.IS_TRUNCATED}
    seen = [(function, call) for function, calls in traced(subject).calls.items() for call in calls
            if "terminated" in call and isinstance(call.get("reward"), Tensor)
            and set(call["reward"].unique().tolist()) == {Endings.GOES_ON, *codes.values()}]
    if not seen:
        raise Unchecked("no known function gets the environment's own rewards")
    for function, call in seen:
        for name in (name for name in codes if name in call):
            if not torch.equal(call[name].bool().flatten(), call["reward"].flatten() == codes[name]):
                raise Diagnosis(f"the `{name}` that {function} gets is not true for just the steps that were {name}")
    return "each reward comes with its own `terminated` and `truncated`"


def advantages(subject: Subject) -> str:
    watch = traced(subject)
    if any(call["advantage"].requires_grad for name in ("policy_gradient_loss", "clipped_surrogate_loss")
           for call in watch.calls[name]):
        raise Diagnosis("the advantages carry a gradient, so the policy loss moves the critic: compute them under "
                        "no_grad")
    if any(later is value for later in watch.arguments("next_value") for value in watch.arguments("value")):
        raise Diagnosis("one tensor is passed as both `value` and `next_value`: V(s) stands where V(s') belongs")
    return "the advantages are constants, and V(s') is not V(s)"


def target_values(subject: Subject) -> str:
    watch = traced(subject)
    targets = [output for name, network in watch.networks.items() if "target" in name
               for output in watch.outputs.get(network, []) if isinstance(output, Tensor)]
    for call in watch.calls["greedy_value"]:
        if any(call["chooser_q"] is q for q in targets) and not any(call["target_q"] is q for q in targets):
            raise Diagnosis("the target network chooses the next action and Q values it: greedy_value's are swapped")
    pairs = [q for q in targets if q.dim() == 2 and len(q) == 2 and not torch.equal(*q)]
    if any(torch.equal(value, q.amax(dim=0)) for value in watch.arguments("next_value") for q in pairs):
        raise Diagnosis("the target takes the higher of the two critics, expected the lower")
    return "the target takes neither the higher critic nor the wrong network's value"
