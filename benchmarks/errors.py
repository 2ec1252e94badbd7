"""The one error that the harness shows without a traceback."""

import importlib.util


class HarnessError(ValueError):
    """A mistake that the user can mend."""


def require_extra(extra: str, *modules: str) -> None:
    missing = [module for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        names = " ".join(module.replace("_", "-") for module in missing)
        raise HarnessError(f"This command needs the `{extra}` extra: pip install {names}")
