"""The names that the support takes from above a script's line."""

from typing import Any

SCRIPT: str
TEXT_COLUMNS: Any
Agent: Any
Boards: Any
Demos: Any
Examples: Any
Experience: Any
Game: Any
GraphBuilding: Any
Graphs: Any
Hyperparameters: Any
Market: Any
Node: Any
Prices: Any
SharedAdam: Any
Texts: Any
Transitions: Any
check_setup: Any
completion_log_probs: Any
learn: Any
motif_graphs: Any
performance: Any
split_days: Any
synthetic_examples: Any
synthetic_prices: Any
train: Any
updates_due: Any
