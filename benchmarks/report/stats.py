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


def stratified_interval(strata: list[np.ndarray], statistic: Callable[..., np.ndarray]) -> tuple[np.ndarray, ...]:
    """The 95% percentile interval when each stratum's seeds are resampled apart. `statistic` reduces the last axis."""
    if min(map(len, strata)) < FEWEST_FOR_INTERVAL:
        return np.nan * statistic(*strata), np.nan * statistic(*strata)
    result = stats.bootstrap(strata, lambda *samples, axis: statistic(*samples), n_resamples=2000, batch=100,
                             vectorized=True, method="percentile", axis=-1, rng=0)
    return result.confidence_interval.low, result.confidence_interval.high


def pooled_iqm(*tasks: np.ndarray) -> np.ndarray:
    return interquartile_mean(np.concatenate(tasks, axis=-1), axis=-1)


def profile(thresholds: np.ndarray, *tasks: np.ndarray) -> np.ndarray:
    """The share of a task's runs that score above each threshold, averaged over the tasks. [thresholds, ...]."""
    return np.mean([np.less.outer(thresholds, scores).mean(axis=-1) for scores in tasks], axis=0)


def improvement(*tasks: np.ndarray) -> np.ndarray:
    """P(X > Y) for a run of each, with ties as half, averaged over the tasks. X's tasks come first, and then Y's."""
    pairs = zip(tasks[:len(tasks) // 2], tasks[len(tasks) // 2:], strict=True)
    return np.mean([(1 + np.sign(x[..., :, None] - y[..., None, :]).mean(axis=(-2, -1))) / 2 for x, y in pairs], axis=0)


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
