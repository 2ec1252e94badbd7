"""The known-answer experiment for a learner by self-play."""

import inspect

from .diagnosis import compare, either
from .nim import Nim
from .subject import Subject


def nim(subject: Subject) -> str:
    agent = subject.run(f"{inspect.getfile(Nim)}:Nim", {}, 100, simulations=24, sampled_moves=2, buffer_size=500)[0]
    finding = compare("V of 7, 6, 4 and 3 stones", [agent.value(Nim(n)) for n in (7, 6, 4, 3)], (1, -1, 1, -1), 0.6, {
        "the outcome is stored for the wrong player": (-1, 1, -1, 1),
        "every position of a game gets the same outcome, whoever is to move": (-1, -1, -1, -1),
    }, either("the search does not find the best moves", "the value is not trained on the outcomes"))
    agent.simulations = 1  # which follows the prior
    compare("stones that the prior takes from 7, 4 and 2", [agent.act(Nim(n)) + 1 for n in (7, 4, 2)], (1, 1, 2), 0, {},
            "the prior is not trained on the search's visits")
    return finding
