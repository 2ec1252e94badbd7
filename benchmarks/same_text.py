"""Same name, same text: a definition that scripts share above their lines is the same in all of them.

    python -m benchmarks.same_text                    shows every difference
    python -m benchmarks.same_text SCRIPT NAME...     copies SCRIPT's version of each NAME to the others
"""

import ast
import difflib
import sys
from collections import Counter
from pathlib import Path

from .dev.stamp import LINE
from .errors import HarnessError
from .scripts import all_scripts, find_script

PER_SCRIPT = {"Hyperparameters", "Agent", "train", "learn"}
# The first lessons write these with torch.distributions, and agree among themselves. The others write out the formulas.
FIRST_LESSONS, WITH_DISTRIBUTIONS = {"vpg", "a2c", "a2c_icm"}, {"CategoricalPolicy", "GaussianPolicy"}


def definitions(path: Path) -> dict[str, str]:
    """The text of each function, class and constant above the line."""
    source = path.read_text(encoding="utf-8").partition(LINE)[0]
    lines, found = source.splitlines(keepends=True), {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            name, first = node.name, min(part.lineno for part in [node, *node.decorator_list])
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            name, first = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target), node.lineno
        else:
            continue
        found[name] = "".join(lines[first - 1 : node.end_lineno])
    return found


def shared_definitions(path: Path) -> dict[str, str]:
    return {name: text for name, text in definitions(path).items() if name not in PER_SCRIPT}


def family(script: str, name: str) -> bool:
    return name in WITH_DISTRIBUTIONS and script in FIRST_LESSONS


def differences(paths: list[Path]) -> list[str]:
    """For each version that departs from the commonest one: the diff, and the command that spreads either."""
    texts = {path.stem: shared_definitions(path) for path in paths}
    reports = []
    for name, group in sorted({(name, family(script, name)) for script, found in texts.items() for name in found}):
        versions = {script: found[name] for script, found in texts.items()
                    if name in found and family(script, name) == group}
        common = Counter(versions.values()).most_common(1)[0][0]
        usual = next(script for script, text in versions.items() if text == common)
        for script, text in versions.items():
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
            raise HarnessError(f"{source.name} has no shared definition named {name} above its line. What is below it "
                               "comes from algos/_support/: edit that, and run `make stamp`.")
    changed = []
    for path in paths:
        found = shared_definitions(path)
        text = before = path.read_text(encoding="utf-8")
        for name in set(names) & set(found):
            if family(path.stem, name) == family(source.stem, name):
                text = text.replace("\n" + found[name], "\n" + chosen[name], 1)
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
