"""The benchmark tasks of tasks.toml, and their recorded results."""

import importlib.util
import json
import platform
import re
import shlex
import subprocess
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .regress.random_policy import random_score
from .report.runs import Curve, read_scalars
from .run.jobs import Job, read_json
from .scripts import default_flags, load_script

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results"


@dataclass(frozen=True)
class Task:
    name: str
    script: str
    env_id: str  # for a script without --env-id, only the problem's name
    steps: int
    mark: float
    flags: str = ""
    seeds: int = 5
    evaluations: int = 10
    episodes: int = 20
    quick: bool = False
    quick_episodes: int = 0
    own_problem: bool = False
    needs: str = ""
    metric: str = "return"
    expert: str = ""
    novices: str = ""
    beside_random: bool = False
    reaching: list[int] | None = None
    published: str = ""
    source: str = ""

    @property
    def env_flags(self) -> dict[str, str]:
        env_id = str(HERE.parent / self.env_id) if ".py:" in self.env_id else self.env_id
        return {} if self.own_problem else {"env_id": env_id}

    def training_words(self) -> list[str]:
        env_words = ["--env-id", self.env_flags["env_id"]] if self.env_flags else []
        return [*env_words, "--total-timesteps", str(self.steps), *shlex.split(self.flags)]

    def words(self) -> list[str]:
        return [*self.training_words(), "--eval-every", str(self.steps // self.evaluations),
                *(["--eval-episodes", str(self.episodes)] if self.episodes else []), "--device", "cpu"]

    def job(self, script: Path, seed: int, out: Path) -> Job:
        demos = ["--demos", str(self.demos_file(out))] if self.expert else []
        # The same episodes, sooner. A simulator of our own may be dear to open.
        side_by_side = ["--eval-envs", "20"] if plays_one_at_a_time(script) and ".py:" not in self.env_id else []
        words = [*self.words(), *side_by_side, *demos, "--seed", str(seed)]
        return Job(script, words, out.resolve() / self.name / f"seed{seed}")

    def can_run(self) -> bool:
        """`needs` is a module, or a path from the working directory."""
        if not self.needs or "/" in self.needs:
            return Path(self.needs).exists()
        return importlib.util.find_spec(self.needs) is not None

    def demos_file(self, out: Path) -> Path:
        return out.resolve() / (self.novices or self.expert) / "demos.npz"

    def curve(self, job: Job) -> Curve:
        return read_scalars(job.folder)[f"eval/{self.metric}"]

    def meets_mark(self, finals: list[float]) -> bool:
        if self.reaching:
            return self.reaching[0] <= sum(final >= self.mark for final in finals) <= self.reaching[1]
        return not self.mark or bool(np.median(finals) >= self.mark)

    @property
    def settings(self) -> dict[str, Any]:
        return {"env_id": self.env_id, "steps": self.steps, "flags": self.flags, "evaluations": self.evaluations}

    @property
    def file(self) -> Path:
        return RESULTS / f"{self.name}.json"

    def recorded(self) -> dict[str, Any]:
        """Empty unless results were recorded with the task's present settings."""
        content = read_json(self.file)
        return content if content.get("settings") == self.settings else {}

    def recorded_curves(self) -> list[Curve]:
        return [(np.array(seed["steps"]), np.array(seed["returns"])) for seed in self.recorded().get("seeds", [])]

    def recorded_finals(self) -> list[float]:
        return finals_of(self.recorded_curves())

    def recorded_seconds(self) -> float:
        """How long a seed takes to train."""
        return float(np.median([seed["train_seconds"] for seed in self.recorded()["seeds"]]))


@cache
def plays_one_at_a_time(script: Path) -> bool:
    return default_flags(load_script(script)).get("eval_envs") == 1


def finals_of(curves: list[Curve]) -> list[float]:
    return [float(returns[-1]) for _, returns in curves]


def read_tasks() -> list[Task]:
    with (HERE / "tasks.toml").open("rb") as file:
        return [Task(name, **entry) for name, entry in tomllib.load(file).items()]


def commit() -> str:
    try:
        def git(*words: str) -> str:
            return subprocess.run(["git", *words], cwd=HERE.parent, capture_output=True, text=True, check=True).stdout

        return git("rev-parse", "--short=12", "HEAD").strip() + ("+edits" if git("status", "-s", "algos") else "")
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text(encoding="utf-8")) if info.exists() else None
    return f"{model[1] if model else platform.processor()}, {platform.machine()}, {platform.system()}"


def record(task: Task, jobs: list[Job], at_commit: str) -> None:
    """Writes the task's results, one seed to a line."""
    head = {"settings": task.settings, "commit": at_commit, "hardware": hardware(),
            "versions": read_json(jobs[0].folder / "config.json")["versions"]}
    if task.expert:
        head["expert"] = round(float(np.load(task.demos_file(jobs[0].folder.parents[1]))["episode_returns"].mean()), 2)
    if task.beside_random:
        head["random"] = random_score(jobs[0].script, jobs[0].folder, eval_episodes=max(task.episodes, 20),
                                      **task.env_flags)
    seeds = []
    for job in jobs:
        (steps, returns), result = task.curve(job), job.result()
        metrics = {name: np.round(value, 4).tolist() for name, value in result["metrics"].items()}
        seeds.append({"seed": result["seed"], "train_seconds": round(result["train_seconds"], 1),
                      "steps": steps.astype(int).tolist(), "returns": returns.round(3).tolist()}
                     | ({"metrics": metrics} if metrics else {}))
    lines = [f'  "{name}": {json.dumps(value)},\n' for name, value in head.items()]
    body = ",\n".join(f"    {json.dumps(seed)}" for seed in seeds)
    RESULTS.mkdir(exist_ok=True)
    task.file.write_text(f'{{\n{"".join(lines)}  "seeds": [\n{body}\n  ]\n}}\n', encoding="utf-8")
