"""Tables as spreadsheets save them give what a clean file gives, or a message that names the cell."""

import datetime
import os
import re
from pathlib import Path

import pytest

from algos.plainrl_extras.prices import read_prices

DATES = [datetime.date(2020, 1, 2), datetime.date(2020, 1, 13), datetime.date(2020, 2, 3)]
CLOSES = [[1234.5, 0.25], [1300.0, 1.125], [999.75, 2.0]]
CLEAN = "Date,A,B\n2020-01-02,1234.5,0.25\n2020-01-13,1300,1.125\n2020-02-03,999.75,2\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def dated(spelling, text=CLEAN):
    return re.sub(r"2020-\d\d-\d\d", lambda found: datetime.date.fromisoformat(found[0]).strftime(spelling), text)


def read(content):
    Path("p.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_prices(Path("p.csv"))


@pytest.mark.parametrize("content", [
    CLEAN, EUROPEAN, CLEAN.replace(",", "\t"), "\ufeff" + CLEAN, CLEAN.encode("utf-16"), CLEAN.replace("\n", "\r\n"),
    CLEAN.replace("A", "Société").encode("cp1252"), "Prices, in euros\n\n" + CLEAN, "sep=;\nPrices;;\n" + EUROPEAN,
    CLEAN.replace("\n", "\n,,\n\n"), CLEAN.replace("\n", ",,\n"), CLEAN.replace(",", " , "), CLEAN.replace("Date", ""),
    "\n".join(CLEAN.split()[:1] + CLEAN.split()[:0:-1]), re.sub(r"(?m)^(.*?),(.*)", r"\2,\1", CLEAN.upper()),
    re.sub(r"(?m)^(?=.)", ",", CLEAN), CLEAN.replace("1234.5", '"$1,234.50"'), EUROPEAN.replace("1234", "1.234"),
    EUROPEAN.replace("1300", "1\u00a0300 €"), CLEAN.replace("0.25", "2.5E-1"), dated("%d.%m.%Y", EUROPEAN),
    *map(dated, ["%d/%m/%Y", "%m/%d/%y", "%Y/%m/%d", "%Y%m%d", "%d-%b-%y", '"%B %d, %Y"', "%Y-%m-%d 00:00:00"]),
    "Closing prices, January 2, 2020\n" + CLEAN, CLEAN.replace("Date,A,B", ",7203,6758"), dated("%a %d/%m/%Y"),
    re.sub(r"(?m),([\d.]+)$", r",7,\1", CLEAN).replace(",B", ",,B"),
    "Date,A,B\n43832,1234.5,0.25\n43843,1300,1.125\n43864,999.75,2\n"])
def test_every_spelling_gives_the_same_prices(content):
    dates, closes = read(content)
    assert closes.tolist() == CLOSES and dates.astype("datetime64[D]").tolist() == DATES


@pytest.mark.parametrize(("content", "words"), [
    (dated("%d/%m/%Y").replace("13", "11", 1), 'row 2, column Date: "02/01/2020" may have the day or the month first'),
    (dated("%d/%m/%Y").replace("03/02", "02/13"), "in another order"),
    (CLEAN.replace("01-13", "13-45"), "row 3, column Date"), (CLEAN.replace("01-13", "01-02"), "repeats the date"),
    (CLEAN.replace("01-13", "03-13"), "row 4, column Date"),
    ("Title\n\n" + CLEAN.replace("1.125", "-1"), 'row 5, column B: "-1" is not above 0'),
    (CLEAN.replace("0.25", "0.2O"), 'row 2, column B: "0.2O"'), (CLEAN.replace("0.25", "inf"), "not a finite number"),
    (EUROPEAN.replace("0,25", "0.25"), 'row 2, column B: "0.25" has another decimal mark'),
    ("Date;A\n2020-01-01;1,234\n2020-01-02;1,235\n", "decimals or thousands"),
    (CLEAN.replace("1300", "1,300"), "row 3 has more cells"), (CLEAN.replace("B", "A"), "2 columns are named A"),
    (CLEAN.partition("\n")[2], "names are missing"), ("", "needs a row of column names"),
    (dated("%m/%d"), "is not a date"), (CLEAN.replace("1234.5,0.25", "#REF!,#REF!"), "row 2, column A"),
    (b"PK\x03\x04\x00\x00", "save it as CSV")])
def test_what_is_ambiguous_or_unusable_is_named(content, words):
    with pytest.raises(ValueError, match=re.escape(words)):
        read(content)


def test_a_huge_file_is_refused_unread():
    Path("huge.csv").touch()
    os.truncate("huge.csv", 201 * 10**6)
    with pytest.raises(ValueError, match="limit of 200 MB"):
        read_prices(Path("huge.csv"))
