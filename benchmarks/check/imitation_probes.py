"""Known-answer experiments for a learner from demonstrations. The experts do what the environment punishes."""

from typing import Any

import numpy as np

from .diagnosis import Diagnosis, compare
from .probe_envs import Bandit, StayOrQuit
from .subject import Subject

REWARDED = "the policy does what the environment pays for, or the opposite of the expert: look for a flipped sign"
UNMAPPED = "the expert's actions are not mapped from the environment's bounds to the policy's"
UNTAUGHT = "the policy does not learn the expert's action in each state"


def worst_arm(env: Any) -> int:
    return -Bandit.ARMS[env.state]


def discrete_imitation(subject: Subject) -> str:
    trained = subject.train(Bandit, 100, {"actions": "discrete"}, worst_arm)
    arms = [float(trained.action(context)) for context in (0, 1)]
    return compare("greedy arms", arms, (1, -1), 0, {}, REWARDED if arms[0] != 1 and arms[1] != -1 else UNTAUGHT)


def continuous_imitation(subject: Subject) -> str:
    def expert(env: Any) -> np.ndarray:
        return env.np_random.normal(Bandit.POINTS[1 - env.state], 0.08).astype(np.float32)

    # A policy that outruns its discriminator overshoots the bounds, where no gradient brings it back.
    pace = {"learning_rate": 3e-4, "discriminator_learning_rate": 3e-3} if subject.has("penalty_coef") else {}
    trained = subject.train(Bandit, 250, {"actions": "box"}, expert, initial_std=0.3, penalty_coef=0.01, **pace)
    actions = np.hstack([trained.action(1), trained.action(0)]).tolist()
    return compare("greedy actions", actions, np.ravel(Bandit.POINTS).tolist(), 0.4, {
        REWARDED: np.ravel(Bandit.POINTS[::-1]).tolist(),
    }, UNMAPPED if actions[1] == actions[3] == 12 else UNTAUGHT)


def quitting(subject: Subject) -> str:
    trained = subject.train(StayOrQuit, 200, {"actions": "discrete"})
    share = float(np.mean([trained.action(0, greedy=False) for _ in range(2000)]))
    return compare("chance of quitting", [share], [0.5], 0.12, {
        "the reward pays for survival, whatever the expert does: the end of an episode needs its absorbing state": [0],
        "the reward charges for survival, whatever the expert does": [1],
    }, "the policy does not end episodes as often as the expert")


def learned_reward(subject: Subject) -> str:
    trained = subject.train(Bandit, 100, {"actions": "discrete"}, worst_arm)
    best = [max((-1, 0, 1), key=lambda arm: trained.agent.reward(trained.env.observe(context), arm))
            for context in (0, 1)]
    if best != [1, -1]:
        raise Diagnosis(f"the reward is highest for arms {best}, expected the expert's [1, -1]: `reward` is not the g "
                        "that was trained, or reads actions in other units")
    return "the reward is highest for the expert's arms"
