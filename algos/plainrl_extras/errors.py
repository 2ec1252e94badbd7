"""Refusals that a script prints in one line."""

import gymnasium as gym


class UsageError(gym.error.Error, ValueError):
    """A mistake that the user can mend. It has the bases of a script's own, so a script catches both alike."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise UsageError(complaint)
