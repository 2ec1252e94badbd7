"""The comparison over several tasks in `plainrl report`."""

import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import plainrl
from test_report import write_run

from benchmarks.report.stats import improvement, pooled_iqm, profile, stratified_interval

FINALS = {("A", "vpg"): [0, 20, 40, 60], ("A", "a2c"): [40, 80, 100, 100],
          ("B", "vpg"): [-10, -10, -9, -8], ("B", "a2c"): [-7, -6, -5, 0]}


def report(finals, *words):
    for (task, script), returns in finals.items():
        for seed, final in enumerate(returns):
            write_run(f"out/{task}/{script}/{seed}", [0, final], seed, script=script, env_id=task)
    outcome = plainrl("report", "out", *words)
    if not Path("out/report/aggregate.csv").exists():
        return outcome, None
    with Path("out/report/aggregate.csv").open(newline="") as file:
        return outcome, {(row["script"], row["over"]): float(row["value"]) for row in csv.DictReader(file)}


def test_the_comparison_by_hand():
    # a2c's middle scores are 0.4, 0.5, 0.8 and 1, and vpg's 0, 0.1, 0.2 and 0.2. On A, a2c wins 14.5 pairs of 16.
    (code, out, err), values = report(FINALS | {("C", "vpg"): [1], ("A", "dqn"): [999]})
    assert values == pytest.approx({("a2c", ""): 0.675, ("vpg", ""): 0.125, ("a2c", "vpg"): (14.5 / 16 + 1) / 2})
    assert code == 0 and Path("out/report/aggregate.md").read_text() in out and "leaves out: C, dqn" in err
    assert Path("out/report/profiles.png").stat().st_size


def test_a_given_range_replaces_the_runs_own():
    _, values = report(FINALS, "--score-range", "A=0:200", "B=-10:10")
    assert values["a2c", ""] == pytest.approx(0.675 / 2)
    assert "the tasks are: A, B" in plainrl("report", "out", "--score-range", "Z=0:1").err
    assert plainrl("report", "out", "--score-range", "A=1:1").code == 2


def test_one_task_has_no_comparison():
    assert report({("A", "vpg"): [1], ("A", "a2c"): [2]})[1] is None


def test_the_profile_weighs_tasks_equally():
    assert profile(np.array([0, 1, 2]), np.array([1]), np.array([0, 2, 2, 3])).tolist() == [0.875, 0.375, 0.125]


def test_seeds_are_resampled_within_their_task():
    """Pooled, the first would vary. In the second, even three zeros are drawn in 1 of 27 resamples, or over 2.5%."""
    assert stratified_interval([np.zeros(4), np.ones(4)], pooled_iqm) == (0.5, 0.5)
    assert stratified_interval([np.array([0.0, 1, 1]), np.full(3, 0.5)], improvement) == (0, 1)
    assert np.isnan(stratified_interval([np.zeros(2), np.ones(9)], pooled_iqm)).all()


scores = st.lists(st.integers(0, 5), min_size=1, max_size=6).map(np.array)


@given(scores, scores, scores, scores)
def test_the_chances_of_improvement_add_up_and_ignore_the_scale(a, b, c, d):
    assert improvement(a, b, c, d) + improvement(c, d, a, b) == pytest.approx(1)
    assert improvement(a**3, b - 9, c**3, d - 9) == improvement(a, b, c, d)
