"""How much memory this process may take."""

import os
from pathlib import Path

import numpy as np

from .errors import UsageError, require


def group_limits(root: Path = Path("/")) -> list[int]:
    """The limits of the Linux control groups that hold the process, which is how containers and Slurm set theirs."""
    groups, limits = root / "proc/self/cgroup", []
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controllers, place = line.split(":", 2)
        if controllers == "" or "memory" in controllers.split(","):  # version 2, or version 1
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(place.lstrip("/"))
            files = [root / "sys/fs/cgroup" / controllers / folder / name for folder in (own, *own.parents)]
            limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]
    return limits


def require_memory(size: int, flags: str) -> None:
    complaint = f"This run needs at least {size / 1e9:,.1f} GB of memory, which it cannot have. Lower {flags}."
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 2**62
    require(size < min([machine, *group_limits()]), complaint)
    try:
        np.empty(size, np.uint8)  # touches no page, but meets a limit such as `ulimit -v`
    except MemoryError:
        raise UsageError(complaint) from None
