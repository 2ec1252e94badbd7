"""Holding each of a script's pure functions to its known answers."""

import ast
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import torch

from ..scripts import LINE, all_scripts
from .answers import ANSWERS
from .calls import Function, parameters_of
from .diagnosis import Diagnosis, Unchecked

# These have no one right answer, or are judged by the experiments.
NOT_MATHEMATICS = {name for names in {
    "networks": "tanh_mlp relu_mlp conv_net layer_norm_mlp make_policy image_encoder reference_for",
    "loops": "learn update ppo_update update_curiosity update_model validate traded pretrain work reports "
             "pretrain_on_games teach_sorting",
    "collecting": "collect_rollout collect_joint_rollout collect_masked_rollout collect_scored_rollout step_games "
                  "collect_sequences collect_with_graph normalize_rollout in_standard_units replayed assess "
                  "lives_left",
    "refusals": "require as_numbers as_frames checked_outcome prompt_tokens",
    "spaces": "is_image action_parts assemble",
    "ranks": "join_ranks rank_and_count from_rank_zero from_all_ranks copy_from_rank_zero sum_over_ranks",
    "tasks": "preprocessed make_level balance_pole swing_up built_in_controllers built_in_steps lines_through "
             "alpha_beta random_graphs_like attempts_at_sorting sorting_rows answer_text exact_match similarity "
             "guessing_rows sorting_pairs",
    "data": "as_columns filled split_examples fit_columns columns_of encode_prompts encode_texts decode_completions "
            "split_rows rows_in_epochs other_columns score",
}.values() for name in names.split()}


def pure_functions(path: Path) -> list[str]:
    """With the classes that have known answers."""
    above = ast.parse(path.read_bytes().partition(LINE.encode())[0])
    return [node.name for node in above.body if isinstance(node, ast.FunctionDef | ast.ClassDef) and (
        node.name in ANSWERS if isinstance(node, ast.ClassDef) else node.name not in NOT_MATHEMATICS)]


def verify(script: ModuleType, name: str, seed: int) -> None:
    if not callable(getattr(script, name, None)):
        raise Unchecked("no function of this name")
    if name not in ANSWERS:
        raise Unchecked("no known answer")
    function, answer = Function(script, name), ANSWERS[name]
    if function.parameters != answer.parameters:
        raise Unchecked(f"it takes ({', '.join(function.parameters)}), not ({', '.join(answer.parameters)})")
    for method, expected in answer.methods.items():
        if not hasattr(function.run, method) or parameters_of(getattr(function.run, method))[1:] != expected:
            raise Unchecked(f"it has no method {method}({', '.join(expected)})")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        answer.verify(function)


def findings(script: ModuleType, seed: int = 1) -> Iterator[tuple[str, Diagnosis | Unchecked | None]]:
    """For each function of the script, and of the one that it is a copy of: its name, and None if it is right."""
    originals = [path for path in all_scripts() if path.stem == getattr(script, "SCRIPT", None)]
    paths = [Path(inspect.getfile(script)), *originals]
    for name in dict.fromkeys(name for path in paths for name in pure_functions(path)):
        try:
            verify(script, name, seed)
        except (Diagnosis, Unchecked) as finding:
            yield name, finding
        else:
            yield name, None
