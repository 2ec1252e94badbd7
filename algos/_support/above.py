"""The names that the support takes from above a script's line."""

from typing import Any

SCRIPT: str
Agent: Any
Boards: Any
Demos: Any
Examples: Any
GraphBuilding: Any
Graphs: Any
Hyperparameters: Any
Market: Any
Prices: Any
SharedAdam: Any
Transitions: Any
check_setup: Any
learn: Any
motif_graphs: Any
performance: Any
split_days: Any
synthetic_examples: Any
synthetic_prices: Any
train: Any
updates_due: Any
