"""The manual says what the code does."""

import re
import shlex
from pathlib import Path

import pytest
from kit import ROOT, plainrl
from torch.distributed.run import get_args_parser as torchrun_parser

from benchmarks.cli import make_parser
from benchmarks.publish import publish
from benchmarks.scripts import all_scripts

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def flags_in(text):
    return set(re.findall(r"(?<![\w!-])--[a-z][a-z-]+", text))


@each_page
def test_links_are_alive(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_flag_named_exists(copies):
    helps = [copies(path.stem).cli("--help").out for path in all_scripts()]
    commands = "run", "report", "record", "check", "regress", "compare", "speed"
    helps += [plainrl(command, "--help").out for command in commands]
    helps.append(torchrun_parser().format_help())
    assert flags_in(" ".join(page.read_text() for page in PAGES)) - flags_in(" ".join(helps)) == {"--logdir"}


def test_a_scripts_page_names_only_what_the_script_has(script):
    text, source = (ROOT / f"docs/algorithms/{script.name}.md").read_text(), script.path.read_text()
    assert flags_in(text) <= flags_in(script.cli("--help").out)
    names = re.findall(r"`(?:losses/)?(\w+)`", text)
    tests = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    assert all(f"def {name}(" in tests for name in re.findall(r"> (test_\w+)", text))
    assert not [name for name in names if not re.search(rf"\b{name}\b", source)]
    assert f"docs/algorithms/{script.name}.md" in (ROOT / "README.md").read_text()


def test_harness_commands_parse():
    lines = "".join(block for page in PAGES for block in blocks(page, "bash")).replace("\\\n", "").splitlines()
    commands = [shlex.split(line.partition(" -- ")[0], comments=True) for line in lines if line.startswith("plainrl ")]
    assert commands and all(make_parser().parse_args(command[1:]).function for command in commands)


@pytest.mark.parametrize("page", publish.PAGES, ids=lambda page: page.name)
def test_result_tables_are_those_of_the_recorded_results(page):
    assert page.read_text() == publish.refreshed(page), "Run `make results`."


def test_the_example_environment_trains(copies):
    Path("line.py").write_text(blocks(ROOT / "docs/environments.md", "python")[0])
    options = {"speed": 0.2, "max_episode_steps": 30}
    assert copies("sac_continuous").tiny_run(env_id="line.py:Line", env_kwargs=options)["status"] == "finished"


@pytest.mark.slow
def test_the_python_example_runs():
    names = {}
    exec(blocks(ROOT / "docs/reference.md", "python")[0], names)
    assert 29_000 < names["result"]["steps"] <= 30_000
