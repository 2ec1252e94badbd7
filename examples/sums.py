"""Teaches a language model to answer a sum with the number alone.

    python examples/sums.py    # writes sums.jsonl, which suits grpo and dpo
    python algos/grpo.py --model HuggingFaceTB/SmolLM2-135M-Instruct --data sums.jsonl --reward examples/sums.py:score
    python algos/dpo.py --model HuggingFaceTB/SmolLM2-135M-Instruct --data sums.jsonl
"""

import itertools
import json
import random
import re
from typing import Any


def score(prompt: Any, completion: str, answer: int, **_: Any) -> float:
    """1 for the right number alone, and 1/2 if it is the last number of a longer reply."""
    numbers = re.findall(r"[0-9]+", completion)
    return 0.0 if numbers[-1:] != [str(answer)] else 1.0 if completion.strip() == str(answer) else 0.5


def row(a: int, b: int, draw: random.Random) -> dict[str, Any]:
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"What is {a} + {b}?"}]
    wrong = a + b + draw.choice([-2, -1, 1, 2])
    rejected = draw.choice([f"{a} + {b} = {a + b}", f"The answer is {a + b}.", str(wrong)])
    return {"prompt": prompt, "answer": a + b, "chosen": str(a + b), "rejected": rejected}


if __name__ == "__main__":
    draw = random.Random(0)
    with open("sums.jsonl", "x", encoding="utf-8") as file:
        for a, b in itertools.product(range(1, 33), repeat=2):
            print(json.dumps(row(a, b, draw)), file=file)
