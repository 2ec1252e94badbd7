"""Statistics over seeds."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from .runs import Curve

FEWEST_FOR_INTERVAL = 3
FEWEST_TO_TRUST = 5
MOST_ENDS = 16  # each costs a bootstrap over all runs, and in seconds every run has an end of its own


def interquartile_mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The mean without the lowest and the highest quarter of the seeds, each rounded down."""
    return stats.trim_mean(values, 0.25, axis=axis)


def bootstrap_interval(values: np.ndarray, statistic: Callable[..., np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The 95% percentile interval over the seeds on axis 0; NaN if they are too few."""
    if len(values) < FEWEST_FOR_INTERVAL:
        return np.full(values.shape[1:], np.nan), np.full(values.shape[1:], np.nan)
    result = stats.bootstrap((values,), statistic, n_resamples=2000, batch=100, method="percentile", axis=0, rng=0)
    return result.confidence_interval.low, result.confidence_interval.high


def binned(curve: Curve, bins: int = 50) -> Curve:
    """The mean position and value in each of some equal stretches, which smooths episode returns."""
    if len(curve[0]) <= bins:
        return curve
    x, y = stats.binned_statistic(curve[0], curve, bins=bins).statistic
    return x[~np.isnan(x)], y[~np.isnan(x)]


def mean_band(curves: list[Curve]) -> dict[str, np.ndarray]:
    """The mean, its interval and the count of runs along a common axis. No curve is extended past its end."""
    # The longest run's own points: between evaluations, crossing seeds would pinch the band for no real reason.
    start, ends = max(x[0] for x, _ in curves), [x[-1] for x, _ in curves]
    longest = curves[int(np.argmax(ends))][0]
    some_ends = np.quantile(np.unique(ends), np.linspace(0, 1, MOST_ENDS), method="nearest")
    grid = np.union1d(longest[longest >= start], [start, *some_ends])
    values = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in curves])
    present = ~np.isnan(values)
    mean, low, high = np.full((3, len(grid)), np.nan)
    for runs in np.unique(present, axis=1).T:
        if runs.any():
            columns = (runs == present.T).all(axis=1)
            block = values[runs][:, columns]
            mean[columns], (low[columns], high[columns]) = block.mean(axis=0), bootstrap_interval(block, np.mean)
    return {"x": grid, "mean": mean, "low": low, "high": high, "count": present.sum(axis=0)}
