"""Reads closing prices from a CSV file, or from a folder with one for each asset."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .dates import as_dates, date_column, require_order
from .errors import require
from .price_columns import CLOSE_NAMES, named_like, price_columns
from .tables import (
    MISSING,
    as_numbers,
    import_pandas,
    matching,
    read_csv,
    require_cells,
    require_distinct,
    require_numbers,
)

ABRIDGED = r"(?<=\d) ?[kKMB%]$"  # a volume of 1.5M, or a change of 0.2%


def without_currency(column: Any) -> Any:
    """Takes off a short word that the column's numbers share, as in 12 zł or USD 12."""
    shapes = column[~column.isin(MISSING)].head(50).str.replace(r"-?\d(?:.*\d)?", "#", regex=True).mode()
    if shapes.empty or len(shapes[0]) > 5 or not re.search(r"[^\W\d].*#|#.*[^\W\d]", shapes[0]):
        return column
    before, _, after = shapes[0].partition("#")
    return column.str.removeprefix(before).str.removesuffix(after)


def as_quotes(file: Path, cells: Any) -> Any:
    """A table of numbers. What is abridged is no price and becomes NaN, after it has shown the decimal mark."""
    whole = cells.map(lambda cell: re.sub(ABRIDGED, "", cell) if cell.endswith((*"kKMB%",)) else cell)
    texts = whole.apply(without_currency)
    texts.attrs = cells.attrs
    return import_pandas().DataFrame(as_numbers(file, texts), cells.index, cells.columns).where(whole == cells)


def header_levels(fields: list[str], upper: list[str]) -> tuple[list[str], list[str]]:
    """Each column's field and ticker, where two rows name them in either order, as from yfinance."""
    if all(upper) and named_like(upper, CLOSE_NAMES):
        return upper, fields
    return fields, upper if upper and all(upper) and len(set(fields)) < len(fields) else [""] * len(fields)


def ticker_column(cells: Any, dates: Any) -> str | None:
    """In the long format, the column that tells the rows of one date apart."""
    def is_key(name: str) -> bool:
        column = cells[name]
        return (column.nunique() <= len(column) / 2 and column.str.contains(r"[^\W\d]|^\d{4,}$").mean() > 0.9
                and (column + dates.astype(str)).duplicated().mean() < 0.05)

    others = cells if dates.duplicated().mean() > 0.1 else ()
    return next(filter(is_key, [*named_like(cells, ("symbol", "ticker")), *others]), None)


def read_tickers(file: Path) -> tuple[dict[str, tuple[Any, Any]], Any, Any]:
    """Each ticker's cells and their numbers, under "" if the file has no tickers; the dates' cells; and the dates."""
    pandas, cells = import_pandas(), read_csv(file)
    require(len(cells) > 1, f"{file} has too few rows.")
    place = date_column(cells)
    kept = [i for i, name in enumerate(cells) if i != place and name and not name.startswith("Unnamed: ")]
    require(kept, f"{file} has no named column of prices.")
    fields, tickers = header_levels(list(cells.columns[kept]), [cells.attrs["upper"][i] for i in kept])
    require_distinct(file, [f"{ticker} {field}".strip() for field, ticker in zip(fields, tickers, strict=True)])
    numbers = as_quotes(file, cells.iloc[:, kept]).set_axis(fields, axis=1)
    if place is None:  # any text may be dates or tickers, and then the rows are not simply one day after another
        numeral = r"\D{0,4}[\d.,'’\s]+(?:[eE][+-]?\d+)?\D{0,4}"
        place = next((i for i, (_, column) in enumerate(cells.head(200).items())
                      if (column.isin(MISSING) | column.str.fullmatch(numeral)).mean() < 0.5), None)
    when, cells = cells.iloc[:, [place or 0]], cells.iloc[:, kept].set_axis(fields, axis=1)
    if place is None:
        dates = pandas.Series(pandas.to_timedelta(np.arange(len(cells)) * 365.25 / 252, unit="D"), cells.index)
    else:
        clock = [column for _, column in cells.items() if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", column.iloc[0])]
        dates = as_dates(file, when.add(" " + clock[0], axis=0) if clock and ":" not in when.iat[0, 0] else when)
    if not any(tickers) and (key := ticker_column(cells, dates)):
        require_cells(file, cells[[key]], cells[[key]] == "", "is empty, but should name the row's asset.")
        return {ticker: (part.drop(columns=key), numbers.loc[part.index].drop(columns=key))
                for ticker, part in cells.groupby(key)}, when, dates
    columns = {ticker: np.equal(tickers, ticker) for ticker in tickers}
    return {ticker: (cells.loc[:, its], numbers.loc[:, its]) for ticker, its in columns.items()}, when, dates


def read_closes(file: Path, assets: Sequence[str], owner: str) -> tuple[dict[tuple[str, str], Any], list[str]]:
    """Each asset's prices by date, under its ticker and its column's name; and the names of what is left out."""
    (tickers, when, dates), closes, others = read_tickers(file), dict[tuple[str, str], Any](), []
    require(dates.dtype.kind == "M" or not owner, f"{file} has no dates, by which to match it with the other files.")
    for ticker in [ticker for ticker in tickers if matching(ticker, assets)] or tickers:
        cells, numbers = tickers[ticker]
        require_order(file, when.loc[cells.index], dates[cells.index])
        if ticker and cells.isin(MISSING).all(axis=None):  # a download that failed
            others.append(ticker)
            continue
        table = numbers.set_axis(dates[cells.index]).sort_index()
        is_text = 2 * numbers.count() < (~cells.isin(MISSING)).sum()
        chosen = price_columns(f"{file} {ticker}".strip(), table.loc[:, ~is_text], assets, bool(ticker or owner))
        require_numbers(file, cells[chosen], numbers[chosen])
        require_cells(file, cells[chosen], numbers[chosen] <= 0, "is not above 0, as a price must be. If it is "
                      "missing, leave it empty.")
        closes |= {(ticker or owner, name): table[name] for name in chosen}
        others += [name for name in cells if name not in chosen]
    return closes, others


def print_prices(quoted: Any, closes: Any, others: list[str]) -> None:
    days, gaps = closes.index, quoted.loc[closes.index].isna().sum()
    period = (f"from {days[0].date()} to {days[-1].date()}" if days.dtype.kind == "M" else
              "without dates, taken as trading days, oldest first")
    print(f"Assets: {', '.join(closes)}. {len(days)} rows {period}.")
    if others:
        print(f"Left out: {', '.join(dict.fromkeys(others))}. To choose otherwise, give --assets.")
    if len(days) < len(quoted):
        print(f"{quoted.notna().idxmax().idxmax()} starts later, so {len(quoted) - len(days)} early rows are left out.")
    if gaps.any():
        print(f"Gaps that keep the last price: {', '.join(f'{n} in {name}' for name, n in gaps.items() if n)}.")


def read_prices(path: Path, assets: Sequence[str] = ()) -> tuple[np.ndarray, np.ndarray]:
    """The dates, oldest first, and the closes as [days, assets].

    The period begins once every asset has a price. In a gap an asset keeps its last one, so nothing looks ahead.
    """
    files = sorted(path.glob("[!.~]*.[cCtT][sS][vV]")) or sorted(path.glob("[!.~]*.txt"))
    require(files or not path.is_dir(), f"--data {path} holds no CSV file.")
    series, others = dict[tuple[str, str], Any](), list[str]()
    for file in [file for file in files if matching(file.stem, assets)] or files or [path]:
        closes, names = read_closes(file, assets, owner=file.stem if len(files) > 1 else "")
        require(not series.keys() & closes.keys(), f"{file} has an asset that an earlier file of its folder has too.")
        series, others = series | closes, others + names
    known = [name for key in series for name in key if name] + [file.stem for file in files]
    for name in assets:
        require(name == "*" or matching(name, known), f"--assets {name}: {path} has no ticker or column of numbers "
                f"of that name. It has {', '.join(dict.fromkeys(known + others))}.")
    require(series, f"{path} has no prices.")
    if len(files) > 1 and all(prices.index.normalize().is_unique for prices in series.values()):  # daily, at any hour
        series = {key: prices.set_axis(prices.index.normalize()) for key, prices in series.items()}
    quoted = import_pandas().DataFrame({f"{ticker} ({name})" if ticker else name: prices
                                        for (ticker, name), prices in series.items()}).sort_index().dropna(how="all")
    closes = quoted.ffill().dropna()
    require(len(closes), f"{path} has no price of {quoted.count().idxmin()}. Leave it out with --assets.")
    print_prices(quoted, closes, others)
    return closes.index.to_numpy(f"{closes.index.dtype.kind}8[s]"), closes.to_numpy().copy("C")
