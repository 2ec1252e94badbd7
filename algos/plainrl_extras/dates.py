"""Finds and reads the dates of a table."""

from pathlib import Path
from typing import Any

import numpy as np

from .tables import import_pandas, require_cells

DATE = (r"(?i)\d[./-] ?\d\d?[./-] ?\d|^\d{4}(?:[/ -]\d|-?Q\d|年)|^\d\d?/\d{4}$"
        r"|(?:\b|\d)(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d")
UNIX_TIME = r"1\d{9}(?:000)?"


def date_column(cells: Any) -> int | None:
    """The place of the column named Date, or else of the first that is spelled like dates, or that counts days."""
    def counts_days(column: Any, is_first: bool) -> bool:
        years_or_serials = r"|(?:1[6-9]|2[01])\d\d(?:\.\d\d?)?|\d{5,6}"  # elsewhere they could be prices
        if not column.str.fullmatch(rf"(?:19|20)\d{{6}}|{UNIX_TIME}" + years_or_serials * is_first).all():
            return False
        steps = np.sign(np.diff(column.astype(float)))
        return abs(steps.sum()) > 0.8 * np.abs(steps).sum() and (column.is_unique or len(column.iloc[0]) > 4)

    columns = [column[column != ""] for _, column in cells.head(200).items()]
    places = [place for place, name in enumerate(cells) if name.lower() == "date"]
    places += [place for place, column in enumerate(columns) if column.str.contains(DATE).mean() > 0.5]
    places += [place for place, column in enumerate(columns) if counts_days(column, place == 0)]
    return places[0] if places else None


def as_dates(file: Path, cells: Any) -> Any:
    """Reads a table of one column. In dates like 01/02/2020, the whole column decides whether the day comes first."""
    pandas, pattern = import_pandas(), r"^(\d\d?)[./-] ?(\d\d?)[./-] ?(\d\d)"
    texts = cells.iloc[:, 0].replace({r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+": "", "[年月]": "-", "日": "",
                                      r"(?<=[ T]00:00:00)[+-][\d:]+$": ""}, regex=True)  # a day has no time zone

    def refuse(bad: Any, complaint: str) -> None:
        require_cells(file, cells, np.asarray(bad)[:, None], complaint)

    first, second, _ = texts.str.extract(pattern).astype(float).to_numpy().T
    refuse(min(first > 12, second > 12, key=sum), "has its day and month in another order than the rest.")
    if not ((first > 12) | (second > 12)).any():
        refuse(np.abs(first - second) > 0, "may have the day or the month first. Write dates as 2020-12-31.")
    texts = texts.str.replace(r"^([A-Za-z]{3})-(\d\d)$", r"1-\1-\2", regex=True)  # a month, as Jan-20
    texts = texts.str.replace(pattern, r"\2/\1/\3" if (first > 12).any() else r"\1/\2/\3", regex=True)
    if texts.str.fullmatch(r"\d{5}").all():  # a spreadsheet's count of days
        dates = pandas.to_datetime(texts.astype(int), unit="D", origin="1899-12-30", utc=True)
    elif texts.str.fullmatch(UNIX_TIME).all():
        dates = pandas.to_datetime(texts.str[:10].astype(int), unit="s", utc=True)
    else:
        whole = texts.str.contains(r"\d{4}|^\w+[ ./-]+\w+[ ,./-]+\d")  # pandas would make up a missing year
        dates = pandas.to_datetime(texts.where(whole), format="mixed", errors="coerce", utc=True)
    refuse(dates.isna(), "is not a date. Write dates as 2020-12-31.")
    return dates.dt.tz_localize(None)


def require_order(file: Path, cells: Any, dates: Any) -> None:
    """Oldest or newest first. Any other order is a sign of dates that were misread."""
    steps = np.sign(dates.diff().dt.total_seconds().to_numpy())[:, None]
    require_cells(file, cells, steps == 0, "repeats the date above it.")
    require_cells(file, cells, steps == (-1 if np.nansum(steps) >= 0 else 1),
                  "is out of order. Sort the rows by date, and write dates as 2020-12-31.")
