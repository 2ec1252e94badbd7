"""Regenerates the manual's result tables and plots from the recorded results: python -m benchmarks.publish"""

import re
import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..mutate.benchmark import RECORD as MUTATION_RECORD
from ..mutate.benchmark import rates_table
from ..peers.compare import RECORD
from ..peers.defaults import defaults_table
from ..peers.language import RECORD as LANGUAGE_RECORD
from ..peers.language import language_table
from ..peers.speed import thread_table, work_table
from ..peers.time_to_solve import time_table, wait_table
from ..report.plots import Panel, plot_panels
from ..report.tables import figure, markdown_table
from ..run.jobs import read_json
from ..scripts import above_the_line, find_script
from ..tasks import HERE, Task, read_tasks
from .ablations import ablation_table
from .comparison_plots import plot_comparison
from .course_figures import plot_course
from .portfolio_plot import plot_final_values
from .symptoms import plot_symptoms

DOCS = HERE.parent / "docs"
PAGES = (DOCS / "results.md", DOCS / "performance.md", DOCS / "defaults.md", DOCS / "harness.md",
         HERE.parent / "README.md", *sorted(DOCS.glob("algorithms/*.md")))
HARDER = ("ppo_discrete-lunarlander", "ppo_continuous-halfcheetah", "ppo_continuous-hopper", "ppo_continuous-walker",
          "ppo_continuous-reacher", "trpo-hopper", "td3-halfcheetah", "sac_continuous-halfcheetah",
          "sac_continuous-walker-wide", "crossq-halfcheetah", "crossq-walker", "flashsac-halfcheetah",
          "flashsac-hopper", "flashsac-walker", "flashsac-ant", "flashsac-humanoid",
          "sac_continuous-halfcheetah-defaults", "sac_continuous-hopper-defaults", "sac_continuous-walker-defaults",
          "sac_continuous-ant-defaults")
OVERVIEW = (("vpg-cartpole", "a2c-defaults", "trpo-cartpole", "ppo_discrete-defaults"),
            ("ddpg-pendulum", "naf-pendulum", "td3-defaults", "sac_continuous-defaults"))
STEP_NAMES = {"bc": "Examples", "actor_critic_multilabel": "Examples", "iql": "Logged steps", "td3_bc": "Logged steps",
              "alphazero": "Moves", "grpo": "Completions", "dpo": "Pairs", "distill": "Completions",
              "grpo_multiturn": "Episodes"}


def env_name(task: Task) -> str:
    return task.env_id.rpartition(":")[2]


def seeds_required(task: Task) -> str:
    if not task.reaching:
        return ""
    fewest, most = task.reaching
    if fewest:
        return " in every seed" if fewest == task.seeds else f" in at least {fewest} seeds"
    return f" in at most {most} of the seeds" if most else " in no seed"


def score_cells(task: Task) -> dict[str, object]:
    finals = task.recorded_finals()
    mark = f"{task.mark:g}{seeds_required(task)}" + ("" if task.meets_mark(finals) else " (missed)")
    taken = int(max(steps[-1] for steps, _ in task.recorded_curves()))  # a run may stop as solved
    return {"Task": f"`{task.name}`", "Steps": f"{task.steps if taken > 0.9 * task.steps else taken:,}",
            "Median": f"**{figure(statistics.median(finals))}**",
            "Each seed": ", ".join(map(figure, finals)), "Mark": mark if task.mark else "-"}


def score_row(task: Task, sources: list[str]) -> dict[str, object]:
    first = statistics.median(min(steps[returns >= task.mark], default=float("inf"))
                              for steps, returns in task.recorded_curves())
    return {"Task": "", "Environment": env_name(task)} | score_cells(task) | {
        "First at mark": f"{first / 1000:.{0 if first >= 2000 else 2}f}k" if task.mark and first < np.inf else "-",
        "Random": figure(random["return"]) if (random := task.recorded().get("random")) else "-",
        "Published": f"{task.published} ({sources.index(task.source) + 1})" if task.published else "-"}


def provenance(records: list[dict]) -> str:
    processors = sorted({record["hardware"] for record in records})
    versions = dict[str, set[str]]()
    for record in records:
        for package, version in record["versions"].items():
            versions.setdefault(package, set()).add(version.split()[0])
    packages = ", ".join(f"{package} {' or '.join(sorted(used))}" for package, used in versions.items())
    return f"Measured on: {'; '.join(processors)}. Versions: {packages}."


def scores(which: str = "") -> str:
    """The harder tasks stand on the page about performance, and all the others on the page of results."""
    tasks = [task for task in read_tasks() if task.metric == "return" and (task.name in HARDER) == (which == "harder")]
    sources = list(dict.fromkeys(task.source for task in tasks if task.source))
    notes = "\n".join(f"{number}. {source}." for number, source in enumerate(sources, start=1))
    table = markdown_table([score_row(task, sources) for task in tasks])
    return f"{table}\n\n{notes}\n\n{provenance([task.recorded() for task in tasks])}"


def flags() -> str:
    """The command for each different script and flags among the harder tasks."""
    tasks = {(task.script, task.flags): task for task in read_tasks() if task.name in HARDER}
    lines = [f"python algos/{task.script}.py {' '.join(task.training_words())}" for task in tasks.values()]
    commands = [" \\\n    ".join(re.findall(r"(\S.{,104})(?: (?=--)|$)", line)) for line in lines]  # break at a flag
    return "\n".join(["```bash", *commands, "```"])


def imitation() -> str:
    rows = []
    for task in (task for task in read_tasks() if task.expert and not task.novices):
        random, expert = task.recorded()["random"]["return"], task.recorded()["expert"]
        score = (statistics.median(task.recorded_finals()) - random) / (expert - random)
        rows.append({"Task": f"`{task.name}`", "Expert": figure(expert), "Score": f"**{score:.2f}**"})
    return markdown_table(rows)


def applied(script: str, *metrics: str) -> str:
    """The tasks of the scripts whose names hold `script`, with the medians of some further metrics."""
    def median(task: Task, name: str) -> str:
        values = np.median([seed["metrics"][name] for seed in task.recorded()["seeds"]], axis=0)
        return ", ".join(map(figure, np.ravel(values)))

    return markdown_table([
        {name: cell for name, cell in score_cells(task).items() if name != "Steps"}
        | {f"`{name}`": median(task, name) for name in metrics} for task in read_tasks() if script in task.script])


def compared(part: str) -> str:
    """The table of one part of the recorded comparison with the peers, or the machine that it ran on."""
    record = read_json(RECORD)
    if part == "machine":
        return provenance([entry for entries in record.values() for entry in entries.values()])
    tables: dict[str, Callable[..., str]] = {"defaults": defaults_table, "time": time_table, "wait": wait_table,
                                             "work": work_table, "threads": thread_table}
    return tables[part](record["time" if part == "wait" else part])


def language() -> str:
    return language_table(read_json(LANGUAGE_RECORD))


def mutation() -> str:
    return rates_table(read_json(MUTATION_RECORD)["mutants"])


def ablations(task: str) -> str:
    return ablation_table(task)


def lengths(script: str) -> str:
    """The lines above the script's line, and the rest."""
    source = find_script(script).read_text(encoding="utf-8")
    above = above_the_line(source).count("\n") + 1
    return f"{above} + {len(source.splitlines()) - above}"


def refreshed(page: Path) -> str:
    """The page, with each block between `<!-- NAME WORD... -->` and `<!-- end -->` written anew, and each length."""
    blocks: dict[str, Callable[..., str]] = {
        x.__name__: x for x in (scores, flags, imitation, applied, compared, language, mutation, ablations)}
    text = re.sub(r"(/(\w+)\.md\) \| )\d+ \+ \d+", lambda found: found[1] + lengths(found[2]),
                  page.read_text(encoding="utf-8"))
    return re.sub(r"(<!-- (\w+) ?([\w -]*?) -->).*?(<!-- end -->)",
                  lambda found: f"{found[1]}\n\n{blocks[found[2]](*found[3].split())}\n\n{found[4]}",
                  text, flags=re.DOTALL)


def plot_script(script: str, tasks: list[Task]) -> None:
    """One panel for each environment of the script's tasks, with the controls: tasks that are meant to fail there."""
    def problem(task: Task) -> str:
        return env_name(task).removeprefix("mpe2.") + ", continuous" * ("continuous_actions" in task.flags)

    panels, own = [], [task for task in tasks if task.script == script]
    controls = [task for task in tasks if task.reaching and task.reaching[0] == 0 and task.metric == "return"
                and (task.script == script or not {task.script, script} & {*STEP_NAMES})]  # or their data differ
    own = [task for task in own if task not in controls]
    for name in dict.fromkeys(map(problem, own)):
        related = [task for task in controls if problem(task) == name]
        related = [task for task in related if task.script == script] or related
        shown = [task for task in own if problem(task) == name] + related
        levels = {f"published: {text}": float(text.split()[0]) for task in shown if (text := task.published)}
        if random := shown[0].recorded().get("random", {}).get(shown[0].metric):
            levels["random actions"] = random
        label = shown[0].metric.replace("return", "Preference accuracy" if script == "dpo" else "Greedy return")
        panels.append(Panel(name, label, {task.name: task.recorded_curves() for task in shown}, levels))
    plot_panels(panels, STEP_NAMES.get(script, "Environment steps"), DOCS / "images" / f"{script}.png", dpi=110)


def plot_overview(tasks: dict[str, Task]) -> None:
    panels = [Panel(tasks[names[0]].env_id, "Greedy return",
                    {tasks[name].script: tasks[name].recorded_curves() for name in names}) for names in OVERVIEW]
    plot_panels(panels, "Environment steps", DOCS / "images" / "overview.png", dpi=110)


def plot_runner(task: Task) -> None:
    panel = Panel("Learning to Run", "Metres", {task.script: task.recorded_curves()}, {})
    plot_panels([panel], "Environment steps", DOCS / "images" / "opensim.png", dpi=110)


def main() -> None:
    tasks = read_tasks()
    for page in PAGES:
        page.write_text(refreshed(page), encoding="utf-8")
    plot_comparison(read_json(RECORD), DOCS / "images")
    plot_course(DOCS / "images")
    plot_symptoms(DOCS / "images")
    plot_overview(by_name := {task.name: task for task in tasks})
    plot_runner(by_name["flashsac-opensim"])
    for script in dict.fromkeys(task.script for task in tasks):
        if script.endswith("_portfolio"):
            plot_final_values([task for task in tasks if task.script == script], DOCS / "images" / f"{script}.png")
        else:
            plot_script(script, tasks)
