"""From the words of --slurm to submitit's parameters, each of the type that submitit takes."""

import ast
import re
from typing import Any

from ..errors import HarnessError

LISTS = {"setup", "teardown", "srun_args", "visible_gpus"}
SWITCHES = {"use_srun", "stderr_to_stdout"}


def parse_value(name: str, text: str) -> Any:
    """By name and not by look: the account 007 and the constraint [a|b] are text."""
    if name in LISTS:  # submitit would take a string for a list of letters
        return list(ast.literal_eval(text)) if re.match(r"""\[\s*["'\d\]]""", text) else [text]
    if name == "additional_parameters":
        return dict(ast.literal_eval(text))
    if name == "exclusive":  # sbatch has no --exclusive=False, but has --exclusive=user
        return {"true": True, "false": None}.get(text.lower(), text)
    if name in SWITCHES:
        return {"true": True, "false": False}[text.lower()]
    if name == "mem_gb":
        return float(text)
    return int(text) if name != "name" and re.fullmatch(r"0|[1-9][0-9]*", text) else text


def parse_options(entries: list[str]) -> dict[str, Any]:
    """`timeout_min=60` to {"timeout_min": 60}. A list grows each time that its name is given."""
    options: dict[str, Any] = {}
    for entry in entries:
        name, _, text = entry.partition("=")
        if not (name and text):
            raise HarnessError("--slurm takes submitit's parameters as NAME=VALUE, such as timeout_min=120.")
        try:
            value = parse_value(re.sub(r"^(slurm|local)_", "", name), text)
        except (ValueError, SyntaxError, TypeError, KeyError):
            raise HarnessError(f"--slurm cannot read {entry}. Write values as in mem_gb=1.5, slurm_use_srun=False "
                               "or slurm_setup='[\"module load cuda\"]'.") from None
        options[name] = options.get(name, []) + value if isinstance(value, list) else value
    return options
