"""The shape of the scripts' text."""

import ast
import re
import sys
import tomllib
from pathlib import Path

import gymnasium
import pytest
import torch
from kit import edited_copy

from benchmarks.errors import HarnessError
from benchmarks.same_text import definitions, differences, spread
from benchmarks.scripts import all_scripts, copy_script, find_script, load_script


def test_same_name_same_text():
    reports = differences(all_scripts())
    assert not reports, "\n\n".join(reports)


def test_a_difference_is_shown_with_the_command_that_spreads_it():
    paths = [edited_copy("vpg", "x.std(correction=0)", "x.std()"), copy_script(find_script("trpo"), Path()),
             copy_script(find_script("acktr"), Path()), copy_script(find_script("dqn"), Path())]
    (report,) = differences(paths)
    assert "+    return (x - x.mean()) / (x.std() + 1e-8)" in report and "same_text vpg standardize" in report
    assert [path.name for path in spread(paths[0], ["standardize"], paths)] == ["trpo.py", "acktr.py"]
    assert not differences(paths) and "x.std() + 1e-8" in paths[1].read_text()
    with pytest.raises(HarnessError, match="no shared definition named train"):
        spread(paths[0], ["train"], paths)


def test_sections_come_in_order(script):
    source = script.path.read_text()
    landmarks = ("# /// script", "Repeat:\n  1. ", f"    python {script.name}.py", "\ndef ", "\nclass Args:",
                 "\nclass Agent(", "\ndef train(", "The algorithm ends here", "\ndef main(")
    places = [source.index(text) for text in landmarks]
    assert places == sorted(places) and script.name == script.SCRIPT


def test_each_step_of_the_pseudocode_is_marked_in_the_code(script):
    steps = set(re.findall(r"^  (\d)\. ", script.module.__doc__, re.M))
    assert steps == set(re.findall(r"# (\d)\. ", script.path.read_text()))


def test_imports_only_the_libraries_that_it_declares(script):
    source = script.path.read_text()
    metadata = tomllib.loads(re.sub(r"(?m)^# ?", "", source.split("# /// script\n")[1].split("# ///")[0]))
    packages = {re.match(r"[\w-]+", requirement)[0] for requirement in metadata["dependencies"]}
    modules = {"liac-arff": "arff", "pygame-ce": "pygame"}
    declared = {modules.get(name, name.replace("-", "_")) for name in packages} - {"mpe2"}  # --env-id imports that
    imported = {(getattr(node, "module", None) or node.names[0].name).split(".")[0]
                for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)}
    assert imported - sys.stdlib_module_names == declared


def test_carries_nothing_that_it_does_not_use(script):
    tree = ast.parse(script.path.read_text())
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    assert set(definitions(script.path)) - used - {script.defaults.get("env_id")} == set()


def test_importing_does_nothing(script, capsys):
    before = set(gymnasium.registry), torch.get_rng_state().tolist()
    load_script(script.path)
    assert before == (set(gymnasium.registry), torch.get_rng_state().tolist())
    assert not list(Path().iterdir()) and capsys.readouterr() == ("", "")
