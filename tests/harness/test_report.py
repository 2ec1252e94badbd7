"""plainrl report, on run folders with known contents."""

import csv
import json
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import imageio.v3
import markdown
import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import plainrl, read
from torch.utils.tensorboard import SummaryWriter

from benchmarks.report import stats
from benchmarks.report.plots import Panel, plot_panels
from benchmarks.report.report import group_runs
from benchmarks.report.runs import SavedRun, find_runs, read_scalars
from benchmarks.report.stats import binned, bootstrap_interval, interquartile_mean, mean_band


def write_run(folder, returns, seed=1, status="finished", tag="eval/return", **config):
    with SummaryWriter(folder) as writer:
        for step, value in enumerate(returns, start=1):
            writer.add_scalar(tag, value, 100 * step)
            writer.add_scalar("charts/SPS", 50, 100 * step)
    Path(folder, "config.json").write_text(json.dumps({"script": "vpg", "env_id": "Toy-v0", "seed": seed} | config))
    if status:
        result = {"status": status, "steps": 100 * len(returns), "train_seconds": 2, "eval_returns": returns[-1:]}
        Path(folder, "result.json").write_text(json.dumps(result))


def table(folder="out"):
    with Path(folder, "report/results.csv").open(newline="") as file:
        return {row["script"]: row for row in csv.DictReader(file)}


def test_report_of_unequal_and_unfinished_runs():
    for seed, final in enumerate([0, 10, 20, 30, 140]):
        write_run(f"out/a/{seed}", [0] * (seed + 1) + [final], seed, gamma=0.9)
    write_run("out/a/killed", [0, -999], 8, status=None, gamma=0.9)
    write_run("out/a/stopped", [-999], 9, status="interrupted", gamma=0.9)
    write_run("out/b", [1, 2], gamma=0.5)
    code, out, _ = plainrl("report", "out", "out/b")
    many, one = table()["vpg gamma=0.9"], table()["vpg gamma=0.5"]
    assert code == 0 and Path("out/report/results.md").read_text() in out
    assert [many[name] for name in ("seeds", "unfinished", "mean", "iqm", "note")] == ["5", "2", "40.0", "20.0", ""]
    assert 0 < float(many["mean_low"]) < 40 < float(many["mean_high"]) < 140
    assert (one["seeds"], one["mean_low"], one["note"]) == ("1", "", "too few seeds for an interval")
    assert all(imageio.v3.imread(f"out/report/curves_{name}.png").std() > 0 for name in ("steps", "seconds"))


def test_the_same_seeds_in_two_folders_are_two_experiments():
    write_run("before/1", [1, 2]), write_run("after/1", [1, 3]), write_run("more/2", [1, 4], seed=2)
    plainrl("report", "before", "after")
    assert [table("before")[f"vpg in {folder}"]["mean"] for folder in ("before", "after")] == ["2.0", "3.0"]
    plainrl("report", ".", "--out", "all/report")
    assert table("all")["vpg in after"]["mean"] == "3.0"
    plainrl("report", "before", "more")
    assert table("before")["vpg"]["seeds"] == "2"


def test_a_renamed_copy_is_not_a_seed_of_its_original():
    write_run("out/1", [1, 2], file="vpg.py"), write_run("out/2", [1, 3], seed=2, file="mine.py")
    plainrl("report", "out")
    assert set(table()) == {"vpg", "mine"}


def test_training_returns_stand_in_for_missing_evaluations():
    write_run("out", list(range(80)), tag="charts/episodic_return")
    assert plainrl("report", "out")[::2] == (0, "")
    assert plainrl("report", "out", "--curve", "eval").code == 2


def test_bad_paths_and_damaged_files_are_named():
    Path("empty").mkdir()
    assert plainrl("report", "missing")[::2] == (2, "Error: missing is not a folder.\n")
    assert "no run in empty" in plainrl("report", "empty").err
    for seed in range(4):
        write_run(f"out/{seed}", [1, 2, 3], seed)
    cut, garbled = (next(Path(f"out/{seed}").glob("events*")) for seed in (0, 1))
    cut.write_bytes(cut.read_bytes()[:-70])
    garbled.write_bytes(b"not an event file at all")
    Path("out/2/config.json").write_text("{")
    code, _, err = plainrl("report", "out")
    assert code == 0 and all(f"{path} is damaged" in err for path in (cut, garbled, "out/2/config.json"))
    assert table()["vpg"]["seeds"] == "3"


def edit(file, /, **fields):
    Path(file).write_text(json.dumps((read(file) if Path(file).exists() else {}) | fields))


def test_a_run_with_a_field_of_the_wrong_type_is_skipped_by_name():
    fields = {"config.json": ["script", "seed", "file", "env_id", "env_kwargs", "total_timesteps"],
              "result.json": ["status", "steps", "train_seconds", "eval_returns"], "job.json": ["label", "varied"]}
    damage = [(file, {name: value}) for file in fields for name in fields[file] for value in ([[]], True, 10**400)]
    damage += [("result.json", {name: value}) for name in fields["result.json"] for value in (None, np.nan, [None])]
    for seed, (file, change) in enumerate(damage):
        write_run(f"out/{seed}", [1, 99], seed)
        edit(f"out/{seed}/{file}", **change)
    write_run("out/cut", [1, 99]), write_run("out/sound", [1, 2])
    Path("out/cut/result.json").write_text('{"status": "fini')
    code, _, err = plainrl("report", *Path("out").iterdir(), "--out", "out/report")
    assert code == 0 and all(f"out/{seed}/{file} is damaged" in err for seed, (file, _) in enumerate(damage))
    assert "out/cut/result.json" in err and [(row["seeds"], row["mean"]) for row in table().values()] == [("1", "2.0")]


def test_a_run_without_evaluation_is_judged_by_the_end_of_its_training():
    write_run("out/1", list(range(1, 21)), tag="charts/episodic_return", status="stopped")
    write_run("out/2", [7], seed=2, tag="losses/policy")
    edit("out/1/result.json", eval_returns=[]), edit("out/2/result.json", eval_returns=[])
    assert plainrl("report", "out").code == 0
    row = table()["vpg"]
    assert (row["seeds"], row["unfinished"], row["mean"]) == ("1", "0", "19.0")
    assert "training returns for 1" in row["note"] and "1 finished with no return" in row["note"]


def report_labels(labels, **config):
    for number, label in enumerate(labels):
        write_run(f"out/{number}", [-1, -2], **config)
        edit(f"out/{number}/job.json", label=label)
    assert plainrl("report", "out").code == 0


def test_no_cell_of_the_csv_file_is_a_formula():
    labels = ["=1+1", "+1", "-1+1", "@SUM(1)", "\t1", "\r1", " =1"]
    report_labels(labels, env_id="=2")
    assert [(row["task"], row["script"], row["mean"]) for row in table().values()] == [
        ("'=2", "'" + label, "-2.0") for label in labels]


def test_markdown_cells_stay_text():
    labels = ["<img src=x> &lt;", "a|b\\|c", "a\nb\r\x1b", "*a* __b__ `c` ~~d~~", "![a](b) \\", "ppo_discrete"]
    report_labels(labels, env_id="<b>")
    source = Path("out/report/results.md").read_text()
    rows = ElementTree.fromstring(markdown.markdown(source, extensions=["tables", "pymdownx.tilde"])).find("tbody")
    assert [(row[0].text, row[1].text) for row in rows] == [
        ("<b>", label.replace("\n", "\\n").replace("\r\x1b", "\\r\\x1b")) for label in labels]
    assert "| ppo_discrete" in source


def test_plots_show_labels_as_they_are(monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "svg.fonttype", "none")
    labels, curves = ["$^$", "$a$", "_mine", "\\$"], [(np.array([1, 2]), np.array([3, 4]))]
    plot_panels([Panel("$_$", "$y$", dict.fromkeys(labels, curves), {"_$x$": 3})], "Steps", Path("plot.svg"))
    shown = {(text.text or "").strip() for text in ElementTree.parse("plot.svg").iterfind(".//{*}text")}
    assert shown >= {"$_$", "$y$", "_$x$", *(f"{label} (n = 1)" for label in labels)}


def test_the_work_grows_in_step_with_the_runs(monkeypatch):
    """Counts work and not seconds: the looks at a run's settings, and the values that are resampled."""
    work = Counter()

    class Config(dict):
        def get(self, name):
            work["looks"] += 1
            return super().get(name)

    def interval(values, statistic):
        work["values"] += values.size
        return values[0], values[0]

    monkeypatch.setattr(stats, "bootstrap_interval", interval)

    def work_for(count):
        work.clear()
        group_runs([SavedRun(Path(), Path(), Config(script="vpg", seed=n, gamma=n % 2), {}, {}, {})
                    for n in range(count)])
        mean_band([(np.array([0, 1 + n]), np.ones(2)) for n in range(count)])
        return np.array([work["looks"], work["values"]])

    assert all(work_for(400) < 5 * work_for(100))


def test_links_in_the_report_folder_are_not_written_through():
    write_run("out", [1, 2])
    Path("precious").write_text("kept"), Path("elsewhere").mkdir()
    Path("out/report").symlink_to("../elsewhere")
    assert "is a link" in plainrl("report", "out").err and not list(Path("elsewhere").iterdir())
    Path("out/report").unlink(), Path("out/report").mkdir()
    for name in ("results.md", "results.csv", "curves_steps.png", "curves_seconds.png"):
        Path("out/report", name).symlink_to("../../precious")
    assert plainrl("report", "out").code == 0 and Path("precious").read_bytes() == b"kept"


def test_a_resumed_run_replaces_what_was_logged_after_its_checkpoint():
    write_run("out", [1, 2, 3])
    with SummaryWriter("out", purge_step=101) as writer:
        writer.add_scalar("eval/return", 9, 250)
    assert np.array(read_scalars(Path("out"))["eval/return"]).tolist() == [[100, 250], [1, 9]]


def test_seconds_come_from_the_logged_speed():
    write_run("out", [1, 2, 3])
    assert find_runs([Path("out")])[0].seconds_at(np.array([50, 300])).tolist() == [1, 6]


def test_the_bootstrap_interval_is_near_the_normal_one_for_many_seeds():
    values = np.random.default_rng(0).normal(size=400)
    margin = 1.96 * values.std() / 20
    assert bootstrap_interval(values, np.mean) == pytest.approx(values.mean() + np.array([-margin, margin]), abs=0.01)


@given(st.lists(st.floats(-100, 100), min_size=4, max_size=12))
def test_the_iqm_ignores_how_extreme_the_extremes_are(values):
    values = np.sort(values)
    assert interquartile_mean(np.r_[-1e9, values[1:-1], 1e9]) == pytest.approx(interquartile_mean(values))


def test_a_curve_is_not_extended_past_its_end():
    band = mean_band([(np.array([0, 10]), np.array([0, 10])), (np.array([0, 20]), np.array([4, 4]))])
    assert (band["x"].tolist(), band["mean"].tolist()) == ([0, 10, 20], [2, 7, 4])
    assert band["count"][[0, -1]].tolist() == [2, 1] and np.isnan(band["low"]).all()


def test_binned():
    curve = np.array([0.0, 1, 9, 10]), np.array([2.0, 4, 5, 7])
    assert np.array(binned(curve, bins=3)).tolist() == [[0.5, 9.5], [3, 6]]
