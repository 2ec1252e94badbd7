"""Known-answer experiments for the language models."""

import json
from typing import Any

import torch

from . import text_reward
from .diagnosis import Diagnosis, Unchecked, compare, either
from .subject import Subject


def trained_on(subject: Subject, rows: list[dict[str, Any]], updates: int, **wishes: Any) -> Any:
    file = subject.workspace / "rows.jsonl"
    file.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    return subject.run(None, {}, updates, data=str(file), embedding_size=16, learning_rate=1e-2, **wishes)[0]


def padding(subject: Subject) -> str:
    script, model = subject.module, subject.run(None, {}, 1)[0].model
    if not all(hasattr(script, name) for name in ("generate", "completion_log_probs")):
        raise Unchecked("it has no `generate` or no `completion_log_probs`")
    with torch.no_grad():
        pairs = [("1=", "2"), ("31415=", "11345")]
        alone, among = (script.completion_log_probs(model, script.encode_texts(model, pairs[:n]))[0] for n in (1, 2))
        texts, cached = script.generate(model, *script.encode_prompts(model, ["1=", "31415="], 6), 6, False)
        whole = script.completion_log_probs(model, texts)
    if not torch.allclose(alone, among[:2], atol=1e-4) or among[2:].any():
        raise Diagnosis("a text's log-probability depends on the others in its batch: " + either(
            "padding is attended to", "padding counts in the positions"))
    if not torch.allclose(cached, whole, atol=1e-4):
        raise Diagnosis("generation and a pass over the whole text give other log-probabilities: " + either(
            "a token sees later ones", "the cache is wrong"))
    return "padding and the cache change no log-probability"


def rewarded_text(subject: Subject) -> str:
    rows = [{"prompt": "a", "wanted": True}, {"prompt": "bb", "wanted": False}]
    agent = trained_on(subject, rows, 60, reward=f"{text_reward.__file__}:is_plain", max_new_tokens=1)
    shares = [sum(map(str.isascii, agent.act_on_many([row["prompt"]] * 200, greedy=False))) / 200 for row in rows]
    return compare("shares of ASCII where it is rewarded, and where it is punished,", shares, (1, 0), 0.15, {
        "the model seeks the worst completions: the sign of the advantage, or of the loss, is flipped": (0, 1),
    }, either("a completion does not get its own advantage", "the groups mix prompts", "the KL holds the model still"))


def optimal_policy(subject: Subject) -> str:
    """Rewards of log 1, log 2 and log 4 give these odds. The lengths differ, so that π_ref is far from even."""
    wins = {("bb", "a"): 2, ("a", "bb"): 1, ("ccc", "bb"): 2, ("bb", "ccc"): 1, ("ccc", "a"): 4, ("a", "ccc"): 1}
    rows = [{"prompt": "?", "chosen": a, "rejected": b} for (a, b), count in wins.items() for _ in range(count)]
    agent, script = trained_on(subject, rows, 150, beta=0.5, batch_size=len(rows)), subject.module
    first = trained_on(subject, rows, 1, batch_size=1).reference  # the same seed gives the same start
    with torch.no_grad():
        texts = script.encode_texts(agent.model, [("?", text) for text in ("a", "bb", "ccc")])
        log_ratio = (script.completion_log_probs(agent.model, texts) - script.completion_log_probs(first, texts)).sum(1)
    return compare("π / π_ref, for rewards of log 1, log 2 and log 4 and β = 1/2,",
                   (log_ratio - log_ratio[0]).exp().tolist(), (1, 4, 16), 1.0, {
                       "the rejected completion is made more likely": (1, 1 / 4, 1 / 16),
                       "β is missing from the reward": (1, 2, 4),
                   }, either("the reference is missing from the reward", "the reference learns too"))
