"""The `plainrl` command. Each subcommand imports what it needs, so that `list` is quick and extras stay optional."""

import argparse
import contextlib
import io
import json
import math
import shutil
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from .errors import HarnessError, require_extra
from .exercise import as_exercise
from .run.files import unlinked_folder
from .run.jobs import parse_grid, sweep
from .run.launch import Runner, launch
from .run.local import core_count, run_locally
from .run.slurm_options import parse_options
from .scripts import all_scripts, copy_script, find_script, summary

SCRIPT_HELP = "a script's name, or the path of your copy"
COMPARISON_PARTS = ["defaults", "time", "wait", "work", "threads"]


def chosen_scripts(args: argparse.Namespace) -> list[Path]:
    return [find_script(name) for name in args.scripts] or all_scripts()


def chosen_runner(args: argparse.Namespace, out: Path) -> Runner:
    if getattr(args, "slurm", None) is None:
        return partial(run_locally, workers=args.workers)
    require_extra("slurm", "submitit")
    from .run.slurm import run_on_slurm
    return partial(run_on_slurm, folder=out.resolve() / ".slurm", options=parse_options(args.slurm))


def list_command(args: argparse.Namespace) -> bool:
    """Show the scripts, and what each suits."""
    for script in all_scripts():
        print(f"{script.stem:<25}{summary(script)}")
    return True


def copy_command(args: argparse.Namespace) -> bool:
    """Copy a script out to edit it. Overwrites nothing."""
    script = find_script(args.script)
    if args.exercise:
        text, names = as_exercise(script.read_text(encoding="utf-8-sig"))
        copy = copy_script(script, args.folder, text)
        print(f"Wrote {copy}. Write {', '.join(names)}, and see which are right with: plainrl check {copy}")
    else:
        print(f"Wrote {copy_script(script, args.folder)}")
    return True


def run_command(args: argparse.Namespace) -> bool:
    """Run scripts × environments × seeds × a grid. Flags after -- go to the scripts. Run it again to resume."""
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    jobs = sweep(chosen_scripts(args), args.env_id, seeds, parse_grid(args.grid), args.flags, args.out)
    for job in [] if args.accept_edits else jobs:
        job.refuse_edited_script()
    failed = launch(jobs, chosen_runner(args, args.out))
    print(f"{len(failed)} of {len(jobs)} runs failed." if failed else f"All done. Next: plainrl report {args.out}")
    return not failed


def report_command(args: argparse.Namespace) -> bool:
    """Draw learning curves and tabulate final returns, over seeds."""
    require_extra("bench", "matplotlib", "scipy")
    from .report.report import report
    report(args.folders, args.out or unlinked_folder(args.folders[0] / "report"), args.curve, dict(args.score_range))
    return True


def tune_command(args: argparse.Namespace) -> bool:
    """Search for hyperparameters, and confirm the best on fresh seeds. Flags after -- go to the script."""
    require_extra("tune", "optuna", "matplotlib")
    from .tune.tune import tune
    return tune(find_script(args.script), args.search, args.flags, args.out.resolve(), args.trials, args.finalists,
                args.seeds, args.workers, args.accept_edits)


def export_command(args: argparse.Namespace) -> bool:
    """Write a trained agent's greedy policy as an ONNX file, and check it against the agent."""
    require_extra("export", "onnx", "onnxscript", "onnxruntime")
    from .export.export import export
    export(args.run, args.out, args.script and find_script(args.script), args.masks, args.env_id)
    return True


def record_command(args: argparse.Namespace) -> bool:
    """Write trained agents' episodes with their rewards, for imitation or offline learning."""
    from .run.record import record
    given = {name: value for name in ("env_id", "env_kwargs") if (value := getattr(args, name))}
    record(args.run, args.episodes, args.out, args.script and find_script(args.script), args.seed, args.others,
           args.noise, **given)
    return True


def check_command(args: argparse.Namespace) -> bool:
    """Train a script on problems with known answers, and diagnose what is wrong."""
    from .check.check import check
    return not check(find_script(args.script), args.seed, args.only)


def mutate_command(args: argparse.Namespace) -> bool:
    """Plant small faults mechanically, and measure the share that `check` catches."""
    from .check.check import known_names
    from .mutate.benchmark import SCRIPTS, mutate
    if args.record and (args.scripts or args.only):
        raise HarnessError("--record replaces the published rate, so it takes no SCRIPT and no --only.")
    scripts = [find_script(name) for name in args.scripts or SCRIPTS]
    mutate(scripts, args.mutants, args.seed, known_names(args.only or []), args.workers, args.record)
    return True


def smoke_command(args: argparse.Namespace) -> bool:
    """Make a short run of every script."""
    from .run.smoke import smoke_job, with_their_extras
    scripts = chosen_scripts(args) if args.scripts else with_their_extras(all_scripts())
    out = Path(tempfile.mkdtemp(prefix="plainrl-smoke-"))
    jobs = [smoke_job(script, out / str(number)) for number, script in enumerate(scripts)]
    failed = launch(jobs, chosen_runner(args, out))
    if not failed:  # otherwise the logs stay
        shutil.rmtree(out)
    return not failed


def regress_command(args: argparse.Namespace) -> bool:
    """Rerun benchmark tasks, and compare their learning curves with the recorded ones."""
    from .regress.regress import choose_cases, record_cases, regress, runnable
    out = args.out or Path(f"runs/regress_{time.strftime('%Y%m%d-%H%M%S')}")
    cases = runnable(choose_cases(chosen_scripts(args), args.task, args.full or args.record, out))
    runner = chosen_runner(args, out)
    if args.record and (args.first_seed != 1 or any(case.script not in all_scripts() for case in cases)):
        raise HarnessError("--record replaces the built-in scripts' results, so it takes no copy and no --first-seed.")
    print(f"The runs go in {out}. To continue after an interruption, give --out {out}")
    return not (record_cases(cases, runner) if args.record else regress(cases, args.full, args.first_seed, runner))


def compare_command(args: argparse.Namespace) -> bool:
    """Measure defaults, time to solve, speed and memory beside Stable-Baselines3, and beside SBX if it is installed."""
    require_extra("peers", "stable_baselines3", "sb3_contrib")
    from .peers.compare import compare
    parts = args.only or (["defaults", "time"] if args.task else COMPARISON_PARTS)
    compare(chosen_scripts(args), parts, args.task, args.seeds, args.first_seed, args.record)
    return True


def speed_command(args: argparse.Namespace) -> bool:
    """Measure steps per second beside the peers, with equal hyperparameters: `compare --only work`."""
    return compare_command(argparse.Namespace(**vars(args), only=["work"], task=[], seeds=args.repeats, first_seed=1))


def count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text}")
    return int(text)


def json_object(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(content := json.loads(text), dict):
            return content
    raise argparse.ArgumentTypeError(f"""must be a JSON object, such as '{{"g": 9}}', not {text}""")


def score_range(text: str) -> tuple[str, tuple[float, float]]:
    task, _, ends = text.rpartition("=")
    with contextlib.suppress(ValueError):
        low, high = map(float, ends.split(":"))
        if task and 0 < high - low < math.inf:
            return task, (low, high)
    raise argparse.ArgumentTypeError(f"must be TASK=LOW:HIGH, such as Pendulum-v1=-1200:-150, not {text}")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="plainrl", description="The harness around the PlainRL scripts.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Callable[[argparse.Namespace], bool]) -> Callable[..., argparse.Action]:
        subparser = commands.add_parser(function.__name__.removesuffix("_command"), help=function.__doc__,
                                        description=function.__doc__, allow_abbrev=False)
        subparser.set_defaults(function=function)
        return subparser.add_argument

    command(list_command)
    copy, run, report = command(copy_command), command(run_command), command(report_command)
    tune, export = command(tune_command), command(export_command)
    record = command(record_command)
    check, smoke, regress = command(check_command), command(smoke_command), command(regress_command)
    compare, speed, mutate = command(compare_command), command(speed_command), command(mutate_command)
    for add in (copy, check, tune):
        add("script", metavar="SCRIPT", help=SCRIPT_HELP)
    run("scripts", nargs="+", metavar="SCRIPT", help=SCRIPT_HELP)
    for add in (smoke, regress, compare, speed):
        add("scripts", nargs="*", metavar="SCRIPT", help=f"{SCRIPT_HELP} (default: all)")
    copy("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="default: here")
    copy("--exercise", action="store_true", help="leave the bodies of the mathematical functions for you to write")
    run("--out", type=Path, required=True, metavar="DIR", help="where the runs go")
    run("--seeds", type=count, default=5, metavar="N", help="default: 5")
    run("--env-id", nargs="+", action="extend", default=[], metavar="ID", help="default: each script's own task")
    run("--grid", nargs="+", action="extend", default=[], metavar="FLAG=A,B", help="flag values to cross")
    for add in (run, tune):
        add("--accept-edits", action="store_true", help="keep the runs in --out that an earlier script made")
    report("folders", nargs="+", type=Path, metavar="DIR", help="searched for runs, at any depth")
    report("--out", type=Path, metavar="DIR", help="default: report/ in the first DIR")
    report("--curve", choices=["auto", "eval", "training"], default="auto", help="which return to draw")
    report("--score-range", type=score_range, nargs="+", action="extend", default=[], metavar="TASK=LOW:HIGH",
           help="the returns that count as 0 and 1 across tasks (default: the task's worst and best run)")
    tune("--search", nargs="+", action="extend", required=True, metavar="FLAG=RANGE",
         help="LOW:HIGH, log:LOW:HIGH or A,B")
    tune("--out", type=Path, required=True, metavar="DIR", help="where the study goes; give it again to resume")
    tune("--trials", type=count, default=40, metavar="N", help="default: 40")
    tune("--finalists", type=count, default=3, metavar="N", help="the best trials that are run again (default: 3)")
    tune("--seeds", type=count, default=3, metavar="N", help="fresh seeds for each of those (default: 3)")
    for add in (record, export):
        add("run", type=Path, metavar="RUN", help="a run folder or a .pt file")
        add("--script", metavar="FILE", help="your copy, if an edited one made the run")
        add("--env-id", metavar="ID", help="default: the run's, but one that names a file or a module must be given")
    export("--out", type=Path, required=True, metavar="FILE", help="the .onnx file to write")
    export("--masks", action=argparse.BooleanOptionalAction,
           help="whether the file takes an action_mask (default: if the run's environment gives one)")
    record("others", nargs="*", type=Path, metavar="RUN", help="further agents, for a set of mixed quality")
    record("--episodes", type=count, default=25, metavar="N", help="of each agent (default: 25)")
    record("--noise", nargs="+", type=float, default=[0.0], metavar="X", help="the episodes take these in turn: the "
           "deviation of noise on continuous actions, in half-ranges, or the chance of a random discrete one")
    record("--out", type=Path, required=True, metavar="FILE", help="the .npz file to write")
    record("--seed", type=count, default=1, help="of the first episode (default: 1)")
    record("--env-kwargs", type=json_object, metavar="JSON", help="merged with the run's")
    for add in (check, mutate):
        add("--seed", type=int, default=1, help="default: 1")
        add("--only", nargs="+", metavar="EXPERIMENT", help="such as time-limits")
    mutate("scripts", nargs="*", metavar="SCRIPT", help=f"{SCRIPT_HELP} (default: twelve general learners)")
    mutate("--mutants", type=count, default=150, metavar="N", help="default: 150")
    regress("--full", action="store_true", help="every task with all its seeds, not the quick tier")
    regress("--out", type=Path, metavar="DIR", help="where the runs go; those already there are reused")
    speed("--repeats", type=count, default=3, metavar="N", help="default: 3")
    compare("--only", nargs="+", choices=COMPARISON_PARTS,
            help="defaults, training time to solve, the whole process's, equal work or threads")
    compare("--seeds", type=count, metavar="N", help="default: 5 for time to solve, but 3 on LunarLander; otherwise 3")
    for add in (regress, compare):
        add("--task", nargs="+", action="extend", default=[], metavar="NAME", help="only these tasks")
    for add in (regress, compare, speed, mutate):
        add("--record", action="store_true", help="replace the recorded results")
    for add in (run, regress, compare):
        add("--first-seed", type=int, default=1, metavar="N", help="default: 1")
    for add in (run, regress):
        add("--slurm", nargs="*", metavar="NAME=VALUE", help="submit to Slurm, with these submitit parameters")
    for add in (run, tune, smoke, regress, mutate):
        add("--workers", type=count, default=core_count(), metavar="N", help="runs at once (default: one per core)")
    return parser


def main(words: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack γ or ±; stderr escapes them already
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:] if words is None else words
    split = words.index("--") if "--" in words and words[0] in ("run", "tune") else len(words)
    args = make_parser().parse_args(words[:split], argparse.Namespace(flags=words[split + 1:]))
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: sys.exit(143)))
        cleanup.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
        try:
            sys.exit(0 if args.function(args) else 1)
        except (HarnessError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(2)
        except KeyboardInterrupt:
            resumable = args.function in (run_command, tune_command, regress_command)
            print("\nInterrupted." + resumable * " To continue, give the command again with the same --out.",
                  file=sys.stderr)
            sys.exit(130)
