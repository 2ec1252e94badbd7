"""Reading run folders: settings, results and logged curves."""

import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from ..errors import HarnessError
from ..run.jobs import COMPLETE
from .fields import DamagedRun, read_fields

RECORD_FRAME_BYTES = 16  # a length and two checksums around each event

Curve = tuple[np.ndarray, np.ndarray]


def read_events(file: Path) -> list[Any]:
    """TensorBoard's reader stops without a word at a damaged record, so we count the bytes that it gave."""
    unread = size = file.stat().st_size
    events = []
    try:
        for record in RawEventFileLoader(str(file)).Load():
            events.append(Event.FromString(record))
            unread -= len(record) + RECORD_FRAME_BYTES
    except (MemoryError, OverflowError, DecodeError):  # a damaged length, or a record that is no event
        pass
    if unread > 0:
        warnings.warn(f"{file} is damaged or still being written: its last {unread} of {size} bytes are left out.",
                      stacklevel=1)
    return events


def read_scalars(folder: Path) -> dict[str, Curve]:
    """Steps and values by tag. What a killed run logged after its last checkpoint gives way to the resumed run."""
    files = filter(None, (read_events(file) for file in folder.glob("events.out.tfevents.*") if file.is_file()))
    points: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for events in sorted(files, key=lambda events: events[0].wall_time):
        for event in events:
            if event.HasField("session_log") and event.session_log.status == SessionLog.START:
                for series in points.values():
                    series[:] = [point for point in series if point[0] < event.step]
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    points[value.tag].append((event.step, value.simple_value))
    return {tag: (np.array(series)[:, 0], np.array(series)[:, 1]) for tag, series in points.items() if series}


@dataclass
class SavedRun:
    folder: Path
    root: Path  # the folder that the user named
    config: dict[str, Any]
    result: dict[str, Any]
    job: dict[str, Any]
    scalars: dict[str, Curve]

    @property
    def name(self) -> str:
        return self.job.get("label") or Path(self.config.get("file") or self.config["script"]).stem

    @property
    def complete(self) -> bool:
        return self.result.get("status") in COMPLETE

    @property
    def final_return(self) -> float | None:
        """The last evaluation's mean or, if there was none, the training return over the last tenth of the steps."""
        if self.complete and self.result["eval_returns"]:
            return float(np.mean(self.result["eval_returns"]))
        if self.complete and "charts/episodic_return" in self.scalars:
            steps, returns = self.scalars["charts/episodic_return"]  # a point may stand for many episodes
            return float(returns[steps >= 0.9 * steps.max()].mean())
        return None

    def seconds_at(self, steps: np.ndarray) -> np.ndarray:
        known = {0.0: 0.0}
        if "charts/SPS" in self.scalars:
            known |= {step: step / speed for step, speed in zip(*self.scalars["charts/SPS"], strict=True) if speed}
        if "eval/train_seconds" in self.scalars:
            known |= dict(zip(*self.scalars["eval/train_seconds"], strict=True))
        return np.interp(steps, sorted(known), [known[step] for step in sorted(known)])


def read_run(folder: Path, root: Path) -> SavedRun | None:
    try:
        config, result, job = (read_fields(folder / name) for name in ("config.json", "result.json", "job.json"))
        return SavedRun(folder, root, config, result, job, read_scalars(folder))
    except (DamagedRun, OSError) as error:
        warnings.warn(f"{error}: the folder is left out.", stacklevel=1)
        return None


def find_runs(roots: list[Path]) -> list[SavedRun]:
    places: dict[Path, tuple[Path, Path]] = {}
    for root in roots:
        if not root.is_dir():
            raise HarnessError(f"{root} is not a folder.")
        files = sorted(root.rglob("config.json"))
        if not files:
            raise HarnessError(f"There is no run in {root}: no folder there has a script's config.json.")
        for file in files:
            places.setdefault(file.parent.resolve(), (file.parent, root))
    runs = [run for folder, root in sorted(places.values()) if (run := read_run(folder, root))]
    if not runs:
        raise HarnessError(f"There is no run in {', '.join(map(str, roots))} that can be read.")
    return runs
