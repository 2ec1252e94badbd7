"""Finding, loading and copying scripts."""

import ast
import importlib.util
import sys
import uuid
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import HarnessError

ALGOS = Path(__file__).resolve().parent.parent / "algos"
LINE = "The algorithm ends here"  # in a comment, once in each script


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


def expose_extras() -> None:
    """Lets a script anywhere import plainrl_extras, which in a checkout lies beside the built-in scripts.

    It goes last on the path, which multiprocessing hands on to child processes.
    """
    if str(ALGOS) not in sys.path and importlib.util.find_spec("plainrl_extras") is None:
        sys.path.append(str(ALGOS))


def above_the_line(source: str) -> str:
    """The text before the comment that holds LINE, or all of it if a copy has none."""
    above, found, _ = source.partition(LINE)
    return above[:above.rfind("\n") + 1] if found else source


def load_script(path: Path) -> ModuleType:
    """Runs the file as it is now. Importing could use stale bytecode after a quick edit."""
    module = ModuleType(f"{path.stem}_{uuid.uuid4().hex[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # pydantic and pickle look a class's module up there
    expose_extras()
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
        return module.Args().model_dump()
    except (AttributeError, TypeError, ValueError) as error:
        raise HarnessError(f"Args in {module.__file__} must be a pydantic model with defaults: {error}") from error


def algorithm_of(path: Path) -> str:
    """The script that a file is, or is a copy of."""
    return path.stem if path.parent == ALGOS else getattr(load_script(path), "SCRIPT", path.stem)


def summary(path: Path) -> str:
    """The first line of the flags' docstring, which says what the script suits."""
    classes = {node.name: node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ClassDef)}
    return (ast.get_docstring(classes["Hyperparameters"]) or "").partition("\n")[0]


def copy_script(path: Path, folder: Path, text: str | None = None) -> Path:
    """With `text`, the copy holds that instead."""
    copy = folder / path.name
    if copy.exists():
        raise HarnessError(f"{copy} exists already. Move it, or name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with copy.open("xb") as file:
        file.write(path.read_bytes() if text is None else text.encode())
    return copy
