"""Finds a function or a class that a flag names in a user's file."""

import inspect
import runpy
import sys
from pathlib import Path
from typing import Any

from .errors import UsageError, require


def find(flag: str, name: str, rows: dict[str, dict[str, Any]], leading: tuple[str, ...]) -> Any:
    """It must take the `leading` arguments, and then each row's other columns by name."""
    file, _, member = name.rpartition(":")
    require(file.endswith(".py"), f"{flag} {name} is not built in. Name your own as file.py:name.")
    require(Path(file).is_file(), f"There is no file {file} for {flag}.")
    sys.path += {str(Path(file).resolve().parent)} - set(sys.path)  # for its own imports
    found: Any = runpy.run_path(file).get(member)
    require(callable(found), f"{file} has no function {member}, and no such class, for {flag}.")
    signature = inspect.signature(found)
    for place, row in rows.items():
        try:
            signature.bind(*leading, **{key: x for key, x in row.items() if key not in ("prompt", "completion")})
        except TypeError as error:
            raise UsageError(f"{place} does not suit {flag} {name}, called with ({', '.join(leading)}, "
                             f"**other_columns): {error}") from None
    return found
