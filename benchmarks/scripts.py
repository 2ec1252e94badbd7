"""Finding, loading and copying scripts."""

import ast
import dataclasses
import sys
import uuid
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import HarnessError

ALGOS = Path(__file__).resolve().parent.parent / "algos"


def all_scripts() -> list[Path]:
    return sorted(ALGOS.glob("[!_]*.py"))


def find_script(name: str) -> Path:
    """A built-in script's name, or the path of a .py file. A missing file never stands for the built-in one."""
    ours = {path.stem: path for path in all_scripts()}
    if name in ours:
        return ours[name]
    if name.endswith(".py") and Path(name).is_file():
        return Path(name).resolve()
    raise HarnessError(f"There is no {'file' if name.endswith('.py') else 'script'} {name}. "
                       f"Give the path of a .py file, or one of: {', '.join(ours)}.")


def load_script(path: Path) -> ModuleType:
    """Runs the file as it is now. Importing could use stale bytecode after a quick edit."""
    module = ModuleType(f"{path.stem}_{uuid.uuid4().hex[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    if path.parent != ALGOS and str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # a copy may import its neighbours
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise HarnessError(f"{path} does not import: {type(error).__name__}: {error}") from error
    missing = [name for name in ("Args", "train", "load_agent") if not hasattr(module, name)]
    if missing:
        raise HarnessError(f"{path} is not a PlainRL script: it defines no {', '.join(missing)}.")
    return module


def default_flags(module: ModuleType) -> dict[str, Any]:
    try:
        return dataclasses.asdict(module.Args())
    except TypeError as error:
        raise HarnessError(f"Args in {module.__file__} must be a dataclass with defaults: {error}") from error


def algorithm_of(path: Path) -> str:
    """The script that a file is, or is a copy of."""
    return path.stem if path.parent == ALGOS else getattr(load_script(path), "SCRIPT", path.stem)


def summary(path: Path) -> str:
    """The first line of the flags' docstring, which says what the script suits. An older script has only Args."""
    classes = {node.name: node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ClassDef)}
    return (ast.get_docstring(classes.get("Hyperparameters") or classes["Args"]) or "").partition("\n")[0]


def copy_script(path: Path, folder: Path, text: str | None = None) -> Path:
    """With `text`, the copy holds that instead."""
    copy = folder / path.name
    if copy.exists():
        raise HarnessError(f"{copy} exists already. Move it, or name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with copy.open("xb") as file:
        file.write(path.read_bytes() if text is None else text.encode())
    return copy
