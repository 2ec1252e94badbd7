"""Stamps the run support from algos/_support/ into the scripts, below their lines.

    python -m benchmarks.dev.stamp            rewrites every script that is stale
    python -m benchmarks.dev.stamp --check    names them instead, and fails
"""

import ast
import runpy
import subprocess
import symtable
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ..errors import HarnessError
from ..scripts import ALGOS, all_scripts

SUPPORT = ALGOS / "_support"
LINE = f"# {'═' * 33} The algorithm ends here. Run support follows. {'═' * 33}"
ORIGIN = "# Stamped from PlainRL's algos/_support/ by `make stamp`. In a copy it is ordinary code, and yours to edit."
SCRIPT_NOTE = "written into checkpoints, so that a renamed copy still opens them"


@dataclass(frozen=True)
class Piece:
    """A top-level statement, with the comment above it. One that defines nothing has no name."""

    file: Path
    place: int
    name: str
    text: str


def defined_name(node: ast.stmt) -> str:
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
    return getattr(node, "name", "")


def first_line(node: ast.stmt, lines: list[str]) -> int:
    """Counted from 0, with decorators and the comment just above."""
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]) - 1
    while first and lines[first - 1].lstrip().startswith("#"):
        first -= 1
    return first


@cache
def global_names(source: str) -> set[str]:
    """The module-level names that the source reads, in quoted annotations too."""
    def read_in(scope: symtable.SymbolTable) -> Iterator[str]:
        yield from (each.get_name() for each in scope.get_symbols() if each.is_global() and each.is_referenced())
        for child in scope.get_children():
            yield from read_in(child)

    hints = [getattr(node, key, None) for node in ast.walk(ast.parse(source)) for key in ("annotation", "returns")]
    quoted = [hint.value for hint in hints if isinstance(hint, ast.Constant) and isinstance(hint.value, str)]
    return set(read_in(symtable.symtable("\n".join([source, *quoted]), "<script>", "exec")))


class Source:
    """A Python text, taken apart."""

    def __init__(self, file: Path, text: str) -> None:
        tree, lines = ast.parse(text), text.splitlines()
        self.file, self.title = file, (ast.get_docstring(tree) or "").partition("\n")[0]
        self.libraries: dict[str, list[str]] = {}  # the import statements that give a name
        self.chosen: dict[str, str] = {}  # the support file that a name is imported from
        self.aliases: dict[str, tuple[str, str]] = {}  # the support file and the name behind an `import ... as`
        self.pieces: list[Piece] = []
        for node in tree.body[bool(self.title):]:
            if not isinstance(node, ast.Import | ast.ImportFrom):
                statement = "\n".join(lines[first_line(node, lines):node.end_lineno])
                self.pieces.append(Piece(file, node.lineno, defined_name(node), statement))
            elif isinstance(node, ast.ImportFrom) and node.level:
                for alias in node.names if node.module else ():
                    if alias.asname:
                        self.aliases[alias.asname] = str(node.module), alias.name
                    else:
                        self.chosen[alias.name] = str(node.module)
            else:
                origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    name = alias.asname or alias.name.partition(".")[0]
                    self.libraries.setdefault(name, []).append(f"{origin}import {ast.unparse(alias)}")
        self.named = {piece.name: piece for piece in self.pieces if piece.name}


def members(class_text: str) -> dict[str, list[str]]:
    """The lines of each member, with the blank lines before it and a field's help after it. The head is under ""."""
    lines, found, name, start = class_text.splitlines(), dict[str, list[str]](), "", 0
    (node,) = ast.parse(class_text).body
    assert isinstance(node, ast.ClassDef)
    for member in filter(defined_name, node.body):
        end = first_line(member, lines)
        end -= not lines[end - 1]
        found[name], name, start = lines[start:end], defined_name(member), end
    return found | {name: lines[start:]}


def merged(base: str, extension: str) -> str:
    """One class. A member replaces its namesake, and keeps its help if it has none; new flags go first."""
    old, new = members(base), members(extension)
    for name in old.keys() & new.keys() - {""}:
        text = [line for line in new[name] if line]
        new[name] = text + old[name][-1:] if len(text) == 1 and "ClassVar" not in text[0] else new[name]
    flags = {name: lines for name, lines in new.items() if name not in old and lines[-1].endswith('"""')}
    constants = {name: lines for name, lines in new.items() if "ClassVar" in "".join(lines)}
    kept = {name: new.get(name, lines) for name, lines in old.items() if name and name not in constants}
    fields = {name: lines for name, lines in kept.items() if not lines[-1].startswith(" " * 8)}
    added = {name: [""] * bool(lines[0] and lines[-1].startswith(" " * 8)) + lines  # a blank line before a method
             for name, lines in new.items() if name and name not in kept}
    ordered = {"": old[""]} | flags | fields | constants | kept | added
    return "\n".join(line for lines in ordered.values() for line in lines)


class Support:
    def __init__(self, folder: Path = SUPPORT) -> None:
        self.folder, self.order = folder, runpy.run_path(str(folder / "__init__.py"))["ORDER"]
        self.shared = {name: self.read(folder / f"{name}.py") for name in self.order if name != "scripts"}

    def read(self, file: Path) -> Source:
        if not file.is_file():
            raise HarnessError(f"There is no {file}. Start it from the one of the script's nearest neighbour.")
        return Source(file, file.read_text(encoding="utf-8"))

    def find(self, name: str, own: Source) -> Piece | None:
        """The definition that a script gets: its own, the one that it chose, or else the earliest."""
        for source in (own, *self.shared.values()):
            if name in source.aliases:
                file, original = source.aliases[name]
                base = self.shared[file].named[original]
                return replace(base, name=name, text=base.text.replace(f"def {original}(", f"def {name}(", 1))
        usual = next((source.named[name] for source in self.shared.values() if name in source.named), None)
        piece = own.named.get(name) or (self.shared[own.chosen[name]].named[name] if name in own.chosen else usual)
        if piece and usual and any(ast.unparse(base).endswith(f".{name}")
                                   for base in getattr(ast.parse(piece.text).body[0], "bases", ())):
            return Piece(usual.file, usual.place, name, merged(usual.text, piece.text))
        return piece

    def more_flags(self, pieces: list[Piece]) -> list[Piece]:
        """The extensions of `Args` in the shared files that these pieces come from."""
        return [source.named["Args"] for name, source in self.shared.items() if name != "flags"
                and "Args" in source.named and any(piece.file == source.file for piece in pieces)]

    def pieces_for(self, above: str, own: Source) -> list[Piece]:
        found = self.shared["main"].pieces + [piece for piece in own.pieces if not piece.name]
        seen = set(Source(Path(), above).named) | {piece.name for piece in found}
        wanted = global_names(above).union(own.named, own.chosen, *(global_names(piece.text) for piece in found))
        while names := wanted - seen:
            seen |= names
            pieces = [piece for name in names if (piece := self.find(name, own))]
            found += pieces
            wanted = wanted.union(*(global_names(piece.text) for piece in pieces + self.more_flags(found)))
        for extension in self.more_flags(found):
            found = [replace(piece, text=merged(piece.text, extension.text)) if piece.name == "Args" else piece
                     for piece in found]
        return sorted(found, key=lambda piece: (not piece.name, self.rank(piece), piece.place))

    def rank(self, piece: Piece) -> int:
        return self.order.index(piece.file.stem if piece.file.parent == self.folder else "scripts")

    def stamped(self, script: Path) -> str:
        """The script's text, with the present support below its line."""
        above = script.read_text(encoding="utf-8").partition(LINE)[0].rstrip()
        own = self.read(self.folder / "scripts" / script.name)
        pieces = self.pieces_for(above, own)
        sources = {source.file: source for source in (*self.shared.values(), own)}
        used = set().union(*(global_names(piece.text) for piece in pieces))
        contributors = [sources[file] for file in {piece.file for piece in pieces} | {own.file}]
        present = {line for lines in Source(script, above).libraries.values() for line in lines}
        imports = {line for source in contributors for name in used for line in source.libraries.get(name, ())}
        text = f"{above}\n\n\n{LINE}\n{ORIGIN}\n\n{sorted_imports(frozenset(imports - present))}\n"
        text += f'SCRIPT = "{script.stem}"  # {SCRIPT_NOTE}'
        previous = Piece(script, 0, "SCRIPT", "")
        for piece in pieces:
            both_constants = previous.name.isupper() and piece.name.isupper()
            if piece.name and piece.file != previous.file:
                text += f"\n\n\n# ── {sources[piece.file].title}\n"
            else:
                text += "\n" if both_constants else "\n\n\n"
            text, previous = text + piece.text, piece
        return text + "\n"


@cache
def sorted_imports(statements: frozenset[str]) -> str:
    command = [sys.executable, "-m", "ruff", "check", "--select", "I", "--fix", "--quiet", "-"]
    return subprocess.run(command, input="\n".join(statements) + "\n", cwd=ALGOS.parent, capture_output=True,
                          text=True, check=True).stdout


def stale_scripts(scripts: list[Path], support: Support) -> dict[Path, str]:
    """Each with the text that it should have."""
    texts = {script: support.stamped(script) for script in scripts}
    return {script: text for script, text in texts.items() if text != script.read_text(encoding="utf-8")}


def main(words: list[str]) -> str | None:
    if words not in ([], ["--check"]):
        return __doc__
    try:
        stale = stale_scripts(all_scripts(), Support())
    except HarnessError as error:
        return str(error)
    names = " ".join(script.name for script in stale)
    if words:
        return f"Stale: {names}. Edit algos/_support/, not below a line, and run `make stamp`." if stale else None
    for script, text in stale.items():
        script.write_text(text, encoding="utf-8")
    print(f"Stamped: {names or 'none'}")
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
