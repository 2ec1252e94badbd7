"""Which columns of a table are traded. docs/data.md states the rule."""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from .errors import require
from .tables import folded, matching

CLOSE_NAMES = ("adjclose", "adjustedclose", "closeadj", "adjusted", "close", "closelast", "closeprice", "closingprice",
               "schlusskurs", "schluss", "clôture", "cierre", "chiusura", "fechamento", "zamkniecie", "zamknięcie",
               "kapanış", "закрытие", "收盘", "收盘价", "終値", "종가", "last", "zuletzt", "dernier", "último",
               "ultimo", "ostatnio", "laatste", "senaste", "şimdi", "terakhir", "цена", "price")  # the best first


def letters(name: str) -> str:
    """Both "4. Close" and "Close (USD)" give "close"."""
    return re.sub(r"\(.*\)|[\W\d_]", "", folded(name))


def named_like(names: Collection[str], wanted: Sequence[str]) -> list[str]:
    """In the order of `wanted`."""
    return sorted((name for name in names if letters(name) in wanted), key=lambda name: wanted.index(letters(name)))


def typical_change(column: Any) -> float:
    return np.log(column[column > 0]).diff().abs().median()


def is_no_price(column: Any) -> bool:
    """A change or a dividend, which is often 0 or less; or in whole numbers a count, a part of the date or a volume."""
    values, days = column.to_numpy(), column.index
    if len(values) < 10:  # too few to tell
        return not len(values)
    parts = (days.year, days.quarter, days.month, days.isocalendar().week, days.day, days.day_of_year, days.day_of_week,
             days.day_of_week + 1, 100 * days.year + days.month) if days.dtype.kind == "M" else ()
    return (values <= 0).mean() > 0.25 or ((values % 1 == 0).all() and (
        set(np.diff(values)) in ({1}, {-1}) or any(np.array_equal(values, part) for part in parts)
        or typical_change(column) > (0.05 if np.median(values) > 1e6 else 0.2)))


def doubts(table: Any) -> Iterable[str]:
    """Why these columns may not be so many assets."""
    for name, column in table.items() if len(table) >= 10 else ():
        if typical_change(column.dropna()) > 0.2:
            yield f"{name} is as jumpy as a volume"
        if column.nunique() == 1 and column.max() not in (1, 10, 100, 1000):  # cash has a round price
            yield f"{name} is constant"
    logs = np.log(table.where(table > 0).dropna().tail(250))
    if len(logs) < 30 or logs.iloc[0].nunique() < 2:  # assets that are rebased to 100 begin as near as twins
        return
    steps = logs.diff()
    spread, motion = gap_variances(logs), gap_variances(steps)
    is_tied = (motion > max(1, 80 / len(logs)) * spread) | (motion <= 1e-4 * steps.var().to_numpy() + 1e-20)
    for one, other in np.argwhere(np.triu(is_tied, 1)):  # their ratio varies as much in a day as it ever does
        yield f"{logs.columns[one]} and {logs.columns[other]} seem to describe one asset"
    for name, step in steps.items():
        if step.min() < 0 < step.max() and step.autocorr() > 0.6:  # a moving average, which its asset pulls along
            pulls = logs.drop(columns=name).sub(logs[name], axis=0).corrwith(step)
            yield from (f"{name} and {other} seem to describe one asset" for other in pulls.index[pulls > 0.7])


def gap_variances(table: Any) -> np.ndarray:
    """Var(x - y), for each two columns."""
    covariance = table.cov().to_numpy()
    return covariance.diagonal()[:, None] + covariance.diagonal() - 2 * covariance


def price_columns(place: str, table: Any, assets: Sequence[str], one_asset: bool) -> list[str]:
    """The columns of a table of numbers to trade."""
    if named := [column for name in assets if (column := matching(name, table.columns))]:
        return list(dict.fromkeys(named))
    closes = named_like(table.dropna(axis=1, how="all"), CLOSE_NAMES)
    if "*" in assets and not one_asset and len(closes + named_like(table, ("open", "high", "low", "volume"))) < 3:
        return list(table)
    if len(best := [name for name in closes if letters(name) == letters(closes[0])]) == 1:
        return best
    prices = best or [name for name, column in table.items() if not is_no_price(column.dropna())]
    prices = [name for name in prices if "close" in re.split(r"[\W_]", name.lower())] or prices  # such as AAPL.Close
    doubt = next(iter(doubts(table[prices])), "it should hold one asset" if one_asset and len(prices) > 1 else "")
    require(prices and not doubt, f"{place}: which columns are closing prices? {doubt or 'None seems to be'}. Name "
            f"them with --assets, from: {shlex.join(table)}")
    return prices
