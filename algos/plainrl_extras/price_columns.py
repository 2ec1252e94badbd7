"""Judges which columns of a table are closing prices."""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .errors import require
from .tables import matching

CLOSE_NAMES = ("adjclose", "adjustedclose", "closeadj", "adjusted", "close", "closelast", "closeprice", "closingprice",
               "last", "price")  # the best first


def named_like(names: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """In the order of `wanted`, by their letters alone: "4. Close" is like "close"."""
    letters = {re.sub(r"[\W\d_]", "", name.lower()): name for name in names}
    return [letters[name] for name in wanted if name in letters]


def why_no_price(column: Any) -> tuple[str, bool]:
    """What a column of numbers, oldest first, is instead of a price, if anything; and whether that is beyond doubt."""
    column = column.dropna()
    values, steps, days = column.to_numpy(), np.diff(column), column.index
    if len(values) < 10:  # too few to judge
        return "" if len(values) else "empty", True
    if (negative := (values < 0).mean() > 0.1) or (values <= 0).mean() > 0.5:
        return "often 0 or less", negative
    if whole := (values % 1 == 0).all():
        if days.dtype.kind == "M" and any(np.array_equal(values, part) for part in (
                days.year, days.quarter, days.month, days.isocalendar().week, days.day, days.day_of_year,
                days.day_of_week, days.day_of_week + 1, 100 * days.year + days.month)):
            return "part of the date", True
        if not len(changes := steps[steps != 0]):
            return "" if values[0] in (1, 10, 100, 1000) else "constant", False  # cash has a round price
        one_way = abs(np.sign(changes).mean())
        if one_way == 1 or (one_way >= 0.5 and np.median(np.abs(changes)) == 1):
            return "a count", set(steps) in ({1}, {-1}) and values.min() <= 2
    logs, size = np.log(values[values > 0]), np.median(values)
    move, lag = np.abs(np.diff(logs)).mean(), min(20, max(2, len(logs) // 5))
    reverts = (logs[lag:] - logs[:-lag]).var() < 0.35 * lag * np.diff(logs).var()  # a price's variances add up
    daily, large = np.median(np.diff(days)) < np.timedelta64(4, "D"), size > (1e3 if whole else 1e5)
    limit = (0.06 if large else 0.1) * (1 if daily or size > 1e6 else 2.5) * (1 if reverts else 2.5)
    return "as jumpy as a volume" if move > limit else "", whole and (size > 1e6 or (daily and large and move > 0.15))


def of_one_asset(one: np.ndarray, other: np.ndarray) -> bool:
    """From two columns of log prices. The gap between two assets wanders, and that within one does not."""
    gap, steps, moves = one - other, np.diff(one), np.diff(other)
    move, memory = np.abs(moves).mean(), 1 - np.diff(gap).var() / (2 * gap.var() + 1e-20)  # the gap's autocorrelation
    bounding = (gap >= 0).all() or (gap <= 0).all()  # as a high or a low
    reach, limit = (4, min(0.7, 1 - 20 / len(gap))) if bounding else (1.5, 0.35)
    beside = 0.15 * move < np.abs(gap).mean() < reach * move and memory < limit  # nearer are two funds of one index
    scaled = np.median(np.abs(np.diff(gap))) < 0.01 * np.median(np.abs(moves))  # as a market value
    smooth = np.diff(steps).var() < 0.5 * steps.var() and np.diff(moves).var() > moves.var()
    trailing = smooth and np.corrcoef(steps, -gap[1:])[0, 1] > 0.7  # as a moving average
    return bool(beside or scaled or trailing)


def twin_columns(closes: Any) -> list[str]:
    """Two columns of one asset, if there are any. Each is compared with the one that it follows most closely."""
    logs = np.log(closes.tail(250))
    if len(logs) < 20 or closes.iloc[0].nunique() < 2:  # assets rebased to one value begin as near as twins
        return []
    covariance = np.cov(logs.to_numpy().T)
    spreads = covariance.diagonal()[:, None] + covariance.diagonal() - 2 * covariance
    np.fill_diagonal(spreads, np.inf)
    pairs = zip(logs.columns, logs.columns[spreads.argmin(axis=1)], strict=True)
    twins = next((pair for pair in pairs if of_one_asset(*logs[list(pair)].to_numpy().T)), ())
    return [name for name in closes if name in twins]


def close_of_bars(table: Any) -> list[str]:
    """Of an open, a high, a low and a close in any order, the one that the next open follows, if that is plain."""
    logs = np.log(table.where(table > 0).dropna())
    if len(logs) < 10 or logs.shape[1] != 4:
        return []
    low, *inner, high = logs.mean().sort_values().index
    bracketed = (logs[low] == logs.min(axis=1)) & (logs[high] == logs.max(axis=1))
    if bracketed.mean() < 0.95 or (logs[high] - logs[low]).median() > 4 * logs[inner[0]].diff().abs().mean():
        return []
    overnight = {close: (logs[open_] - logs[close].shift()).abs().mean() for close, open_ in (inner, inner[::-1])}
    return [close for close in inner if overnight[close] < 0.8 * max(overnight.values())]


def price_columns(place: str, table: Any, assets: Sequence[str], one_asset: bool) -> list[str]:
    """The columns of a table of numbers to trade: those of --assets, or a close by its name, or by their behaviour."""
    if named := [column for name in assets if (column := matching(name, table.columns))]:
        return list(dict.fromkeys(named))
    closes = named_like(table.dropna(axis=1, how="all"), CLOSE_NAMES)
    bars = named_like(table, ("open", "high", "low", "volume"))
    verdicts = {name: why_no_price(column) for name, column in table.items()}
    prices = [name for name, (reason, _) in verdicts.items() if not reason]
    if "*" in assets and not one_asset and len(closes + bars) < 3:
        for name in table.columns.difference(prices):
            print(f"Warning: {name} is traded, but it is {verdicts[name][0]}. Start a new run with --assets NAME...")
        return list(table)
    if closes and (one_asset or len(closes + bars) > 1):
        return closes[:1]
    if close := close_of_bars(table[prices]):
        return close
    require(len(prices) < 2 or not one_asset, f"{place}: which of {', '.join(prices)} is the closing price? Name it "
            "with --assets.")
    doubts = [f"{name} is {reason}. " for name, (reason, sure) in verdicts.items() if reason and not (sure and prices)]
    require(prices and (one_asset or not doubts), f"{place}: which columns are prices? {''.join(doubts[:5])}"
            f"Name them, as in --assets {shlex.join(prices) or 'NAME...'}")
    return prices
