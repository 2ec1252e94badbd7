"""Regenerates the manual's result tables and plots from the recorded results: python -m benchmarks.publish"""

import re
import statistics
from pathlib import Path

from .jobs import read_json
from .plots import Panel, plot_panels
from .tables import figure, markdown_table
from .tasks import HERE, RESULTS, Task, read_tasks

DOCS = HERE.parent / "docs"


def env_name(task: Task) -> str:
    return task.env_id.rpartition(":")[2]


def score_row(task: Task, sources: list[str]) -> dict[str, object]:
    curves = task.recorded_curves()
    finals = [float(returns[-1]) for _, returns in curves]
    first = statistics.median(min(steps[returns >= task.mark], default=float("inf")) for steps, returns in curves)
    mark = f"{task.mark:g}" + (" by {} to {} seeds".format(*task.reaching) if task.reaching else "")
    return {"Task": f"`{task.name}`", "Environment": env_name(task), "Steps": f"{task.steps:,}",
            "Median": f"**{figure(statistics.median(finals))}**", "Each seed": ", ".join(map(figure, finals)),
            "Mark": mark.replace("by 0 to 0 seeds", "by no seed") + ("" if task.meets_mark(finals) else " (missed)"),
            "First at mark": f"{first / 1000:.0f}k" if first < float("inf") else "-",
            "Published": f"{task.published} ({sources.index(task.source) + 1})" if task.published else "-"}


def provenance(records: list[dict]) -> str:
    machines = {f"{record['hardware']}; " + ", ".join(map(" ".join, record["versions"].items())) for record in records}
    return f"Measured on: {' and '.join(sorted(machines))}."


def scores() -> str:
    tasks = read_tasks()
    sources = list(dict.fromkeys(task.source for task in tasks if task.source))
    notes = "\n".join(f"{number}. {source}." for number, source in enumerate(sources, start=1))
    table = markdown_table([score_row(task, sources) for task in tasks])
    return f"{table}\n\n{notes}\n\n{provenance([task.recorded() for task in tasks])}"


def speeds() -> str:
    record = read_json(RESULTS / "speed.json")
    rows = [{"Script": f"`{name}`", "Environment": row["env_id"], "Settings": row["settings"],
             "PlainRL": f"{row['ours']:,}", "SB3": f"{row['peer']:,}",
             "Turns": len(row["ratios"]), "Ratio (range)": f"**{statistics.median(row['ratios']):.2f}** "
             f"({min(row['ratios']):.2f} to {max(row['ratios']):.2f})"}
            for name, row in record["scripts"].items()]
    return f"{markdown_table(rows)}\n\n{provenance([record])}"


def refreshed(page: Path) -> str:
    """The page, with each block between `<!-- NAME -->` and `<!-- end -->` written anew."""
    blocks = {"scores": scores, "speeds": speeds}
    return re.sub(r"<!-- (\w+) -->.*?(<!-- end -->)",
                  lambda found: f"<!-- {found[1]} -->\n\n{blocks[found[1]]()}\n\n{found[2]}",
                  page.read_text(encoding="utf-8"), flags=re.DOTALL)


def plot_script(script: str, tasks: list[Task]) -> None:
    """One panel for each environment of the script's tasks, with the controls: tasks that are meant to fail there."""
    panels, controls = [], [task for task in tasks if task.reaching and task.reaching[0] == 0]
    own = [task for task in tasks if task.script == script and task not in controls]
    for name in dict.fromkeys(map(env_name, own)):
        shown = [task for task in own + controls if env_name(task) == name]
        published = {f"published: {text}": float(text.split()[0]) for task in shown if (text := task.published)}
        panels.append(Panel(name, "Greedy return", {task.name: task.recorded_curves() for task in shown}, published))
    plot_panels(panels, "Environment steps", DOCS / "images" / f"{script}.png", dpi=110)


def main() -> None:
    tasks, page = read_tasks(), DOCS / "results.md"
    page.write_text(refreshed(page), encoding="utf-8")
    for script in dict.fromkeys(task.script for task in tasks):
        plot_script(script, tasks)


if __name__ == "__main__":
    main()
