"""The mutation benchmark: what share of a seeded sample of small faults does `check` catch?"""

import json
import random
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

from ..check.subject import Subject
from ..errors import HarnessError
from ..report.tables import markdown_table
from ..run.local import process_context
from ..tasks import RESULTS, commit
from .edits import KINDS, Mutant, mutants
from .trial import results, try_mutant

RECORD = RESULTS / "mutation.json"
# The learners that take any flat environment, and whose runs repeat.
SCRIPTS = ("vpg", "a2c", "acktr", "trpo", "ppo_discrete", "ppo_continuous", "ppo_lstm", "dqn", "ddpg", "td3",
           "sac_continuous", "naf")

Outcome = dict[str, Any]


def drawn(scripts: list[Path], seed: int) -> Iterator[Mutant]:
    """The scripts take turns. Each draws a kind of edit and then a place, so that no common kind fills the sample."""
    generator, pools = random.Random(seed), []
    for script in scripts:
        pools.append(pool := defaultdict[str, list[Mutant]](list))
        for mutant in mutants(script):
            pool[mutant.kind].append(mutant)
    while pools := [pool for pool in pools if any(pool.values())]:
        for pool in pools:
            places = generator.choice([places for places in pool.values() if places])
            yield places.pop(generator.randrange(len(places)))


def outcomes(scripts: list[Path], seed: int, only: list[str], workers: int) -> Iterator[Outcome]:
    """Of the mutants that change a result, in the order of their drawing. Each has a process of its own."""
    with ProcessPoolExecutor(workers, process_context(), max_tasks_per_child=1) as pool:
        originals = dict(zip(scripts, pool.map(results, scripts), strict=True))
        waiting, started = drawn(scripts, seed), deque[tuple[Mutant, Future]]()
        try:
            while True:
                for mutant in islice(waiting, 8 * workers - len(started)):  # ahead, as a survivor takes far longer
                    started.append((mutant, pool.submit(try_mutant, mutant, *originals[mutant.script], only)))
                if not started:
                    return
                mutant, future = started.popleft()
                if outcome := future.result():
                    yield {"script": mutant.script.stem, "kind": mutant.kind, "line": mutant.line, "old": mutant.old,
                           "new": mutant.new} | outcome
        finally:
            pool.shutdown(cancel_futures=True)


def rates_table(sample: list[Outcome]) -> str:
    def row(name: str, part: list[Outcome]) -> dict[str, object]:
        def rate(of: list[Outcome]) -> str:
            caught = sum(bool(outcome["caught_by"]) for outcome in of)
            return f"{caught} of {len(of)} ({caught / len(of):.0%})" if of else "-"

        return {"Edit": name, "Caught": rate(part),
                "Of those that do not crash": rate([outcome for outcome in part if not outcome["crashes"]])}

    rows = [row(kind, [outcome for outcome in sample if outcome["kind"] == kind]) for kind in KINDS]
    return markdown_table([*rows, row("**All**", sample)])


def mutate(scripts: list[Path], count: int, seed: int, only: list[str], workers: int, keep: bool) -> None:
    for script in scripts:
        subject = Subject(script, Path())
        if subject.own_problem or subject.pixels or subject.imitates or subject.has("num_workers"):
            raise HarnessError(f"{script.name} cannot be measured: its runs must repeat, and learn from the rewards of "
                               "any flat environment.")
    sample, at_commit = list[Outcome](), commit()
    try:
        for outcome in islice(outcomes(scripts, seed, only, workers), count):
            sample.append(outcome)
            verdict = f"caught by {outcome['caught_by']}" if outcome["caught_by"] else "SURVIVED"
            print(f"{len(sample)}/{count} {verdict}: {outcome['script']}.py:{outcome['line']}, {outcome['old']} → "
                  f"{outcome['new']}", flush=True)
    finally:
        if sample:  # after an interruption too
            print(f"\n{rates_table(sample)}")
    if keep:
        lines = ",\n".join(f"    {json.dumps(outcome)}" for outcome in sample)
        RECORD.write_text(f'{{\n  "seed": {seed},\n  "commit": "{at_commit}",\n  "mutants": [\n{lines}\n  ]\n}}\n',
                          encoding="utf-8")
