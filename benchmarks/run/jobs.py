"""One run of one script as a job that can be started, skipped or resumed, and the jobs of a sweep."""

import hashlib
import itertools
import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import HarnessError
from .files import cleared, unlinked

COMPLETE = ("finished", "solved", "stopped")  # a callback stops a run on purpose


def read_json(path: Path) -> dict[str, Any]:
    """The file's object, or an empty one if the file is missing or damaged."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def flag_names(words: list[str]) -> set[str]:
    return {word[2:].partition("=")[0].replace("_", "-") for word in words if word.startswith("--")}


@dataclass(frozen=True)
class Job:
    script: Path
    flags: list[str]
    folder: Path
    label: str = ""  # the script's name in reports
    varied: tuple[str, ...] = ()  # the flags of the grid

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    def add_to_log(self, line: str) -> None:
        with unlinked(self.log).open("a", encoding="utf-8") as log:
            print(line, file=log)

    def result(self) -> dict[str, Any]:
        return read_json(self.folder / "result.json")

    def saved_flags(self) -> list[str]:
        flags = read_json(self.folder / "job.json").get("flags")
        return [str(word) for word in flags] if isinstance(flags, list) else []

    def script_digest(self) -> str:
        return hashlib.sha256(self.script.read_bytes()).hexdigest()

    def is_done(self) -> bool:
        return self.result().get("status") in COMPLETE and self.saved_flags() == self.flags

    def remember_flags(self) -> None:
        content = {"label": self.label or self.script.stem, "varied": self.varied, "flags": self.flags,
                   "script_sha256": self.script_digest()}
        cleared(self.folder / "job.json").write_text(json.dumps(content, indent=2), encoding="utf-8")

    def prepare(self) -> list[str]:
        """The script's arguments. A resume gets them all again.

        The script then refuses a changed hyperparameter, and may call a function that --env-id names.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        if (self.folder / "checkpoint.pt").exists():
            return [*self.flags, "--resume", str(self.folder)]
        if not any(self.folder.glob("*.pt")) and not self.result().get("steps"):
            for name in ("config.json", "result.json"):  # it ended before its first checkpoint
                (self.folder / name).unlink(missing_ok=True)
        elif self.result():  # which a new run would not replace
            return [*self.flags, "--resume", str(self.folder)]
        self.remember_flags()
        return [*self.flags, "--run-dir", str(self.folder)]

    def refuse_dropped_flags(self) -> None:
        """A resume would keep a flag that the command no longer has, and the script could not tell."""
        dropped = flag_names(self.saved_flags()) - flag_names(self.flags)
        if dropped and (self.folder / "checkpoint.pt").exists():
            raise HarnessError(f"{self.folder} was started with --{', --'.join(sorted(dropped))}. "
                               "Give the same flags again, or choose another --out.")

    def refuse_edited_script(self) -> None:
        digest = read_json(self.folder / "job.json").get("script_sha256")
        if digest and digest != self.script_digest() and (self.folder / "checkpoint.pt").exists():
            raise HarnessError(f"{self.folder} was made by another version of {self.script.name}. Choose another "
                               "--out, or add --accept-edits to keep those runs and go on with this version.")

    def failure(self) -> str:
        """The end of the log, without the frame that tyro draws around its errors."""
        text = self.log.read_text(encoding="utf-8", errors="replace") if self.log.exists() else ""
        lines = [line.strip("│╭╮╰╯─ ") for line in text.rpartition("╭")[2].splitlines()]
        lines = [line for line in lines if line]
        return " ".join(lines[:3] if "╭" in text and text.rstrip().endswith("╯") else lines[-1:]) or "no output"


def parse_grid(entries: list[str], option: str = "--grid") -> dict[str, list[str]]:
    """`gamma=0.9,0.99` to {"gamma": ["0.9", "0.99"]}. Commas inside a JSON object do not divide values."""
    grid: dict[str, list[str]] = {}
    for entry in entries:
        name, _, text = entry.partition("=")
        values = [""]
        for piece in text.split(","):
            inside = values[-1].count("{") > values[-1].count("}")
            values[-1:] = [f"{values[-1]},{piece}"] if inside else [values[-1], piece]
        values = [value.strip() for value in values[1:]]
        if not name or not all(values):
            raise HarnessError(f"{option} takes FLAG=VALUE,VALUE,... such as gamma=0.9,0.99, not {entry}.")
        grid.setdefault(name.lstrip("-").replace("_", "-"), []).extend(values)
    return grid


def flag_words(name: str, value: str) -> list[str]:
    if value.lower() in ("true", "false"):
        return [f"--{name}" if value.lower() == "true" else f"--no-{name}"]
    return [f"--{name}", *(value.split() if re.fullmatch(r"[\d ]+", value) else [value])]


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", text).strip("._")


def sweep(scripts: list[Path], env_ids: list[str], seeds: range, grid: dict[str, list[str]], flags: list[str],
          out: Path) -> list[Job]:
    """Scripts × environments × grid × seeds, in OUT/ENVIRONMENT/SCRIPT[_FLAG=VALUE...]/seedN."""
    taken = (flag_names(flags) | set(grid)) & {"seed", "run-dir", "resume", "play", *(["env-id"] if env_ids else [])}
    if taken:
        raise HarnessError(f"`run` sets --{min(taken)}. Use --seeds, --first-seed, --env-id and --out before --.")
    if twice := flag_names(flags) & set(grid):
        raise HarnessError(f"--{min(twice)} is both in --grid and after --. Give it once.")
    stems, jobs = Counter(script.stem for script in scripts), []
    for seed, env_id, script, values in itertools.product(seeds, env_ids or [""], scripts,
                                                          itertools.product(*grid.values())):
        label = script.stem if stems[script.stem] == 1 else f"{script.parent.name}/{script.stem}"
        point = list(zip(grid, values, strict=True))
        words = [*flags, *(word for name, value in point for word in flag_words(name, value)),
                 *(["--env-id", env_id] if env_id else []), "--seed", str(seed)]
        variant = folder_name("_".join([label, *(f"{name}={value}" for name, value in point)]))
        jobs.append(Job(script, words, out.resolve() / folder_name(env_id) / variant / f"seed{seed}", label, (*grid,)))
    folder, count = Counter(job.folder for job in jobs).most_common(1)[0]
    if count > 1:
        raise HarnessError(f"Two runs would share {folder}. Name each script, environment and value once.")
    return jobs
