"""Experiments on the actions that training takes."""

from typing import Any

import numpy as np

from .diagnosis import Diagnosis, Unchecked, compare
from .probe_envs import Witness
from .subject import Subject

STILL: dict[str, Any] = {"num_envs": 32, "learning_starts": 0, "updates_per_step": 0.004, "learning_rate": 1e-12,
                         "norm_obs": False}


def explored(subject: Subject, kind: str, **wishes: Any) -> np.ndarray:
    """About 1,000 actions of training in one state, from a policy that barely learns."""
    record = subject.workspace / "actions.txt"
    record.write_text("")
    subject.train(Witness, 8, {"actions": kind, "record": str(record)}, **STILL | wishes)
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


def warm_up(subject: Subject) -> str:
    """With exploration switched off, only the warm-up's eight steps of each environment are random."""
    kind, quiet = subject.kinds[0], ("start_e", "end_e", "exploration_noise", "final_exploration_noise", "start_noise")
    actions = explored(subject, kind, learning_starts=256, temperature=1e-9, noise_theta=1.0, end_noise=0.0,
                       **dict.fromkeys(quiet, 0.0))[:512].reshape(16, 32)
    actions = 2 * actions - 1 if kind == "discrete" else actions
    if actions[8].std() > 0.3 and actions[9:].std() < 0.05:
        raise Diagnosis("actions are still random once --learning-starts is reached: the warm-up lasts a step too long")
    if actions[:8].std() < 0.3 or abs(actions[:8].mean()) > 0.3:
        raise Diagnosis(f"the warm-up's actions are {actions[:8].mean():.2f} ± {actions[:8].std():.2f} between the "
                        "bounds -1 and 1: they are not random")
    return "actions are random until --learning-starts"


def sampling(subject: Subject) -> str:
    if explored(subject, "box")[:-1].std() < 0.01:
        raise Diagnosis("training takes the same action every time: its noise is missing, or is never drawn anew")
    return "training's actions vary"
