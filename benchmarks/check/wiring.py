"""Experiments on where the gradients go, and on the weights that they change."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ..report.runs import read_scalars
from .diagnosis import Diagnosis, Unchecked, either
from .subject import Subject
from .watch import Watch
from .watched import problems, watched_run, watches

FIXED = "the part is not meant to learn, and should say so with requires_grad_(False)"


def refuse(watch: Watch, parameters: Iterable[Tensor], finding: str) -> None:
    if names := sorted(watch.names.get(x, f"a parameter of shape {list(x.shape)}") for x in parameters):
        raise Diagnosis(finding.format(", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")))


def is_target(watch: Watch, parameter: Tensor) -> bool:
    return "target" in watch.names.get(parameter, "") and parameter not in watch.optimized


def gradient_flow(subject: Subject) -> str:
    unshared = ["a worker does not copy the shared weights"] if subject.has("num_workers") else []
    for watch in watches(subject):
        refuse(watch, (x for x in watch.optimized if x.requires_grad and not watch.history(x).reached),
               "no gradient reaches {} in the first updates: " + either(
                   "a term is missing from the loss", "a detach or no_grad cuts the graph", FIXED))
        refuse(watch, (x for x, history in watch.histories.items()
                       if history.pushed and not history.stepped and not is_target(watch, x)),
               "no step uses the gradient of {}: " + either(
                   "`step` is not called", "no optimiser holds the parameter", "`zero_grad` comes before `step`",
                   "the learning rate is 0", *unshared, FIXED))
    return "every parameter that is trained gets a gradient and a step"


def fresh_gradients(subject: Subject) -> str:
    """Gradients may add up before a step. The fault is one that outlives its step and is used again."""
    for watch in watches(subject):
        refuse(watch, (x for x in watch.optimized or watch.histories if watch.history(x).stale),
               "steps of {} use gradients that earlier steps used: `zero_grad` is missing, or is another optimiser's")
    return "no gradient is used by two steps"


def target_updates(subject: Subject) -> str:
    for watch in watches(subject):
        learners = [history.first for history in watch.histories.values() if history.stepped and history.reached]
        copies = [x for x, history in watch.histories.items()
                  if is_target(watch, x) and any(torch.equal(history.first, first) for first in learners)]
        if not copies:
            raise Unchecked("no variable with `target` in its name starts as a copy of a network")
        for name, network in watch.networks.items():
            if "target" in name and not any(part in watch.outputs for part in network.modules()):
                raise Diagnosis(f"{name} is never evaluated: the target is computed with the network that learns")
        # Biases that start at zero are equal without being copies, so a whole network must stand still.
        moving = {watch.names[x].partition(".")[0] for x in copies if watch.moved(x)}
        refuse(watch, (x for x in copies if watch.history(x).first.any()
                       and watch.names[x].partition(".")[0] not in moving),
               "{} stayed frozen while the original learned: " + either(
                   "the target network is not updated", "the update has its arguments swapped"))
    return "the target networks follow their originals"


def old_policy(subject: Subject) -> str:
    for watch in watches(subject):
        largest = [log_ratio.abs().max().item() for log_ratio in watch.arguments("log_ratio")]
        if not largest:
            raise Unchecked("training does not call clipped_surrogate_loss with a `log_ratio`")
        if largest[0] > 1e-3 and not watch.is_noisy():
            raise Diagnosis(f"log(π / π_old) reaches {largest[0]:.2g} before the first step, expected 0: " + either(
                "it is not the new log-probability less the old", "the two are of other observations or actions"))
        if not any(largest):
            raise Diagnosis("π / π_old is exactly 1 in every epoch, so the clip never acts: " + either(
                "the old log-probabilities are recomputed with the new weights", "the policy's weights do not change"))
    return "π / π_old is 1 before the first step, and leaves it after"


def entropy_sign(subject: Subject) -> str:
    """Two runs from one seed agree until the bonus first enters a loss. Then they differ by its weight times -H."""
    weight, kind = 1000.0, problems(subject)[0]
    (without, folder), (heavy, _) = (watched_run(subject, kind, ent_coef=x, final_ent_coef=x) for x in (0.0, weight))
    scalars = read_scalars(folder)
    if "losses/entropy" not in scalars or scalars["losses/entropy"][1][0] < 0.05:
        raise Unchecked("the run logs no positive `entropy`")
    changes = [b - a for a, b in zip(without.losses, heavy.losses, strict=False)]
    first = next((i for i, change in enumerate(changes) if abs(change) > weight / 200), None)
    if first is None:
        raise Diagnosis(f"--ent-coef {weight:g} changes no loss: the entropy bonus is missing")
    finding = f"--ent-coef {weight:g} changes the loss by {changes[first]:+.0f}"
    if changes[first] > 0:
        raise Diagnosis(f"{finding}, expected a fall: entropy is punished, as its sign in the loss is flipped")
    # A Gaussian of fixed width has no gradient to give.
    if without.gradients[first] == heavy.gradients[first] and (kind == "discrete" or not subject.has("initial_std")):
        raise Diagnosis(f"{finding}, and changes no gradient: the entropy is detached")
    return finding
