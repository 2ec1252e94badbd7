"""Same name, same text, in the whole of each script."""

import subprocess
import sys
from pathlib import Path

import pytest
from kit import ROOT, edited_copy

from benchmarks.errors import HarnessError
from benchmarks.same_text import differences, spread
from benchmarks.scripts import copy_script, find_script


def copied(*names):
    return [copy_script(find_script(name), Path()) for name in names]


def test_the_command_finds_no_difference():
    done = subprocess.run([sys.executable, "-m", "benchmarks.same_text"], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_a_difference_is_shown_with_the_command_that_spreads_it():
    paths = [edited_copy("vpg", "x.std(correction=0)", "x.std()"), *copied("trpo", "acktr", "dqn")]
    (report,) = differences(paths)
    assert "+    return (x - x.mean()) / (x.std() + 1e-8)" in report and "same_text vpg standardize" in report
    assert [path.name for path in spread(paths[0], ["standardize"], paths)] == ["trpo.py", "acktr.py"]
    assert not differences(paths) and "x.std() + 1e-8" in paths[1].read_text()
    for name in ("learn", "Agent"):
        with pytest.raises(HarnessError, match=f"no shared definition named {name}"):
            spread(paths[0], [name], paths)


@pytest.mark.parametrize(("edited", "family", "others"), [
    ("vpg", ["a2c", "a2c_icm"], ["trpo", "acktr"]), ("trpo", ["acktr", "ppo_rnd"], ["vpg", "a2c"])])
def test_the_first_lessons_policies_agree_among_themselves_and_so_do_the_others(edited, family, others):
    paths = [edited_copy(edited, "A softmax over the actions.", "A softmax."), *copied(*family, *others)]
    (report,) = differences(paths)
    assert f"same_text {edited} CategoricalPolicy" in report
    assert [path.stem for path in spread(paths[0], ["CategoricalPolicy"], paths)] == family
    assert not differences(paths)


def test_run_support_spreads_within_its_group_and_a_default_stays():
    paths = [edited_copy("bc", "# for its spaces", "# for them"), *copied("iql", "td3_bc", "dqn")]
    assert [path.stem for path in spread(paths[0], ["Run.open_task"], paths)] == ["iql", "td3_bc"]
    paths[0].write_text(paths[0].read_text().replace("Steps between evaluations;", "Steps between tests;"))
    assert len(differences(paths)) == 1 and len(spread(paths[0], ["Args.eval_every"], paths)) == 3
    assert "= 10_000  # Steps between tests;" in paths[3].read_text() and not differences(paths)
