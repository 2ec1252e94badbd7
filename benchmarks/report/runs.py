"""Reading run folders: settings, results and logged curves."""

import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from ..errors import HarnessError
from ..run.jobs import COMPLETE, read_json

RECORD_FRAME_BYTES = 16  # a length and two checksums around each event

Curve = tuple[np.ndarray, np.ndarray]


def read_events(file: Path) -> list[Any]:
    """TensorBoard's reader stops without a word at a damaged record, so we count the bytes that it gave."""
    size, records = file.stat().st_size, []
    try:
        for record in RawEventFileLoader(str(file)).Load():
            records.append(record)
    except (MemoryError, OverflowError):  # a damaged length
        pass
    unread = size - sum(len(record) + RECORD_FRAME_BYTES for record in records)
    if unread > 0:
        warnings.warn(f"{file} is damaged or still being written: its last {unread} of {size} bytes are left out.",
                      stacklevel=1)
    return [Event.FromString(record) for record in records]


def read_scalars(folder: Path) -> dict[str, Curve]:
    """Steps and values by tag. What a killed run logged after its last checkpoint gives way to the resumed run."""
    files = [events for file in folder.glob("events.out.tfevents.*") if (events := read_events(file))]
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
    def final_return(self) -> float | None:
        """None until the run is complete."""
        complete = self.result.get("status") in COMPLETE and self.result.get("eval_returns")
        return float(np.mean(self.result["eval_returns"])) if complete else None

    def seconds_at(self, steps: np.ndarray) -> np.ndarray:
        known = {0.0: 0.0}
        if "charts/SPS" in self.scalars:
            known |= {step: step / speed for step, speed in zip(*self.scalars["charts/SPS"], strict=True) if speed}
        if "eval/train_seconds" in self.scalars:
            known |= dict(zip(*self.scalars["eval/train_seconds"], strict=True))
        return np.interp(steps, sorted(known), [known[step] for step in sorted(known)])


def read_run(folder: Path, root: Path) -> SavedRun | None:
    config = read_json(folder / "config.json")
    if not {"script", "seed"} <= set(config):
        warnings.warn(f"{folder / 'config.json'} is damaged or is not a run's: the folder is left out.", stacklevel=1)
        return None
    return SavedRun(folder, root, config, read_json(folder / "result.json"), read_json(folder / "job.json"),
                    read_scalars(folder))


def find_runs(roots: list[Path]) -> list[SavedRun]:
    runs: dict[Path, SavedRun] = {}
    for root in roots:
        if not root.is_dir():
            raise HarnessError(f"{root} is not a folder.")
        found = [run for file in sorted(root.rglob("config.json")) if (run := read_run(file.parent, root))]
        if not found:
            raise HarnessError(f"There is no run in {root}: no folder there has a script's config.json.")
        runs = {run.folder.resolve(): run for run in found} | runs
    return sorted(runs.values(), key=lambda run: run.folder)
