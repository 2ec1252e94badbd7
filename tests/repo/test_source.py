"""The shape of the scripts' text."""

import ast
import re
import sys
import tomllib
from pathlib import Path

import gymnasium
import torch

from benchmarks.dev.stamp import LINE, SUPPORT, defined_name
from benchmarks.scripts import load_script


def test_sections_come_in_order(script):
    source = script.path.read_text()
    landmarks = ("# /// script", "Repeat:\n  1. ", f"    python {script.name}.py", "\ndef ", "\nclass Hyperparameters:",
                 "\nclass Agent(", "\ndef train(", LINE, "\nclass Args(", "\ndef main(")
    places = [source.index(text) for text in landmarks]
    assert places == sorted(places) and script.name == script.SCRIPT


def test_each_step_of_the_pseudocode_is_marked_in_the_code(script):
    steps = set(re.findall(r"^  (\d)\. ", script.module.__doc__, re.M))
    assert steps == set(re.findall(r"# (\d)\. ", script.path.read_text()))


def test_imports_only_the_libraries_that_it_declares(script):
    source = script.path.read_text()
    metadata = tomllib.loads(re.sub(r"(?m)^# ?", "", source.split("# /// script\n")[1].split("# ///")[0]))
    packages = {re.match(r"[\w-]+", requirement)[0] for requirement in metadata["dependencies"]}
    modules = {"liac-arff": "arff", "pygame-ce": "pygame", "tensorboard": "torch"}  # torch.utils.tensorboard needs it
    declared = {modules.get(name, name.replace("-", "_")) for name in packages} - {"mpe2"}  # --env-id imports that
    imported = {(getattr(node, "module", None) or node.names[0].name).split(".")[0]
                for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)}
    assert imported - sys.stdlib_module_names == declared and "tensorboard" in packages


def names_read(*nodes):
    return {node.id for root in nodes for node in ast.walk(root)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def test_carries_nothing_that_it_does_not_use(script):
    """All of it is reached from the main guard, from the default --env-id, or by programs written for a release."""
    statements, released = ast.parse(script.path.read_text()).body, ast.parse((SUPPORT / "released.py").read_text())
    named = [(defined_name(node), node) for node in statements]
    reached, before = {"", script.defaults.get("env_id", ""), *map(defined_name, released.body)}, None
    while reached != before:
        before, reached = reached, reached | names_read(*[node for name, node in named if name in reached])
    assert {name for name, _ in named} - reached == set()


def test_the_imports_above_the_line_are_used_above_it(script):
    above = ast.parse(script.path.read_text().partition(LINE)[0])
    imported = {(alias.asname or alias.name).split(".")[0]
                for node in above.body if isinstance(node, ast.Import | ast.ImportFrom) for alias in node.names}
    assert imported - names_read(above) == set()


def test_makes_no_private_pytorch_call_and_skips_no_hook(script):
    assert not re.findall(r"torch(?:\.\w+)*\._[^_]\w*|(?<!super\(\))\.forward\(", script.path.read_text())


def test_importing_does_nothing(script, capsys):
    before = set(gymnasium.registry), torch.get_rng_state().tolist()
    load_script(script.path)
    assert before == (set(gymnasium.registry), torch.get_rng_state().tolist())
    assert not list(Path().iterdir()) and capsys.readouterr() == ("", "")
