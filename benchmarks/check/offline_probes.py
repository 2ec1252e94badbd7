"""Known-answer experiments for a learner from logged steps and their rewards."""

import numpy as np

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
    trained = subject.train(Slope, 100, {"actions": "box"},
                            lambda env: env.np_random.uniform(-0.6, -0.2, 1).astype(np.float32))
    return compare("the action, where those from -0.6 to -0.2 are logged,", trained.action(0).tolist(), [-0.28], 0.13, {
        "the policy follows the critic to actions that nobody tried: nothing holds it to the log": [1],
    }, either("the logged actions are not mapped to the policy's units", "the policy ignores the rewards"))
