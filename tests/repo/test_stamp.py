"""Stamping the support into the scripts. The edits are made to a copy of algos/."""

import shutil
from pathlib import Path

import pytest
from exemptions import IMITATORS, TEAMS
from groups import READERS, REPRESENTATIVES

from benchmarks.dev import stamp
from benchmarks.scripts import ALGOS, all_scripts

FEW = ["bc", "maddpg", "mappo", "vpg"]


@pytest.fixture
def few(monkeypatch):
    """Points the command at copies of a few scripts and of the support."""
    shutil.copytree(stamp.SUPPORT, "_support")
    scripts, support = [Path(shutil.copy(ALGOS / f"{name}.py", ".")) for name in FEW], stamp.Support
    monkeypatch.setattr(stamp, "all_scripts", lambda: scripts)
    monkeypatch.setattr(stamp, "Support", lambda: support(Path("_support")))
    return scripts


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new, 1))


def test_an_edit_below_the_line_is_stale_and_stamping_undoes_it_once(few, capsys):
    fresh = Path("vpg.py").read_text()
    edit("vpg.py", "\ndef main(", "\n# mine\ndef main(")
    assert stamp.main(["--check"]).startswith("Stale: vpg.py.") and "# mine" in Path("vpg.py").read_text()
    assert (stamp.main([]), stamp.main([])) == (None, None)
    assert capsys.readouterr().out == "Stamped: vpg.py\nStamped: none\n" and Path("vpg.py").read_text() == fresh


@pytest.mark.parametrize(("file", "users"), [
    ("teams", TEAMS), ("demonstrations", IMITATORS), ("scripts/vpg", {"vpg"}), ("run", set(FEW)), ("atari", set())])
def test_an_edit_of_the_support_reaches_exactly_the_scripts_that_use_it(few, file, users):
    path, before = Path(f"_support/{file}.py"), {script: script.read_text() for script in few}
    path.write_text(path.read_text().replace("\ndef ", "\n# edited\ndef ").replace("\nclass ", "\n# edited\nclass "))
    assert stamp.main([]) is None
    for script in few:
        assert ("# edited" in script.read_text()) == (script.stem in users)
        assert script.read_text().replace("# edited\n", "") == before[script]


def test_a_name_used_above_the_line_brings_its_definition_and_what_that_needs(few):
    fresh = Path("vpg.py").read_text()
    assert "def require_cells(" not in fresh
    edit("vpg.py", "\ndef train(", "\nMINE = lambda: as_numbers\n\n\ndef train(")
    stamp.main([])
    assert all(text in Path("vpg.py").read_text() for text in ("MINE = ", "def as_numbers(", "def require_cells("))
    edit("vpg.py", "\nMINE = lambda: as_numbers\n\n", "")
    stamp.main([])
    assert Path("vpg.py").read_text() == fresh


def test_a_script_without_a_file_of_its_own_is_named(few):
    Path("_support/scripts/bc.py").unlink()
    assert "There is no _support/scripts/bc.py" in stamp.main(["--check"])


def test_no_script_is_stale():
    assert stamp.main(["--check"]) is None


def test_the_representatives_have_every_shared_definition_between_them():
    """tests/support/ tests the support on these alone. One that no script uses fails here too."""
    support = stamp.Support()
    left = {(piece.file, piece.place): piece.name for source in support.shared.values() for piece in source.pieces}
    for script in [path for path in all_scripts() if path.stem in REPRESENTATIVES | READERS]:
        own = support.read(stamp.SUPPORT / "scripts" / script.name)
        pieces = support.pieces_for(script.read_text().partition(stamp.LINE)[0], own)
        for piece in pieces + support.more_flags(pieces):
            left.pop((piece.file, piece.place), None)
    assert not left
