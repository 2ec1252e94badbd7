"""Writing inside a run folder. It may be someone else's, so a link there is never written through."""

from pathlib import Path

from ..errors import HarnessError


def cleared(path: Path) -> Path:
    """The path, with no file or link at it."""
    path.unlink(missing_ok=True)
    return path


def unlinked(path: Path) -> Path:
    """The path of a file to append to, cleared if it is a symbolic or a hard link."""
    return cleared(path) if path.is_symlink() or (path.exists() and path.stat().st_nlink > 1) else path


def unlinked_folder(path: Path) -> Path:
    if path.is_symlink():
        raise HarnessError(f"{path} is a link. Remove it, or name a folder with --out.")
    return path
