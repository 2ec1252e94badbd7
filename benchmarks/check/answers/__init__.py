"""Known answers for the scripts' pure functions and classes, a file to a family.

Each is worked out from the function's equation, never copied from its output. The inputs are uneven on purpose, so
that a wrong sign, axis or order, or a dropped term, changes the result.
"""

from . import (
    encoding,
    exploring,
    games,
    graphs,
    imitation,
    labels,
    language,
    natural_gradient,
    off_policy,
    offline,
    on_policy,
    pixels,
    policies,
    portfolio,
    stores,
    values,
)
from .registry import ANSWERS

__all__ = ["ANSWERS", "encoding", "exploring", "games", "graphs", "imitation", "labels", "language",
           "natural_gradient", "off_policy", "offline", "on_policy", "pixels", "policies", "portfolio", "stores",
           "values"]
