"""What the figures show, and how they are written."""

import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import imageio.v3
import numpy as np
import pytest

from algos.plainrl_extras import pictures

DATES = np.datetime64("2020-01-01") + np.arange(3)
WEALTH = partial(pictures.wealth_figure, "a $1 and a $2 fund", DATES, {"buy_and_hold": np.log([2, 1.5]), "agent": []})


def test_wealth_starts_at_one_and_compounds():
    held, agent = WEALTH().axes[0].lines
    assert held.get_label() == "buy and hold" and held.get_ydata() == pytest.approx([1, 2, 3])
    assert agent.get_ydata().tolist() == [1]


def test_only_a_finished_graph_has_scores():
    edge = np.eye(2), 1 - np.eye(2)
    figure = pictures.graphs_figure([edge, edge], ["a", "b", "c"], ["C", "N"], [(0.9, 0.25)])
    assert [axes.get_title() for axes in figure.axes] == ["class a\np = 0.90; random 0.25", "class b\n"]
    assert pictures.pixels(figure).shape == (256, 768, 3)


class Sketched(gym.Env):
    def sketch(self):
        return "wealth", dict(zip(("title", "dates", "growths"), WEALTH.args, strict=True))


def test_a_link_is_replaced_and_not_written_through():
    Path("mine").write_text("mine")
    Path("wealth.png").symlink_to("mine")
    pictures.save(Sketched(), Path())
    assert Path("mine").read_text() == "mine" and imageio.v3.imread("wealth.png").std() > 0


def test_without_matplotlib_there_is_advice_and_no_picture(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    pictures.save(Sketched(), Path())
    assert "pip install matplotlib" in capsys.readouterr().out and not Path("wealth.png").exists()
