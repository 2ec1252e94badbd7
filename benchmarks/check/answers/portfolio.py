"""The market's accounts."""

from math import log, sqrt
from typing import Any

import numpy as np
from torch import tensor

from ..calls import Function, StandIn
from .registry import answer


@answer("held, weights, change, cost")
def log_growth(f: Function) -> None:
    # 0.3 of one asset is bought and 0.1 of the other sold. Cash moves for free.
    f(np.array([0.4, 0.2, 0.4]), np.array([0.2, 0.5, 0.3]), np.array([1, 2, 0.5]), 0.1).gives([log(0.96 * 1.35), 0.4])


@answer("weights, change")
def drifted(f: Function) -> None:
    f(np.array([0.2, 0.5, 0.3]), np.array([1.0, 3, 1])).gives([0.1, 0.75, 0.15])


@answer("growths, trades, periods_per_year")
def performance(f: Function) -> None:
    # The gains 0.2, -0.5 and 0.6 have mean 0.1 and variance 0.31.
    f(np.log([1.2, 0.5, 1.6]), (1, 0, 0.2), 9).gives(
        {"final_value": 0.96, "sharpe": 0.1 / sqrt(0.31) * 3, "max_drawdown": 0.5, "turnover": 0.4})
    f((log(0.9), 0), (0, 0), 252).gives({"max_drawdown": 0.1})
    f((0, 0), (0, 0), 252).gives({"sharpe": 0})


@answer("signal, seed, days, assets")
def synthetic_prices(f: Function) -> None:
    def returns(prices: Any) -> np.ndarray:
        return np.diff(np.log(prices.closes), axis=0)

    def correlation(prices: Any) -> float:
        return np.corrcoef(returns(prices)[1:].ravel(), returns(prices)[:-1].ravel())[0, 1]

    for signal in (0, 0.004):
        variance = signal**2 + 0.01**2
        f(signal, 1, 4000, 20).has("correlation of a day's return with the next", correlation,
                                   0.95 * signal**2 / variance, 0.03).has(
            "deviation of returns", lambda prices: returns(prices).std(), sqrt(variance), 3e-4)


@answer("prices, args")
def split_days(f: Function) -> None:
    # The first window is full on day 20, and day 120 has no next day to pay it.
    args = f.flags(window=21, validation_fraction=0.1, test_fraction=0.2)
    f(StandIn("121 days", closes=np.ones((121, 2))), args).has(
        "split of 121 days", lambda days: days, [range(20, 90), range(90, 100), range(100, 120)])


@answer("obs, assets")
def asset_features(f: Function) -> None:
    # The log returns are (1, -1) and (3, 5), whose root mean square is 3. The weights of cash and the assets follow.
    obs = [*tensor([0.0, 1, 0, -4, -1, 4]).exp().tolist(), 0.5, 0.2, 0.3]
    f([obs], 2).gives([[[1 / 3, -1 / 3, 0.2], [1, 5 / 3, 0.3]]])
    f([[1, 1, 0.4, 0.6]], 1).gives([[[0, 0.6]]])  # prices that stand still


@answer("lead")
def earned_trust(f: Function) -> None:
    # Four leads of m ± √3 have a standard error of 1.
    for mean, trust in [(4, 0.75), (20, 0.99), (1.9, 0), (-9, 0)]:
        f(mean + sqrt(3) * np.array([1, -1, 1, -1])).gives(trust)


@answer("trust", forward="weights")
def Caution(f: Function) -> None:
    f(0.25).method_gives("forward", tensor([[0.4, 0.6, 0]]), expected=[[0.1, 0.525, 0.375]])
