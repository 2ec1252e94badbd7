"""Experiments on how a script's parts are connected. They watch a few updates, and need nothing to be learned."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..report.runs import read_scalars
from .diagnosis import Diagnosis, Unchecked, compare, either
from .probe_envs import NoisyContexts, Witness
from .subject import Subject
from .watch import Watch

# Every term of every loss is switched on.
WHOLE: dict[str, Any] = {
    "autotune": True, "alpha": 0.5, "curiosity_coef": 0.1, "pretrain_fraction": 0.0, "initial_std": 1.0,
    "learning_starts": 16, "batch_size": 16, "validation_fraction": 0.002}
FIXED = "the part is not meant to learn, and should say so with requires_grad_(False)"


def watched_run(subject: Subject, kind: str | None, **wishes: Any) -> tuple[Watch, Path]:
    watch = Watch(subject.module)
    with watch.hooks():
        if kind is None:
            return watch, subject.run(None, {}, 4, **WHOLE | wishes)[2]
        return watch, subject.train(NoisyContexts, 4, {"actions": kind}, **WHOLE | wishes).folder


def problems(subject: Subject) -> list[str | None]:
    return [*subject.kinds] or [None]


@functools.lru_cache(maxsize=1)
def watches(subject: Subject) -> list[Watch]:
    """One for each kind of action."""
    found = [watched_run(subject, kind)[0] for kind in problems(subject)]
    if not all(watch.losses for watch in found):
        raise Unchecked("a short run makes no call of `backward`")
    return found


def refuse(watch: Watch, parameters: Iterable[Tensor], finding: str) -> None:
    if names := sorted(watch.names.get(x, f"a parameter of shape {list(x.shape)}") for x in parameters):
        raise Diagnosis(finding.format(", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")))


def is_target(watch: Watch, parameter: Tensor) -> bool:
    return "target" in watch.names.get(parameter, "") and parameter not in watch.optimized


def gradient_flow(subject: Subject) -> str:
    unshared = ["a worker does not copy the shared weights"] if hasattr(subject.module, "Worker") else []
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
        # Biases that start at zero are equal without being copies, so a whole network must stand still.
        moving = {watch.names[x].partition(".")[0] for x in copies if watch.moved(x)}
        refuse(watch, (x for x in copies if watch.history(x).first.any()
                       and watch.names[x].partition(".")[0] not in moving),
               "{} stayed frozen while the original learned: " + either(
                   "the target network is not updated", "the update has its arguments swapped"))
    return "the target networks follow their originals"


def old_policy(subject: Subject) -> str:
    for watch in watches(subject):
        if not watch.log_ratios:
            raise Unchecked("training does not call clipped_surrogate_loss with a `log_ratio`")
        if not any(watch.log_ratios):
            raise Diagnosis("π / π_old is exactly 1 in every epoch, so the clip never acts: " + either(
                "the old log-probabilities are recomputed with the new weights", "the policy's weights do not change"))
    return "π / π_old leaves 1 after the first step"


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


def explored(subject: Subject, kind: str, **wishes: Any) -> np.ndarray:
    """About 1,000 actions of training in one state, from a policy that barely learns."""
    record = subject.workspace / "actions.txt"
    record.write_text("")
    subject.train(Witness, 8, {"actions": kind, "record": str(record)}, num_envs=32, learning_starts=0,
                  updates_per_step=0.004, learning_rate=1e-12, norm_obs=False, **wishes)
    return np.loadtxt(record)


def random_actions(subject: Subject) -> str:
    """The run with ε = 0 shows the greedy arm, and how often a network with dropout strays from it by itself."""
    def arms(start: float, end: float) -> np.ndarray:
        """As ±1, so that random ones average 0."""
        return 2 * explored(subject, "discrete", start_e=start, end_e=end, exploration_fraction=1.0) - 1

    greedy = arms(0, 0).mean()
    if abs(greedy) < 0.9:
        if abs(arms(1, 1).mean()) > 0.9:
            raise Diagnosis("actions are random with ε = 0, and not with ε = 1: ε is used as the chance of greed")
        raise Unchecked("actions vary even with ε = 0")
    early, _, late = (1 - part.mean() / greedy for part in np.array_split(arms(1, 0), 3))
    if late > early + 0.35:
        raise Diagnosis(f"the share of random actions rises from {early:.2f} to {late:.2f}, as ε should fall from 1 "
                        "to 0: its schedule runs backward")
    return compare("share of random actions with ε = 0.3", [1 - arms(0.3, 0.3).mean() / greedy], [0.3], 0.15,
                   {"training does not explore": [0]}, "training explores at another rate than ε")


def action_noise(subject: Subject) -> str:
    """The run without noise shows how much the policy varies by itself."""
    quiet, noisy = (explored(subject, "box", exploration_noise=x, final_exploration_noise=x) for x in (0.0, 0.2))
    if quiet.std() > 0.15 or abs(quiet.mean()) > 0.7:
        raise Unchecked("with no noise, actions vary already or lie near a bound")
    added = max(noisy.var() - quiet.var(), 0) ** 0.5
    return compare("deviation that --exploration-noise 0.2 adds", [added], [0.2], 0.07, {
        "training does not explore: the noise is not added to its actions": [0],
    }, "the noise is scaled wrongly")
