"""Reads CSV files as spreadsheets save them, and names the cell that it cannot read."""

import codecs
import contextlib
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from .errors import UsageError, require

MAX_FILE_MEGABYTES = 200
MISSING = ("", "?", ".", "-", "--", "–", "—", "NA", "N/A", "n/a", "n.a.", "#N/A", "#N/A N/A", "#NV", "#N/D", "ND",
           "NaN", "nan", "null", "NULL", "None")
TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
NUMERAL = r"[\W\d]*\d[\W\deE]*"  # a number or a date, in any locale


def read_text(file: Path) -> str:
    """A text file in any encoding that spreadsheets write."""
    require(file.is_file(), f"There is no file {file}.")
    require(file.stat().st_size <= MAX_FILE_MEGABYTES * 1e6, f"{file} is over the limit of {MAX_FILE_MEGABYTES} MB.")
    try:
        data = file.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}. Close any program that has it open.") from error
    for encoding in ["utf-16"] if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else ["utf-8-sig", "cp1252"]:
        with contextlib.suppress(UnicodeError):
            if "\0" not in (text := data.decode(encoding)):
                return text.replace("\r\n", "\n").replace("\r", "\n")
    raise UsageError(f"{file} is not a text file. From a spreadsheet, save it as CSV.")


def require_cells(file: Path, cells: Any, bad: Any, complaint: str) -> None:
    """Names the first cell of a table at which `bad` is true."""
    for row, column in np.argwhere(np.asarray(bad))[:1]:
        raise UsageError(f'{file}, row {cells.index[row]}, column {cells.columns[column]}: '
                         f'"{str(cells.iat[row, column])[:40]}" {complaint}')


def import_pandas() -> Any:
    try:
        import pandas
    except ImportError as error:
        raise UsageError("Reading a table needs: pip install pandas") from error
    return pandas


def folded(name: str) -> str:
    """Letter case, Unicode's forms of one letter and ARFF's backslashes make no difference to a name."""
    return unicodedata.normalize("NFKC", name).replace("\\", "").casefold()


def matching(name: str, names: Collection[str]) -> str | None:
    """The name as it is spelled among the names."""
    return name if name in names else next((other for other in names if folded(other) == folded(name)), None)


def require_distinct(file: Path, names: Iterable[str]) -> None:
    for name, count in Counter(filter(None, names)).most_common(1):
        require(count == 1, f"{file}: {count} columns are named {name}.")


def header_row(file: Path, rows: Any) -> int:
    """The last full row of words before the numbers begin. Any above it are titles."""
    filled, digits = rows != "", rows.map(lambda cell: bool(re.search(r"\d", cell)))
    values = rows.map(lambda cell: bool(re.fullmatch(NUMERAL, cell)) or cell.lower() in TRUTHS)
    full = (2 * filled.sum(axis=1) >= filled.sum(axis=1).mode().max()) & (
        filled.iloc[:, 1:].any(axis=1) | (rows.shape[1] == 1))
    numeric = values.iloc[len(rows) // 2:].any()
    words = (filled & ~values & ~rows.isin(MISSING)).loc[:, numeric].sum(axis=1)
    first = (full & values.any(axis=1) & (values.sum(axis=1) >= words)).idxmax()
    numbers = rows.loc[first, values.loc[first]].tolist()
    counted = numbers[:3] == ["0", "1", "2"]  # as pandas names columns that have no name
    if (above := full & (rows.index < first)).any():
        return (above.astype(int) + (above & ~values.any(axis=1)))[::-1].idxmax()
    named = ~digits.loc[first] & ~rows.loc[first].isin(MISSING) & (digits.mean() >= 0.5)
    require(counted or named.any() or not (numbers and rows.at[first, rows.columns[0]]),
            f"{file}, row {first}: the column names are missing.")
    return first


def read_csv(file: Path) -> Any:
    """A pandas table of the cells as text, indexed by row number, without titles, notes and blank rows and columns.

    attrs["upper"] is the row above the names, which in a header of two levels is the other level.
    """
    pandas, text = import_pandas(), read_text(file)
    lines = [line for line in text[:1_000_000].split("\n")[:200] if line.strip()]
    separator = next((mark for mark in "\t;|" if 2 * sum(mark in line for line in lines) > len(lines)), ",")
    try:  # pandas.read_csv cannot tell a short row from one with empty cells
        split = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise UsageError(f"{file} is not a CSV file: {error}.") from error
    rows = pandas.DataFrame(np.array(list(zip_longest(*split, fillvalue="")), object).T, dtype=object).map(str.strip)
    rows.index += 1
    rows = rows.loc[(rows != "").any(axis=1), (rows != "").any()]
    require(len(rows) > 1, f"{file} needs a row of column names, and rows of numbers below it.")
    header = header_row(file, rows.head(200))
    names, cells = rows.loc[header], rows.loc[header + 1:]
    for number in cells.index[(cells.loc[:, len(split[header - 1]):] != "").any(axis=1)][:1]:
        raise UsageError(f"{file}, row {number} has more cells than row {header} has names.")
    if rows.shape[1] > 1:  # words alone in a row: the name of pandas' index at the top, or a note at the bottom
        alone = (cells.iloc[:, 1:] == "").all(axis=1) & cells.iloc[:, 0].str.contains(r"[^\W\d]{2}")
        cells = cells[~(alone.cummin() | alone[::-1].cummin()[::-1])]
    kept = (cells != "").any() | (names != "")
    cells = cells.loc[:, kept].set_axis(names[kept].tolist(), axis=1)
    cells.attrs = {"separator": separator, "upper": tuple(rows.shift(fill_value="").loc[header, kept])}
    return cells


def as_numbers(file: Path, cells: Any) -> np.ndarray:
    """Reads 1234.5, 1,234.5, 1.234,5 and $1 234.50, or gives NaN. The whole table decides on the decimal mark."""
    pandas = import_pandas()
    codes, distinct = pandas.factorize(cells.to_numpy().ravel())
    texts = pandas.Series(distinct, dtype=str).str.replace("[\\s\u00a0\u202f'’$¢-¥฿₠-₿￥]", "", regex=True)
    texts = texts.str.replace("−", "-").str.lower().replace(TRUTHS)

    def refuse(bad: Any, complaint: str) -> None:
        require_cells(file, cells, np.asarray(bad)[codes].reshape(cells.shape), complaint)

    def groups_thousands(mark: str, other: str) -> Any:  # India writes 1,23,456
        return texts.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{2,3}})*[{mark}]\d{{3}}(?:[{other}]\d*)?")

    def is_decimal(mark: str, other: str) -> Any:
        return texts.str.fullmatch(rf"[+-]?[\d{other}]*[{mark}]\d+(?:e[+-]?\d+)?") & ~groups_thousands(mark, other)

    points, commas = is_decimal(".", ","), is_decimal(",", ".")
    refuse(min(points, commas, key=sum), "has another decimal mark than the rest of the file.")
    if not (points.any() or commas.any()):
        doubtful = "," if cells.attrs["separator"] == "," else ",."
        refuse(texts.str.fullmatch(rf"[+-]?\d+[{doubtful}]\d{{3}}"), "may have decimals or thousands. Save the file "
               "with another number of decimals, or without thousands separators.")
    decimal, thousands = ",." if commas.any() else ".,"
    texts = texts.mask(groups_thousands(thousands, decimal), texts.str.replace(thousands, "")).str.replace(decimal, ".")
    numbers = pandas.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.abs(numbers) < 1e30, numbers, np.nan)[codes].reshape(cells.shape)


def require_numbers(file: Path, cells: Any, numbers: Any) -> None:
    require_cells(file, cells, np.isnan(np.asarray(numbers)) & ~cells.isin(MISSING), "is not a finite number.")
