"""The manual says what the code does."""

import ast
import re
import shlex
from pathlib import Path

import nbclient
import nbformat
import pytest
from kit import ROOT, plainrl, read
from torch.distributed.run import get_args_parser as torchrun_parser

from benchmarks.cli import make_parser
from benchmarks.dev import site
from benchmarks.publish import ablations, publish, symptoms
from benchmarks.report.runs import read_scalars
from benchmarks.scripts import LINE, all_scripts

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def flags_in(text):
    return set(re.findall(r"(?<![\w!-])--[a-z][a-z0-9-]+", text))


@each_page
def test_links_are_alive(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def flags_of(script):
    """From its fields. Its help would not do, as a line of help can name any flag."""
    names = [*script.defaults, *(f"no_{name}" for name, value in script.defaults.items() if isinstance(value, bool))]
    return {"--" + name.replace("_", "-") for name in [*names, "help"]}


def algorithm(script):
    return ast.walk(ast.parse(script.path.read_text().partition(LINE)[0]))


def names_in(script):
    """What the script defines, with the variables and attributes of its algorithm. Prose does not count."""
    return {getattr(node, key, None) for node in algorithm(script) for key in ("id", "name", "attr", "arg")} | {
        *vars(script.module), *script.defaults}


def losses_in(script):
    """The keys of the algorithm's dicts, which is how it names what it logs."""
    keys = [key for node in algorithm(script) for key in getattr(node, "keys", [getattr(node, "slice", None)])]
    return {key.value for key in keys if isinstance(key, ast.Constant)}


def test_every_flag_named_exists(copies):
    commands = "copy run report record check regress compare speed mutate tune export".split()  # noqa: SIM905
    helps = [plainrl(command, "--help").out for command in commands] + [torchrun_parser().format_help()]
    known = flags_in(" ".join(helps)).union(*(flags_of(copies(path.stem)) for path in all_scripts()))
    of_other_tools = {"--logdir", "--no-deps", "--strip-components"}
    assert flags_in(" ".join(page.read_text() for page in PAGES)) - known == of_other_tools


@pytest.mark.usefixtures("undrawn")
def test_a_scripts_page_names_only_what_the_script_has(script):
    text = (ROOT / f"docs/algorithms/{script.name}.md").read_text()
    assert flags_in(text) <= flags_of(script)
    assert set(re.findall(r"`losses/(\w+)`", text)) <= losses_in(script)
    others = set(re.findall(r"`(\w+)`", text)) - names_in(script)
    assert not others or others <= set(script.finished_run()["metrics"])
    tests = "".join((ROOT / file).read_text() for file in re.findall(r"`(tests/\S+\.py)`", text))
    assert set(re.findall(r"catches it is (test_\w+)", text)) <= set(re.findall(r"(?m)^def (\w+)", tests))
    assert f"docs/algorithms/{script.name}.md" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("name", symptoms.FAILURES)
def test_a_full_chapter_quotes_its_script_and_shows_the_recorded_failures(name):
    page, code = ROOT / f"docs/algorithms/{name}.md", site.algorithm(name).split()
    quotations = blocks(page, "python")
    assert len(quotations) >= 3 and all(" ".join(block.split()) in " ".join(code) for block in quotations)
    failures = list(symptoms.FAILURES[name][1:])
    assert list(read(symptoms.RECORD)[name]) == ["", *failures] and all(f"`{x}`" in page.read_text() for x in failures)


def test_every_ablation_applies_to_its_script_and_is_recorded_and_shown():
    recorded = read(ablations.RECORD)
    assert {name: (entry["settings"], len(entry["seeds"])) for name, entry in recorded.items()} == {
        x.name: (x.settings, x.seeds) for x in ablations.read_ablations()}
    for ablation in ablations.read_ablations():
        assert ablation.flags or ablation.source() != (ROOT / f"algos/{ablation.task.script}.py").read_text()
        assert ablation.change in (ROOT / f"docs/algorithms/{ablation.task.script}.md").read_text()


def test_the_readme_quotes_the_script():
    assert blocks(ROOT / "README.md", "python")[0] in site.algorithm("ppo_discrete")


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
    assert names["result"]["steps"] == 14 * 2048  # the whole rollouts in 30,000


SIGNS = re.findall(r"(?m)^\| `(\S+)` \| (above|below) (\S+) \| `(\w+)\.py (.*?)`",
                   (ROOT / "docs/debugging.md").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(("tag", "side", "level", "script", "flags"), SIGNS, indirect=["script"])
def test_a_sign_of_trouble_shows_under_its_command(tag, side, level, script, flags):
    assert script.cli(*flags.split(), "--eval-episodes", 0, "--run-dir", "run").code == 0
    values = read_scalars(Path("run"))[tag][1]
    assert values.max() > float(level) if side == "above" else values.min() < float(level), values


def test_the_reading_order_has_every_script_after_the_one_that_it_builds_on():
    order = site.reading_order()
    assert set(order) == {path.stem for path in all_scripts()}
    for place, (name, before) in enumerate(order.items()):
        introduction = (ROOT / f"docs/algorithms/{name}.md").read_text().partition("```")[0]
        assert {before, *re.findall(r"\]\((\w+)\.md", introduction)} <= {"", *list(order)[:place]}, name


def test_the_foundations_name_functions_that_the_scripts_have():
    text = " ".join(page.read_text() for page in ROOT.glob("docs/foundations/*.md"))
    named = re.findall(r"`(\w+)` in\s+\[?(\w+)\.py", text)
    assert len(named) > 10 and all(re.search(rf"\b{name}\b", site.algorithm(script)) for name, script in named)


def test_the_site_shows_an_equation_with_its_function_and_folds_the_rest():
    page = site.site_page("docs/algorithms/td3.md")
    assert re.search(r"</math></div>\n\n```python\ndef smoothed_action\(", page) and LINE not in page
    assert "    +def smoothed_action(" in page and '??? note "Answer"' in page and "<details>" not in page


@each_page
def test_no_tex_is_left_raw_on_the_site(page):
    built = re.sub(r"(?s)```.*?```|`[^`]*`", "", site.site_page(page.relative_to(ROOT).as_posix()))
    assert not re.findall(r"\\[A-Za-z]{2,}|\$[^$\s][^$\n]*[_^][^$\n]*\$|>[^<>]*\\[^<>]*</m", built)


@pytest.mark.slow
def test_the_notebook_runs():
    for name in ("algos", "requirements-train.txt"):
        Path(name).symlink_to(ROOT / name)
    Path("examples").mkdir()
    notebook = nbclient.execute(nbformat.read(ROOT / "examples/first_agent.ipynb", 4), cwd="examples")
    shown = {kind for cell in notebook.cells for output in cell.get("outputs", []) for kind in output.get("data", {})}
    assert {"image/png", "image/gif"} <= shown
