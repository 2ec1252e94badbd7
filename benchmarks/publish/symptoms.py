"""A healthy run of each core script beside runs in trouble. To record them again:

    python -m benchmarks.publish.symptoms [SCRIPT ...]
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ..report.plots import COLORS
from ..report.runs import read_scalars
from ..run.jobs import Job, read_json
from ..run.launch import launch
from ..run.local import run_locally
from ..scripts import find_script
from ..tasks import RESULTS

RECORD, RETURN, POINTS = RESULTS / "symptoms.json", "charts/episodic_return", 30
# For each script: the loss that tells its failures apart, and the flags that cause them.
FAILURES = {
    "vpg": ("entropy", "--learning-rate 0.3", "--gamma 0.5"),
    "a2c": ("entropy", "--learning-rate 0.3", "--ent-coef 1"),
    "trpo": ("kl", "--max-kl 10", "--max-kl 1e-5"),
    "ppo_discrete": ("approx_kl", "--clip-coef 1000", "--learning-rate 0.1"),
    "dqn": ("q_value", "--buffer-size 128", "--target-network-frequency 20000"),
    "ddpg": ("policy_loss", "--learning-rate 0.1", "--tau 0.0002"),
    "td3": ("q_loss", "--policy-frequency 500", "--tau 1 --learning-rate 0.03 --no-layer-norm"),
    "sac_continuous": ("alpha", "--target-entropy 1", "--gamma 0.5")}
LOGARITHMIC = ("kl", "approx_kl", "q_loss", "alpha")


def thinned(steps: np.ndarray, values: np.ndarray) -> list[list[float]]:
    """The means of consecutive points."""
    return [[float(f"{part.mean():.4g}") for part in np.array_split(x, min(POINTS, len(x)))] for x in (steps, values)]


def record(script: str) -> None:
    loss, *failures = FAILURES[script]
    with tempfile.TemporaryDirectory() as folder:
        jobs = {flags: Job(find_script(script), [*flags.split(), "--eval-episodes", "0", "--device", "cpu"],
                           Path(folder, script, str(i))) for i, flags in enumerate(["", *failures])}
        if failed := launch(list(jobs.values()), partial(run_locally, workers=1)):
            sys.exit(failed[0].failure())
        runs = {flags: [thinned(*read_scalars(job.folder)[tag]) for tag in (RETURN, f"losses/{loss}")]
                for flags, job in jobs.items()}
    lines = [f"  {json.dumps(name)}: {json.dumps(x)}" for name, x in (read_json(RECORD) | {script: runs}).items()]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def plot_symptoms(folder: Path) -> None:
    for script, runs in read_json(RECORD).items():
        figure, loss = Figure(figsize=(7, 3.4), layout="constrained"), FAILURES[script][0]
        panels = figure.subplots(1, 2)
        for (flags, curves), color in zip(runs.items(), COLORS, strict=False):
            panels[0].plot(*curves[0], color=color, label=flags or "No flags")
            panels[1].plot(*curves[1], color=color)
        for axes, title in zip(panels, ("Training return", f"losses/{loss}"), strict=True):
            axes.set(title=title, xlabel="Environment steps", xlim=(0, None))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.spines[["top", "right"]].set_visible(False)
        if loss in LOGARITHMIC:
            panels[1].set_yscale("log", nonpositive="mask")
        figure.legend(loc="outside lower center", frameon=False)
        figure.savefig(folder / f"{script}_symptoms.png", dpi=110)


if __name__ == "__main__":
    for name in sys.argv[1:] or FAILURES:
        record(name)
