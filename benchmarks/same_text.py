"""Same name, same text: a definition that scripts share is the same in all of them, above the line and below it.

    python -m benchmarks.same_text                    shows every difference
    python -m benchmarks.same_text SCRIPT NAME...     copies SCRIPT's version of each NAME to its siblings

A NAME is a function, a class or a constant, or a member of Run or Args, such as Run.save or Args.seed.
"""

import ast
import difflib
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from .errors import HarnessError
from .scripts import all_scripts, find_script
from .variants import PER_SCRIPT, variant_of

BY_MEMBER = ("Run", "Args")
DEFAULT = re.compile(r"(?<= = )(?:(?! = ).)*?(?=  # )")  # of a flag, between its type and its help


def statements(body: list[ast.stmt], prefix: str = "") -> Iterator[tuple[str, slice]]:
    """The name and the lines of each function, class and constant."""
    for node in body:
        if isinstance(node, ast.ClassDef) and node.name in BY_MEMBER:
            yield from statements(node.body, f"{node.name}.")
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            first = min(part.lineno for part in [node, *node.decorator_list])
            yield prefix + node.name, slice(first - 1, node.end_lineno)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            yield prefix + ast.unparse(target), slice(node.lineno - 1, node.end_lineno)


def definitions(path: Path) -> dict[str, str]:
    lines = (source := path.read_text(encoding="utf-8")).splitlines(keepends=True)
    return {name: "".join(lines[span]) for name, span in statements(ast.parse(source).body)}


def shared_definitions(path: Path) -> dict[str, str]:
    return {name: text for name, text in definitions(path).items() if name not in PER_SCRIPT}


def with_default_of(own: str, name: str, text: str) -> str:
    """A run flag's default is each script's own."""
    default = name.startswith("Args.") and DEFAULT.search(own)
    return DEFAULT.sub(lambda _: default[0], text, count=1) if default else text


def differences(paths: list[Path]) -> list[str]:
    """For each version that departs from the commonest one: the diff, and the command that spreads either."""
    versions = defaultdict[tuple[str, str], dict[str, str]](dict)
    for path in paths:
        for name, text in shared_definitions(path).items():
            versions[name, variant_of(path.stem, name)][path.stem] = with_default_of(" = ...  # ", name, text)
    reports = []
    for (name, _), texts in sorted(versions.items()):
        common = Counter(texts.values()).most_common(1)[0][0]
        usual = next(script for script, text in texts.items() if text == common)
        for script, text in texts.items():
            if text != common:
                diff = difflib.unified_diff(common.splitlines(True), text.splitlines(True), usual, script)
                reports.append(f"{''.join(diff)}Copy this version of {name} to the other scripts with:\n"
                               f"    python -m benchmarks.same_text {script} {name}\n"
                               f"or name {usual} there to undo the change.")
    return reports


def spread(source: Path, names: list[str], paths: list[Path]) -> list[Path]:
    """Returns the files that changed."""
    chosen = shared_definitions(source)
    for name in names:
        if name not in chosen:
            raise HarnessError(f"{source.name} has no shared definition named {name}.")
    changed = []
    for path in paths:
        found = shared_definitions(path)
        text = before = path.read_text(encoding="utf-8")
        for name in set(names) & set(found):
            if variant_of(path.stem, name) == variant_of(source.stem, name):
                text = text.replace("\n" + found[name], "\n" + with_default_of(found[name], name, chosen[name]), 1)
        if text != before:
            path.write_text(text, encoding="utf-8")
            changed.append(path)
    return changed


def main(words: list[str]) -> str | None:
    if not words:
        return "\n\n".join(differences(all_scripts())) or None
    if len(words) == 1:
        return __doc__
    try:
        print("Changed:", *[path.name for path in spread(find_script(words[0]), words[1:], all_scripts())] or ["none"])
    except HarnessError as error:
        return str(error)
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
