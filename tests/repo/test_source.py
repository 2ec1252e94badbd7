"""The shape of the scripts' text."""

import ast
import re
import symtable
import sys
import tomllib
from pathlib import Path

import gymnasium
import pytest
import torch
from groups import SHORTEST
from kit import NAMES, ROOT, halves

from benchmarks.scripts import LINE, load_script

EXTRAS = sorted(ROOT.glob("algos/plainrl_extras/*.py"))
each_script = pytest.mark.parametrize("name", NAMES)


def text(name):
    return (ROOT / f"algos/{name}.py").read_text()


@each_script
def test_is_short_enough_to_read_whole(name):
    assert text(name).count(LINE) == 1
    assert len(halves(name)[1].splitlines()) <= 400
    assert len(text(name).splitlines()) <= (750 if name in SHORTEST else 950)


def bound(source):
    """The names that a text defines or imports at its top level."""
    return {name.get_name() for name in symtable.symtable(source, "text", "exec").get_symbols() if name.is_local()}


def used(source):
    """The top-level names that a text reads. A quoted annotation counts."""
    def within(table):
        own = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
        return own.union(*map(within, table.get_children()))

    notes = [note for node in ast.walk(ast.parse(source)) for key in ("annotation", "returns")
             if (note := getattr(node, key, None))]
    quoted = [node.value for note in notes if "Literal" not in ast.unparse(note) for node in ast.walk(note)
              if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return within(symtable.symtable(source, "text", "exec")) | set(re.findall(r"(?<!\.)\b\w+", " ".join(quoted)))


@each_script
def test_the_algorithm_uses_no_name_from_below_but_in_the_signature_of_learn(name):
    above, below = halves(name)
    tree = ast.parse(above)
    (learn,) = [node for node in tree.body if getattr(node, "name", None) == "learn"]
    for parameter in learn.args.args:
        if getattr(parameter.annotation, "value", None) in ("Run", "Args"):
            parameter.annotation = None
    assert used(ast.unparse(tree)) & (bound(below) - bound(above)) == set()


def test_carries_nothing_that_it_does_not_use(script):
    """All of it is reached from the main guard, from a default such as --env-id, or from the documented names."""
    def names(node):
        return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}

    def defines(node):
        return {node.name} if hasattr(node, "name") else {
            name for target in getattr(node, "targets", [getattr(node, "target", None)]) if target
            for name in names(target)}

    statements = [(defines(node), names(node)) for node in ast.parse(script.path.read_text()).body]
    reached, before = {"train", "load_agent", "ConnectFour", *map(str, script.defaults.values())}, None
    while reached != before:
        before, reached = reached, reached.union(*[reads for own, reads in statements if own & reached or not own])
    assert {name for own, _ in statements for name in own} - reached == set()


def test_sections_come_in_order(script):
    source = script.path.read_text()
    landmarks = ("# /// script", "Repeat:\n  1. ", f"    python {script.name}.py", "\ndef ", "\nclass Hyperparameters(",
                 "\nclass Agent(", "\ndef learn(", LINE, "\nclass Args(", "\ndef train(", "\ndef main(")
    places = [source.index(landmark) for landmark in landmarks]
    assert places == sorted(places) and script.name == script.SCRIPT


@each_script
def test_each_step_of_the_pseudocode_is_marked_in_the_code(name):
    steps = set(re.findall(r"^  (\d)\. ", text(name).split('"""')[1], re.M))
    assert steps == set(re.findall(r"# (\d)\. ", halves(name)[0]))


@each_script
def test_declares_the_libraries_that_it_imports(name):
    metadata = tomllib.loads(re.sub(r"(?m)^# ?", "", text(name).split("# /// script\n")[1].split("# ///")[0]))
    packages = {re.match(r"[\w-]+", requirement)[0] for requirement in metadata["dependencies"]}
    modules = {"liac-arff": "arff", "pygame-ce": "pygame"}
    imported = set(re.findall(r"(?m)^ *(?:import|from(?= \S+ import)) (\w+)", text(name)))
    assert imported - sys.stdlib_module_names <= {modules.get(name, name.replace("-", "_")) for name in packages}
    assert "torch" in imported and "tensorboard" in packages  # torch.utils.tensorboard needs it


@each_script
def test_makes_no_private_pytorch_call_and_skips_no_hook(name):
    assert not re.findall(r"torch(?:\.\w+)*\._[^_]\w*|(?<!super\(\))\.forward\(", text(name))


def test_importing_does_nothing(script, capsys):
    before = set(gymnasium.registry), torch.get_rng_state().tolist()
    load_script(script.path)
    assert before == (set(gymnasium.registry), torch.get_rng_state().tolist())
    assert not list(Path().iterdir()) and capsys.readouterr() == ("", "")


@pytest.mark.parametrize("path", EXTRAS, ids=lambda path: path.stem)
def test_an_extra_knows_no_script(path):
    """So that a copy of a script works with a later package."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    modules = {(getattr(node, "module", None) or node.names[0].name).split(".")[0] for node in nodes
               if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0)}
    assert not modules & {"algos", "benchmarks", "plainrl", "plainrl_extras", *NAMES}
    assert not re.findall(r"\b(?:Run|Args)\b|\b(?:run|args)\.[a-z_]+", path.read_text())
