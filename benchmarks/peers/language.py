"""grpo and dpo beside TRL's trainers, with the same model, rows, settings and core.

    python examples/sums.py
    python -m benchmarks.peers.language grpo dpo
"""

import json
import runpy
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from ..report.tables import markdown_table
from ..run.jobs import read_json
from ..scripts import find_script, load_script
from ..tasks import RESULTS, commit, hardware
from .isolation import in_new_process, one_core
from .trials import OURS

RECORD, REWARD = RESULTS / "language.json", "examples/sums.py:score"
COMMON: dict[str, Any] = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "data": "sums.jsonl",
                          "max_new_tokens": 12, "eval_episodes": 0, "device": "cpu", "seed": 1}
SETTINGS: dict[str, dict[str, Any]] = {
    "grpo": {"total_timesteps": 384, "learning_rate": 1e-5, "num_prompts": 4, "group_size": 8, "num_minibatches": 1,
             "kl_coef": 0.0, "reward": REWARD},
    "dpo": {"total_timesteps": 48, "learning_rate": 5e-6, "batch_size": 4, "beta": 0.1}}


def train_ours(name: str, folder: str) -> float:
    script = load_script(find_script(name))
    return script.train(script.Args(**COMMON, **SETTINGS[name], run_dir=folder))["train_seconds"]


def train_trl(name: str, folder: str, rows: list[dict[str, Any]]) -> float:
    """On the rows that our script takes, in the same order."""
    import datasets
    import trl

    def reward(prompts: list, completions: list, answer: list, **_: Any) -> list[float | None]:
        return [score(x, y[0]["content"], right) for x, y, right in zip(prompts, completions, answer, strict=True)]

    torch.set_num_threads(1)
    ours, score = SETTINGS[name], runpy.run_path(REWARD.partition(":")[0])["score"]
    size = ours.get("batch_size") or ours["num_prompts"] * ours["group_size"]
    config = {"output_dir": folder, "learning_rate": ours["learning_rate"], "per_device_train_batch_size": size,
              "max_steps": ours["total_timesteps"] // size, "lr_scheduler_type": "linear", "seed": COMMON["seed"],
              "use_cpu": True, "bf16": False, "gradient_checkpointing": False, "save_strategy": "no", "report_to": [],
              "model_init_kwargs": {"dtype": "float32"}, "disable_tqdm": True}
    if name == "grpo":
        data = [{"prompt": row["prompt"], "answer": row["answer"]} for row in rows]
        trainer: Any = trl.GRPOTrainer(COMMON["model"], reward, trl.GRPOConfig(
            **config, num_generations=ours["group_size"], max_completion_length=COMMON["max_new_tokens"],
            beta=ours["kl_coef"], loss_type="grpo", shuffle_dataset=False), datasets.Dataset.from_list(data))
    else:
        data = [{"prompt": row["prompt"]} | {side: [{"role": "assistant", "content": row[side]}]
                                            for side in ("chosen", "rejected")} for row in rows]
        trainer = trl.DPOTrainer(COMMON["model"], args=trl.DPOConfig(**config, beta=ours["beta"]),
                                 train_dataset=datasets.Dataset.from_list(data))
    began = time.monotonic()
    trainer.train()
    seconds = time.monotonic() - began
    trainer.save_model(f"{folder}/model")
    return seconds


def held_out_score(model: str) -> float:
    """The mean reward of its greedy replies."""
    script = load_script(find_script("grpo"))
    args = script.Args(**COMMON | {"model": model, "eval_episodes": 1000, "reward": REWARD})
    agent = script.make_agent(args).eval()
    rewards, _ = script.evaluate(agent, script.Task(args, agent.model), args, lambda: None)
    return round(sum(rewards) / len(rewards), 3)


def rows_for(name: str) -> list[dict[str, Any]]:
    script, settings = load_script(find_script(name)), SETTINGS[name]
    training, _ = script.split_rows(list(script.read_rows(script.Args(**COMMON), list).values()), 0.1)
    coming = script.rows_in_epochs(training, COMMON["seed"], taken=0)
    return [next(coming) for _ in range(settings["total_timesteps"] // settings.get("group_size", 1))]


def compare(name: str) -> dict[str, Any]:
    sides = {}
    for side in (OURS, "TRL"):
        with tempfile.TemporaryDirectory() as folder, one_core():
            run = in_new_process(train_ours, name, folder) if side == OURS else in_new_process(
                train_trl, name, folder, rows_for(name))
            sides[side] = {"score": held_out_score(f"{folder}/model"), "train_seconds": round(run.value),
                           "peak_mib": round(run.peak_mib)}
        print(name, side, sides[side], flush=True)
    return {"settings": SETTINGS[name], "commit": commit(), "hardware": hardware(), "sides": sides}


def language_table(record: dict[str, Any]) -> str:
    table = markdown_table([{"Method": name, "Library": side, "Held-out reward": f"**{run['score']:.2f}**",
                             "Training seconds": run["train_seconds"], "Peak MiB": f"{run['peak_mib']:,}"}
                            for name in SETTINGS for side, run in record[name]["sides"].items()])
    untrained, machine = record["untrained"], record["grpo"]["hardware"]
    return f"{table}\n\nThe untrained model scores {untrained:.2f}. Measured on: {machine}."


if __name__ == "__main__":
    if not Path(str(COMMON["data"])).exists() or not sys.argv[1:] or set(sys.argv[1:]) - set(SETTINGS):
        sys.exit(__doc__)
    for method in sys.argv[1:]:
        untrained = read_json(RECORD).get("untrained") or held_out_score(str(COMMON["model"]))
        measured = {"untrained": untrained, method: compare(method)}
        RECORD.write_text(json.dumps(read_json(RECORD) | measured, indent=2) + "\n", encoding="utf-8")
