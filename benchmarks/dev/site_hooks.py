"""MkDocs hooks, which make a site of pages that are written for GitHub."""

import posixpath
import re
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]
OUTSIDE_DOCS = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md"}
LINK = re.compile(r"(?<=\]\()(?!http|#)[^)#\s]+")


def target(link: str, page: str) -> str:
    """Where a page's link leads. Both are paths from the project's root."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(page), link))


def place_in_site(path: str) -> str:
    return path.removeprefix("docs/") if path.startswith("docs/") else OUTSIDE_DOCS.get(path, f"source/{path}.md")


def on_files(files: Any, config: Any) -> Any:
    """Adds the pages from the project's root, and a page for each source file that a page links to."""
    pages = [*OUTSIDE_DOCS, *(f"docs/{file.src_uri}" for file in files.documentation_pages())]
    linked = {target(link, page) for page in pages for link in LINK.findall((ROOT / page).read_text(encoding="utf-8"))}
    for path in sorted(path for path in linked | set(OUTSIDE_DOCS) if not path.startswith("docs/")):
        text = (ROOT / path).read_text(encoding="utf-8")
        if path not in OUTSIDE_DOCS:
            text = f"---\nsearch:\n  exclude: true\n---\n# {path}\n\n````{Path(path).suffix[1:]}\n{text}````\n"
        files.append(File.generated(config, place_in_site(path), content=text, inclusion=InclusionLevel.NOT_IN_NAV))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Points links at the site's pages, and turns mathematics into MathML, which needs no script."""
    here = page.file.src_uri
    if here.startswith("source/"):
        return markdown
    origin = {place: path for path, place in OUTSIDE_DOCS.items()}.get(here, f"docs/{here}")
    folder = posixpath.dirname(here) or "."
    markdown = LINK.sub(lambda link: posixpath.relpath(place_in_site(target(link[0], origin)), folder), markdown)
    return re.sub(r"(?s)```math\n(.*?)\n```", lambda block: convert(block[1], display="block"), markdown)
