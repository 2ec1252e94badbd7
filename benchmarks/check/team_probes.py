"""Known-answer experiments for several agents."""

import numpy as np

from .diagnosis import compare
from .subject import Subject

START = {"a": 0, "b": 0}


def central_critic(subject: Subject) -> str:
    team = subject.train_team("Secret", 100)
    return compare("a's V for b's two coins", [team.value({"a": 0, "b": coin})["a"] for coin in (0, 1)], (0, 1), 0.12, {
        "a critic does not see the other agents' observations": (0.5, 0.5),
        "a critic learns another agent's reward": (0, 0),
    }, "a critic does not learn its own agent's reward from the joint state")


def early_exit(subject: Subject) -> str:
    values = subject.train_team("EarlyExit", 150).value(START)
    return compare("V of a and b", [values["a"], values["b"]], (1, 2.71), 0.15, {
        "one agent's end ends the others' returns too": (1, 1),
        "the critics learn the sum of the rewards": (2, 3.71),
    }, "an agent's return does not end exactly when it does")


def own_rewards(subject: Subject) -> str:
    fault = "an agent follows another's reward or the sum, or gets another's slice of the joint action"
    arms = subject.train_team("Rivals", 100).act(START)
    compare("greedy arms", [arms["a"], arms["b"]], (1, 2), 0, {}, fault)
    points = subject.train_team("Rivals", 250, "box", initial_std=0.3, learning_rate=5e-3, output_penalty=0.03,
                                end_noise=0.5).act(START)
    return compare("greedy actions", np.hstack([points["a"], points["b"]]).tolist(), (0.5, -0.5, 0.25), 0.35, {}, fault)
