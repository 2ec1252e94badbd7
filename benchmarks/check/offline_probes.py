"""Known-answer experiments for a learner from logged steps and their rewards."""

from .diagnosis import compare, either
from .probe_envs import Arms, Slope
from .subject import Subject


def better_actions(subject: Subject) -> str:
    """The logged actions pay 0 and 1 equally often, and the expectile e of such a coin is e."""
    trained = subject.train(Arms, 100, {"actions": "discrete"}, expectile=0.8)
    return compare("V at an expectile of 0.8", [trained.value(0)], [0.8], 0.07, {
        "V follows the worse actions: its error is V - Q, where Q - V belongs": [0.2],
        "V is the mean of the logged actions' values, and no upper expectile": [0.5],
    }, "V does not follow the target critics at the logged actions")


def logged_actions(subject: Subject) -> str:
    """They are uniform, with mean 0. With α = 2 the loss is least where 2 a = 2 / (2 + a), at √2 - 1."""
    trained = subject.train(Slope, 100, {"actions": "box"}, q_weight=2.0)
    return compare("the action", trained.action(0).tolist(), [2**0.5 - 1], 0.15, {
        "the actor follows the critic alone: nothing holds it to the logged actions": [1],
        "the actor only clones the logged actions: the critic's term is missing": [0],
    }, either("the logged actions are not mapped to the policy's units", "λ is not α / E|Q|"))
