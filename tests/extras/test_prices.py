"""Exports of prices give the closes that they hold, or a message that names the way out."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from algos.plainrl_extras.prices import read_prices

RANDOM = np.random.default_rng(0)
DAYS = pd.bdate_range("2020-11-02", periods=80, name="Date")
CLOSES = pd.DataFrame([70, 1500, 30] * np.exp(RANDOM.normal(0, 0.015, (80, 3)).cumsum(axis=0)), DAYS, [*"ABC"]).round(2)
VOLUME = RANDOM.lognormal(14, 0.4, 80).round()
POLISH = {"Open": "Otwarcie", "High": "Najwyzszy", "Low": "Najnizszy", "Close": "Zamkniecie", "Volume": "Wolumen"}


def bars(ticker):
    close, noise = CLOSES[ticker], np.random.default_rng(1).normal(0, 0.004, (3, 80))
    first = close.shift().bfill() * (1 + noise[0])
    return pd.DataFrame({"Open": first, "High": np.maximum(first, close) * (1 + abs(noise[1])), "Close": close,
                         "Low": np.minimum(first, close) * (1 - abs(noise[2])), "Volume": VOLUME}).round(2)


def investing(ticker):
    """German: newest first, and volumes and changes that are text."""
    table = bars(ticker)[["Close", "Open", "High", "Low"]].set_axis(["Zuletzt", "Eröffn.", "Hoch", "Tief"], axis=1)
    table = table.map("{:,.2f}".format).assign(**{"Vol.": [f"{x / 1e6:.2f}M" for x in VOLUME], "+/- %": "0.25%"})
    return table.map(lambda cell: cell.translate(str.maketrans(".,", ",.")))[::-1].to_csv(
        index_label="Datum", date_format="%d.%m.%Y")


STACKED = pd.concat({ticker: bars(ticker) for ticker in "ABC"}, axis=1, names=["Ticker", "Price"])
LONG = pd.concat({ticker: bars(ticker) for ticker in "ABC"}, names=["Name"])
CALENDAR = CLOSES.assign(Nr=range(1, 81), Rok=DAYS.year, Miesiac=DAYS.month, Dzien=DAYS.day_name(), Obrot=VOLUME)
EXPORTS = {
    "yahoo": (bars("A").mul(1.1).assign(**{"Adj Close": CLOSES.A}).to_csv(), "A"),
    "nasdaq": (bars("A").rename(columns={"Close": "Close/Last"}).map("${}".format)[::-1].to_csv(
        date_format="%m/%d/%Y") + "Downloaded from somewhere\n", "A"),
    "investing": (investing("B"), "B"),
    "stooq": (bars("A").rename(columns=POLISH).to_csv(index_label="Data"), "A"),
    "close and volume": (bars("A")[["Close", "Volume"]].rename(columns=POLISH).to_csv(), "A"),
    "yfinance": (STACKED.swaplevel(axis=1).sort_index(axis=1).to_csv(), "ABC"),
    "yfinance by ticker": (STACKED.to_csv(), "ABC"),
    "yfinance, one close": (STACKED.swaplevel(axis=1)[[("Close", "A")]].to_csv(), "A"),
    "long": (LONG.to_csv(), "ABC"),
    "long by date": (LONG.swaplevel().sort_index().rename(columns=POLISH).to_csv(sep=";", decimal=","), "ABC"),
    "calendar": (CALENDAR.to_csv(), "ABC"),
    "returns": (CLOSES.assign(change=CLOSES.A.pct_change()).to_csv(), "ABC"),
    "row numbers first": (CLOSES.rename_axis("Tag").reset_index().to_csv(), "ABC"),
    "currencies": (CLOSES.assign(A=CLOSES.A.map("₹{}".format), C=CLOSES.C.map("{} zł".format)).to_csv(), "ABC"),
    "unix time": (CLOSES.set_axis(DAYS.as_unit("s").astype(int)).to_csv(index_label="time"), "ABC"),
    "prefixed": (bars("A").add_prefix("A.").assign(mavg=CLOSES.A.rolling(5).mean(), up=CLOSES.A + 2).to_csv(), "A"),
    "numbered": (CLOSES.set_axis(["Price 1", "Price 2", "Price 3"], axis=1).to_csv(), "ABC"),
    "turkish": (bars("A").set_axis(["Açılış", "Yüksek", "Kapanış", "Düşük", "Hacim"], axis=1).to_csv(), "A"),
    "dividends": (CLOSES.assign(paid=np.arange(80) // 79 * 0.2).to_csv(), "ABC"),
    "tokyo": (CLOSES.tz_localize("Asia/Tokyo").to_csv(), "ABC"),
    "tickers that are words": (CLOSES.set_axis(["LOW", "OPEN", "NA"], axis=1).to_csv(), "ABC"),
}


def read(text, *assets):
    Path("p.csv").write_text(text, encoding="utf-8")
    dates, closes = read_prices(Path("p.csv"), assets)
    return SimpleNamespace(dates=dates, closes=closes)


@pytest.mark.parametrize("kind", EXPORTS)
def test_an_export_gives_its_closes(kind):
    text, tickers = EXPORTS[kind]
    prices = read(text)
    assert np.array_equal(prices.closes, CLOSES[list(tickers)]) and np.array_equal(prices.dates, DAYS)


@pytest.mark.parametrize(("extra", "words"), [
    (VOLUME / 7, "X is as jumpy"), (np.full(80, 10107), "X is constant"),
    (bars("A").Open, "A and X seem"), (CLOSES.A * 1e6, "A and X seem"), (CLOSES.A.rolling(10).mean(), "X and A seem")],
    ids=range(5))
def test_a_doubtful_column_is_refused_until_assets_settles_it(extra, words):
    text = CLOSES.assign(X=extra).to_csv()
    with pytest.raises(ValueError, match=f"{words}.*--assets"):
        read(text)
    assert np.array_equal(read(text, "c", "A").closes, CLOSES[["C", "A"]])


@pytest.mark.parametrize("columns", [4, 8])
def test_one_assets_columns_under_unknown_names_are_refused_with_those_names(columns):
    quotes = bars("A").drop(columns="Volume").assign(Open=CLOSES.A.shift().bfill())
    table = pd.concat([quotes, quotes + 0.05], axis=1).iloc[:, :columns].set_axis([*"stuvwxyz"[:columns]], axis=1)
    with pytest.raises(ValueError, match=r"seem to describe one asset.*--assets, from: s t u v"):
        read(table.to_csv())
    assert np.array_equal(read(table.to_csv(), "u").closes, CLOSES[["A"]])


def test_unusual_assets_are_still_prices():
    walks = np.exp(np.random.default_rng(2).normal(0, [0.15, 0.01, 1e-4], (80, 3)).cumsum(axis=0))
    table = CLOSES.assign(cash=1, bills=1.0001**np.arange(80), coin=walks[:, 0], won=(7e4 * walks[:, 1]).round(),
                          tracker=CLOSES.B * walks[:, 2] ** 5).round(4)
    assert np.allclose(read(table.to_csv()).closes, table)


def test_assets_names_tickers_and_columns():
    assert np.array_equal(read(LONG.to_csv(), "C", "Open").closes[:, 0], bars("C").Open)
    with pytest.raises(ValueError, match=r"--assets D: .* It has A, "):
        read(CLOSES.to_csv(), "A", "D")


def test_gaps_keep_the_last_price_and_the_period_waits_for_every_asset(capsys):
    table = CLOSES.copy()
    table.iloc[:5, 2] = table.iloc[20] = table.iloc[30:32, 0] = table.iloc[-1, 1] = np.nan
    expected = CLOSES.to_numpy().copy()
    expected[30:32, 0], expected[-1, 1] = expected[29, 0], expected[-2, 1]
    assert np.array_equal(read(table.to_csv(na_rep="#N/A")).closes, np.delete(expected, [0, 1, 2, 3, 4, 20], axis=0))
    assert re.search("Assets: A, B, C. 74 rows from 2020-11-09 to 2021-02-19.*C starts later.*2 in A, 1 in B",
                     capsys.readouterr().out, re.S)


def test_a_folder_has_a_file_for_each_asset():
    Path("f").mkdir()
    bars("A").drop(DAYS[9]).to_csv("f/A.csv", date_format="%Y-%m-%d 16:00")
    Path("f/B.CSV").write_text(investing("B"), encoding="utf-8")
    Path("f/README.txt").write_text("Where they came from")
    expected = CLOSES[["A", "B"]].to_numpy().copy()
    expected[9, 0] = expected[8, 0]
    assert np.array_equal(read_prices(Path("f"))[1], expected)
    assert np.array_equal(read_prices(Path("f"), ["B"])[1], CLOSES[["B"]])


def test_rows_without_dates_are_trading_days():
    prices = read(CLOSES.assign(row=range(1, 81)).to_csv(index=False))
    assert np.array_equal(prices.closes, CLOSES)
    assert (prices.dates[-1] - prices.dates[0]) / np.timedelta64(1, "D") == pytest.approx(79 / 252 * 365.25)
    with pytest.raises(ValueError, match="is not a date"):
        read(LONG.Close.droplevel("Date").to_csv())


def test_a_star_takes_every_column():
    table = CLOSES.assign(row=range(1, 81))
    assert np.array_equal(read(table.to_csv(index=False), "*").closes, table)


def test_a_short_file_of_assets_rebased_to_100_shows_no_asset_twice():
    for seed in range(4):
        steps = np.random.default_rng(seed).normal(0, 0.015, (35, 30)) * (np.arange(35) > 0)[:, None]
        table = pd.DataFrame(100 * np.exp(steps.cumsum(axis=0)), DAYS[:35]).add_prefix("asset")
        assert read(table.to_csv()).closes.shape == (35, 30)
