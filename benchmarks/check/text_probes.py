"""Known-answer experiments for the language models."""

import json
from typing import Any
from unittest import mock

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
        prompts, completions = ["1=", "31415="], [[50, 256], [49, 49, 51, 52, 53, 256]]
        alone, among = (script.completion_log_probs(model, script.Texts(
            *script.encode_prompts(model, prompts[:n], 6), *script.padded(model, completions[:n], False)))[0]
            for n in (1, 2))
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


def own_tokens(subject: Subject) -> str:
    """The message is two tokens of "!" or two of "é". Only the model's two, one in each turn, may have a gradient."""
    def watched(*arguments: Any) -> Any:
        if (log_prob := log_probs(*arguments)).requires_grad:
            log_prob.register_hook(lambda slope: slopes.append(slope.abs().sum(dim=0)))
        return log_prob

    log_probs, slopes = subject.module.completion_log_probs, list[torch.Tensor]()
    with mock.patch.object(subject.module, "completion_log_probs", watched):
        conversed(subject, 2)
    trained = (torch.stack([slope[:4] for slope in slopes]).sum(dim=0) > 0).tolist()
    return compare("gradients at a reply, at its closing token and at the message", trained, (1, 0, 0, 0), 0, {
        "the environment's tokens are trained too": (1, 1, 1, 1)}, "the mask of the model's tokens is shifted")


def conversed(subject: Subject, updates: int) -> Any:
    rows = [{"prompt": "?", "wanted": wanted} for wanted in (True, False)]
    return trained_on(subject, rows, updates, environment=f"{text_reward.__file__}:Request", max_new_tokens=1,
                      max_turns=2, kl_coef=0.0)


def heeded_message(subject: Subject) -> str:
    agent, rows = conversed(subject, 80), [{"prompt": "?", "wanted": wanted} for wanted in (True, False)]
    shares = [sum(x.turns[-1].isascii() for x in agent.converse(text_reward.Request, [row] * 200, False)) / 200
              for row in rows]
    return compare("shares of ASCII where the message asks for it, and where it does not,", shares, (1, 0), 0.15, {
        "the model seeks the worst episodes: the sign of the advantage, or of the loss, is flipped": (0, 1),
    }, either("the model does not see the message", "an episode does not get its own advantage"))


def teachers_odds(subject: Subject) -> str:
    """The teacher says "a" three times as often as "b", and nothing else."""
    def with_teacher(agent: Any, *arguments: Any, **options: Any) -> None:
        build(agent, *arguments, **options)
        last = agent.teacher.head[-1]
        last.weight.data.zero_()
        last.bias.data.fill_(-10)[[ord("a"), ord("b")]] = torch.tensor([3.0, 1]).log()

    build = subject.module.Agent.__init__
    with mock.patch.object(subject.module.Agent, "__init__", with_teacher):
        agent = trained_on(subject, [{"prompt": "?"}], 200, max_new_tokens=2, batch_size=8)
    written = "".join(agent.act_on_many(["?"] * 1000, greedy=False))
    return compare("shares of a and b", [written.count(x) / 2000 for x in "ab"], (0.75, 0.25), 0.05, {
        "the student takes only the teacher's likeliest token: its own entropy is missing from the loss": (1, 0),
    }, either("the loss has the wrong sign", "the teacher learns too", "the teacher is not asked"))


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
