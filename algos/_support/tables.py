"""Data files"""

import codecs
import contextlib
import csv
import io
import re
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from .errors import UsageError, require
from .run import Run

MAX_FILE_MEGABYTES = 200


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


def header_row(file: Path, rows: dict[int, list[str]]) -> int:
    """The last row of words before the numbers begin. Any above it are titles."""
    width = Counter(sum(map(bool, row)) for row in rows.values()).most_common(1)[0][0]
    above: list[tuple[bool, int]] = []
    for number, row in rows.items():
        cells = list(filter(None, row))
        values = sum(bool(re.fullmatch(r"(?i)[\W\d]*\d[\W\de]*|true|false|yes|no", cell)) for cell in cells)
        if 2 * len(cells) >= width and 2 * values >= len(cells):
            require(above or not re.search(r"\d", row[0]), f"{file}, row {number}: the column names are missing.")
            return max(above, default=(True, number))[1]  # with no row above, the names are numbers
        if 2 * len(cells) >= width:
            above.append((not values, number))
    return above[0][1]


def read_csv(file: Path) -> Any:
    """A pandas table of the cells as text, indexed by row number, without titles and blank rows and columns."""
    pandas, text = import_pandas(), read_text(file)
    lines = [line for line in text[:1_000_000].split("\n")[:200] if line.strip()]
    separator = next((mark for mark in "\t;|" if 2 * sum(mark in line for line in lines) > len(lines)), ",")
    try:
        rows = dict(enumerate(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), start=1))
    except csv.Error as error:
        raise UsageError(f"{file} is not a CSV file: {error}.") from error
    rows = {number: [cell.strip() for cell in row] for number, row in rows.items() if "".join(row).strip()}
    require(len(rows) > 1, f"{file} needs a row of column names, and rows of numbers below it.")
    header = header_row(file, rows)
    names = rows[header]
    for name, count in Counter(filter(None, names)).most_common(1):
        require(count == 1, f"{file}, row {header}: {count} columns are named {name}.")
    body = {number: row for number, row in rows.items() if number > header}
    for number, row in body.items():
        require(not any(row[len(names):]), f"{file}, row {number} has more cells than row {header} has names.")
    cells = pandas.DataFrame([(row + [""] * len(names))[:len(names)] for row in body.values()], list(body), names, str)
    cells.attrs["separator"] = separator
    return cells.loc[:, (cells != "").any().to_numpy() | (cells.columns != "")]


def as_numbers(file: Path, cells: Any) -> np.ndarray:
    """Reads 1234.5, 1,234.5, 1.234,5 and $1 234.50. The whole table decides which mark is the decimal one."""
    pandas = import_pandas()
    codes, distinct = pandas.factorize(cells.to_numpy().ravel())
    texts = pandas.Series(distinct, dtype=str).str.replace("[\\s\u00a0\u202f'’$€£¥]", "", regex=True)
    texts = texts.str.replace("−", "-").str.lower().replace({"true": "1", "yes": "1", "false": "0", "no": "0"})

    def refuse(bad: Any, complaint: str) -> None:
        require_cells(file, cells, np.asarray(bad)[codes].reshape(cells.shape), complaint)

    def groups_thousands(mark: str, other: str) -> Any:
        return texts.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[{other}]\d*)?")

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
    refuse(texts == "", "is empty. Fill it in, or remove its row or its column.")
    refuse(~(np.abs(numbers) < 1e30), "is not a finite number.")
    return numbers[codes].reshape(cells.shape)


def as_dates(file: Path, cells: Any) -> np.ndarray:
    """Reads a table of one column. In dates like 01/02/2020, the whole column decides whether the day comes first."""
    pandas, pattern = import_pandas(), r"^(\d\d?)[./-] ?(\d\d?)[./-] ?(\d\d)"
    texts = cells.iloc[:, 0].str.replace(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+", "", regex=True)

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
    else:
        whole = texts.str.contains(r"\d{4}|^\w+[ ./-]+\w+[ ,./-]+\d")  # pandas would make up a missing year
        dates = pandas.to_datetime(texts.where(whole), format="mixed", errors="coerce", utc=True)
    refuse(dates.isna(), "is not a date. Write dates as 2020-12-31.")
    moments = dates.dt.tz_localize(None).to_numpy("datetime64[s]")
    gaps = np.sign(np.diff(moments).astype(int))
    refuse(np.append(False, gaps == 0), "repeats the date above it. Give each asset its own column.")
    refuse(np.append(False, gaps != (1 if gaps.sum() >= 0 else -1)), "is out of order. Sort the rows by date, and "
           "write dates as 2020-12-31.")
    return moments


class DataStamp:
    """A checksum of what --data held, which a checkpoint keeps. A file may move before --resume, but not change.

    Synthetic data is not checked: the flags fix it, and another processor may round it otherwise.
    """

    def __init__(self, run: "Run", *arrays: Any) -> None:
        self.from_file = bool(run.args.data or run.saved.get("args", {}).get("data"))
        self.checksum = zlib.crc32(b"".join(np.asarray(array).tobytes() for array in arrays))

    def state_dict(self) -> dict[str, int]:
        return {"checksum": self.checksum}

    def load_state_dict(self, state: dict[str, int]) -> None:
        require(state["checksum"] == self.checksum or not self.from_file,
                "--data does not hold the data that this run began with.")
