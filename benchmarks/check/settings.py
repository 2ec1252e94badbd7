"""Experiments on whether training does what its flags say."""

import math
from typing import Any

import torch

from ..run.jobs import read_json
from .arguments import DISTINCT, traced
from .diagnosis import Diagnosis, Unchecked, either
from .probe_envs import Idle, Wander
from .subject import Subject
from .watched import problems, watched_run

# For each flag that carries a part of an algorithm, two values that must end in different weights.
CONTRASTS: dict[str, tuple[Any, Any]] = {
    "gae_lambda": (0.9, 0.1), "vf_coef": (0.5, 0.0), "max_grad_norm": (1e3, 1e-9), "target_kl": (0.0, 1e-12),
    "policy_frequency": (2, 3), "noise_theta": (0.1, 1.0), "double_q": (True, False), "q_lambda": (0.9, 0.1),
    "n_step": (3, 1), "expectile": (0.7, 0.9), "q_weight": (2.5, 0.0), "horizon": (2, 1), "real_fraction": (0.1, 0.9),
    "noise_fraction": (0.25, 0.9), "kl_coef": (1.0, 0.0), "dr_grpo": (False, True), "longest_hold": (16, 1),
    "final_lr_share": (0.1, 1.0)}


def option(flag: str) -> str:
    return "--" + flag.replace("_", "-")


def flag_effects(subject: Subject) -> str:
    def weights(**wishes: Any) -> list[torch.Tensor]:
        watch = watched_run(subject, problems(subject)[0], Wander, learning_rate=0.02, **usual | wishes,
                            update_epochs=3)[0]  # --target-kl can stop no update before the third
        return [history.latest for history in watch.histories.values()]

    usual = {flag: values[0] for flag, values in CONTRASTS.items() if subject.has(flag)}
    before = weights()
    for flag in usual:
        after = weights(**{flag: CONTRASTS[flag][1]})
        if len(before) == len(after) and all(map(torch.equal, before, after)):
            raise Diagnosis(f"{option(flag)} changes nothing in training: " + either(
                "the line that uses it is missing", "you dropped it on purpose, and can delete the flag"))
    return f"{', '.join(map(option, usual))} each change the weights"


def schedules(subject: Subject) -> str:
    """Any shape will do, so this fails only on a schedule that stands still, turns negative or outgrows its flag."""
    watch, rate = traced(subject), DISTINCT["learning_rate"]
    series = [("the learning rate", rate, rates) for rates in watch.rates.values() if not math.isnan(rates[0])]
    series += [(f"`{name}`", start, values) for name, start in (("max_step", rate), ("max_kl", DISTINCT["max_kl"]))
               if (values := watch.arguments(name))]
    if not (moving := [(name, start, values) for name, start, values in series if len(set(values)) > 1]):
        raise Diagnosis("nothing is annealed: the schedule is missing, or does not follow the steps")
    for name, start, values in moving:
        rises = values == sorted(values) and values[0] >= start
        if rises or min(values) < 0 or max(values) > 20 * start:
            raise Diagnosis(f"{name} goes from {values[0]:.3g} to {values[-1]:.3g}, expected a fall from {start:g} "
                            "toward 0")
    return f"{moving[0][0]} goes from {moving[0][2][0]:.3g} to {moving[0][2][-1]:.3g}"


def update_counts(subject: Subject) -> str:
    """The budget is one step short of a sixth round, of 24 steps. A function may be called several times an update."""
    watch, folder = watched_run(subject, problems(subject)[0], num_envs=8, num_steps=3, train_frequency=3,
                                total_timesteps=143, learning_starts=30, updates_per_step=0.125, update_epochs=2,
                                num_minibatches=2, critic_updates=7, target_kl=1e3)
    if (steps := read_json(folder / "result.json")["steps"]) != 120:
        raise Diagnosis(f"a budget of 143 in rounds of 8 × 3 steps ends at step {steps}, expected 120: the loop asks "
                        "`continues` for another number of steps than it takes")
    each_round = 2 * 2 if subject.has("update_epochs") else 7 if subject.has("critic_updates") else 1
    due = (120 - 30) // 8 if subject.off_policy else 5 * each_round
    counts = [len(watch.losses), *map(len, watch.rates.values()),
              *(len(calls) for name, calls in watch.calls.items() if name.endswith(("_loss", "_target")))]
    if subject.has("critic_updates"):  # its actor's passes could make up for missing ones
        del counts[0]
    per_class = subject.has("classifier_updates") and len(watch.losses) >= due  # a class may be absent from a round
    if not (per_class or any(count and count % due == 0 for count in counts)):
        raise Diagnosis(f"there are {len(watch.losses)} backward passes in 120 steps, and the flags ask for {due} "
                        "updates: " + either("a loop has the wrong bounds", "it stops early when it should not"))
    return f"120 steps and {due} updates, as the flags ask"


def target_copies(subject: Subject) -> str:
    """Q takes a step in every round, so the target network equals it only straight after a copy."""
    copied = []

    def note_copy(run: Any) -> None:
        own = list(run.agent.parameters())
        for name, part in run.parts.items():
            if "target" in name and run.steps and all(any(torch.equal(x, y) for y in own) for x in part.parameters()):
                copied.append(run.steps)

    with subject.each_turn(note_copy):
        watched_run(subject, "discrete", num_envs=4, total_timesteps=72, learning_starts=0, target_network_frequency=24)
    if not copied:
        raise Unchecked("the target network is never an exact copy")
    if copied != [24, 48, 72]:
        raise Diagnosis(f"with --target-network-frequency 24, the target network is copied at steps {copied}")
    return "the target network is copied every --target-network-frequency steps"


def alpha_tuning(subject: Subject) -> str:
    """No policy in [-1, 1] has an entropy of 2 in a dimension, and a new one has far more than -9."""
    flag, high, low = ("entropy_share", 1.0, 0.0) if subject.has("entropy_share") else ("target_entropy", 2.0, -9.0)
    for target, direction in ((high, 1), (low, -1)):
        watch = watched_run(subject, subject.kinds[0], Idle, **dict[str, Any]({flag: target}))[0]
        if not (alphas := [float(torch.as_tensor(alpha).detach()) for alpha in watch.arguments("alpha")]):
            raise Unchecked("training calls no known function with an `alpha`")
        if target and target in watch.arguments("target_entropy"):
            raise Diagnosis(f"the target entropy is {option(flag)} itself: scale it by the size of the action space")
        if (alphas[-1] - alphas[0]) * direction <= 0:
            raise Diagnosis(f"with {option(flag)} {target:g}, α goes from {alphas[0]:.3f} to {alphas[-1]:.3f}, "
                            f"expected a {'rise' if direction > 0 else 'fall'}: " + either(
                                "α's loss has the wrong sign", "it misses the target", "the tuned α is not used"))
    return "α rises while entropy is below its target, and falls while it is above"
