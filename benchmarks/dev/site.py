"""Writes build/manual/, the site's pages, from pages that are written for GitHub: python -m benchmarks.dev.site"""

import ast
import difflib
import posixpath
import re
import shutil
import textwrap
from pathlib import Path

from latex2mathml.converter import convert

from ..scripts import ALGOS, above_the_line

ROOT = ALGOS.parent
OUTSIDE_DOCS = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md", "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()(?!http|#)[^)#\s]+")
EQUATION = re.compile(r"(?s)```math\n(.*?)\n```")


def read(path: str) -> str:
    return (ROOT / path).read_text(encoding="utf-8")


def target(link: str, page: str) -> str:
    """Where a page's link leads. Both are paths from the project's root."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(page), link))


def place_in_site(path: str) -> str:
    return path.removeprefix("docs/") if path.startswith("docs/") else OUTSIDE_DOCS.get(path, f"source/{path}.md")


def algorithm(script: str) -> str:
    """From its docstring to the line."""
    above = above_the_line(read(f"algos/{script}.py"))
    return above[above.index('"""'):].rstrip() + "\n"


def reading_order() -> dict[str, str]:
    """Each script, and the one that it is read after, if any."""
    return dict(re.findall(r"(?m)^\| \[(\w+)\]\(.*?\) \| (\w*) ?\|", read("docs/algorithms/README.md")))


def folded(title: str, body: str, indent: str = "") -> str:
    return textwrap.indent(f'??? note "{title}"\n\n{textwrap.indent(body, "    ")}\n', indent)


def with_code(page: str, script: str) -> str:
    """Puts under each equation the function that the paragraph before it names first, and adds the code and diff."""
    def beside(found: re.Match) -> str:
        shown = [functions[name] for name in re.findall(r"`(\w+)`", found[1]) if name in functions][:1]
        return found[0] + "".join(f"\n\n```python\n{textwrap.dedent(text)}\n```" for text in shown)

    code = algorithm(script)
    lines = code.split("\n")
    functions = {node.name: "\n".join(lines[node.lineno - 1:node.end_lineno])
                 for node in ast.walk(ast.parse(code)) if isinstance(node, ast.FunctionDef)}
    section = "## The code\n\n" + folded(f"{script}.py, down to its line", f"```python\n{code}```")
    if before := reading_order()[script]:
        diff = difflib.unified_diff(algorithm(before).splitlines(True), code.splitlines(True), before, script)
        section += "\n" + folded(f"What changes from {before}.py", f"```diff\n{''.join(diff)}```")
    page = re.sub(r"(?m)^(.+)\n\n```math\n(?s:.*?)\n```", beside, page)
    return page.replace("## Choices", f"{section}\n## Choices", 1)


def equation(tex: str) -> str:
    """Formulas that stand side by side are set apart, so that a narrow screen can put one under the other."""
    formulas = "".join(convert(part, display="block") for part in tex.split(r"\qquad"))
    spaced = re.sub(r"<mi>(log|tanh|exp)</mi>", r'<mi class="function">\1</mi>', formulas)
    return f'<div class="equation">{spaced}</div>'


def site_page(path: str) -> str:
    """Links lead to the site's pages, and mathematics becomes MathML, which needs no script."""
    folder = posixpath.dirname(place_in_site(path)) or "."
    page = LINK.sub(lambda link: posixpath.relpath(place_in_site(target(link[0], path)), folder), read(path))
    if path.startswith("docs/algorithms/") and Path(path).stem in reading_order():
        page = with_code(page, Path(path).stem)
    page = re.sub(r"(?m)^( *)<details><summary>(.*?)</summary>(.*)</details>\n",
                  lambda found: folded(found[2], found[3], found[1]), page)
    return EQUATION.sub(lambda block: equation(block[1]), page)


def write_site(folder: Path) -> None:
    """With a page for each source file that a page links to."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "docs", folder)
    pages = [*OUTSIDE_DOCS, *(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))]
    linked = {target(link, page) for page in pages for link in LINK.findall(read(page))}
    texts = {path: f"---\nsearch:\n  exclude: true\n---\n# {path}\n\n````{Path(path).suffix[1:]}\n{read(path)}````\n"
             for path in linked if not path.startswith("docs/")}
    for path, text in (texts | {page: site_page(page) for page in pages}).items():
        file = folder / place_in_site(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_site(ROOT / "build/manual")
