"""What becomes of a task's score when a part of the method is taken out. To record ablations.toml again:

    python -m benchmarks.publish.ablations [SCRIPT ...]
"""

import dataclasses
import json
import math
import statistics
import sys
import tempfile
import tomllib
from functools import partial
from pathlib import Path
from typing import Any

from ..report.tables import figure, markdown_table
from ..run.jobs import read_json
from ..run.launch import launch
from ..run.local import run_locally
from ..scripts import find_script
from ..tasks import HERE, RESULTS, Task, read_tasks

RECORD, SEEDS = RESULTS / "ablations.json", 3


@dataclasses.dataclass(frozen=True)
class Ablation:
    task: Task
    change: str
    flags: str = ""
    edit: list[str] = dataclasses.field(default_factory=list)  # a text of the script, and what replaces it
    seeds: int = SEEDS

    @property
    def name(self) -> str:
        return f"{self.task.name}: {self.change}"

    @property
    def how(self) -> str:
        return ", and ".join(["An edit"] * bool(self.edit) + [f"`{self.flags}`"] * bool(self.flags))

    @property
    def settings(self) -> dict[str, Any]:
        return self.task.settings | {"flags": f"{self.task.flags} {self.flags}".strip(), "edit": self.edit}

    def source(self) -> str:
        text = find_script(self.task.script).read_text(encoding="utf-8")
        if self.edit and self.edit[0] not in text:
            raise ValueError(f"{self.task.script}.py has no `{self.edit[0]}`.")
        return text.replace(self.edit[0], self.edit[1]) if self.edit else text


def read_ablations() -> list[Ablation]:
    tasks = {task.name: task for task in read_tasks()}
    with (HERE / "ablations.toml").open("rb") as file:
        return [Ablation(tasks[name], **entry) for name, entries in tomllib.load(file).items() for entry in entries]


def record(ablation: Ablation) -> None:
    task = dataclasses.replace(ablation.task, flags=ablation.settings["flags"])
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, f"{task.script}.py")).write_text(ablation.source(), encoding="utf-8")
        jobs = [task.job(script, seed, Path(folder)) for seed in range(1, ablation.seeds + 1)]
        if failed := launch(jobs, partial(run_locally, workers=1)):
            sys.exit(failed[0].failure())
        seeds = [{"returns": task.curve(job)[1].round(3).tolist()} for job in jobs]
    entries = read_json(RECORD) | {ablation.name: {"settings": ablation.settings, "seeds": seeds}}
    lines = [f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(entries.items())]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def ablation_table(task_name: str) -> str:
    """Beside the task's own recorded runs."""
    def row(change: str, how: str, seeds: list[dict[str, Any]]) -> dict[str, str]:
        mean = statistics.fmean(x for seed in seeds for x in seed["returns"])  # NaN if an evaluation had no score
        return {"Run": change, "How": how, "Last score": ", ".join(figure(seed["returns"][-1]) for seed in seeds),
                "Mean over training": "-" if math.isnan(mean) else figure(mean)}

    ablations, recorded = [x for x in read_ablations() if x.task.name == task_name], read_json(RECORD)
    return markdown_table([row("As it is", "", ablations[0].task.recorded()["seeds"][:SEEDS]), *(
        row(x.change, x.how, recorded[x.name]["seeds"]) for x in ablations)])


if __name__ == "__main__":
    for chosen in read_ablations():
        if not sys.argv[1:] or {chosen.task.script, chosen.name} & {*sys.argv}:
            record(chosen)
