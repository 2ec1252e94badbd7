"""The words of `--search`, as Optuna's distributions and back as flags."""

import difflib
import math
import re
from typing import Any

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import Trial

from ..errors import HarnessError
from ..run.jobs import flag_words, parse_grid

Space = dict[str, CategoricalDistribution | IntDistribution | FloatDistribution]


def parse_range(name: str, text: str, default: Any) -> IntDistribution | FloatDistribution:
    """LOW:HIGH or log:LOW:HIGH, in whole numbers if the flag takes those."""
    *scale, low, high = text.split(":")
    try:
        bounds = float(low), float(high)
        if scale not in ([], ["log"]) or type(default) not in (int, float) or not all(map(math.isfinite, bounds)):
            raise ValueError("a range is LOW:HIGH or log:LOW:HIGH, for a flag that takes a number")
        if isinstance(default, int):
            return IntDistribution(math.ceil(bounds[0]), math.floor(bounds[1]), log=bool(scale))
        return FloatDistribution(*bounds, log=bool(scale))
    except ValueError as error:
        raise HarnessError(f"--search {name}={text}: {error}") from None


def parse_space(entries: list[str], defaults: dict[str, Any]) -> Space:
    space: Space = {}
    flags = {name.replace("_", "-"): value for name, value in defaults.items()}
    for name, values in parse_grid(entries, "--search").items():
        if name not in flags:
            near = difflib.get_close_matches(name, flags, n=1)
            raise HarnessError(f"The script has no --{name}." + (f" Did you mean {near[0]}?" if near else ""))
        is_range = len(values) == 1 and re.fullmatch(r"[^{]*:.*", values[0]) and not isinstance(flags[name], str)
        space[name] = parse_range(name, values[0], flags[name]) if is_range else CategoricalDistribution(values)
    return space


def suggested_words(trial: Trial, space: Space) -> list[str]:
    """A trial that has its values already gives them again."""
    for name, kind in space.items():
        if isinstance(kind, CategoricalDistribution):
            trial.suggest_categorical(name, kind.choices)
        elif isinstance(kind, IntDistribution):
            trial.suggest_int(name, kind.low, kind.high, log=kind.log)
        else:
            trial.suggest_float(name, kind.low, kind.high, log=kind.log)
    return as_words({name: trial.params[name] for name in space})


def as_words(values: dict[str, Any]) -> list[str]:
    return [word for name, value in values.items()
            for word in flag_words(name, f"{value:.5g}" if isinstance(value, float) else str(value))]
