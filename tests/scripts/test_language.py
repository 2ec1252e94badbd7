"""grpo and dpo: rows, rewards, and Hugging Face models, of which the tests make tiny ones."""

import json
import re
import runpy
from itertools import islice
from pathlib import Path

import pytest
import torch
import transformers
from kit import assert_refused, checkpoint, only, weights
from texts import ROWS, TEMPLATE, WORDS, tiny_model, write_rows

from algos.plainrl_extras import json_lines
from algos.plainrl_extras.hugging_face import Pretrained

both = only("dpo", "grpo")


def test_a_file_as_people_save_it_reads_as_a_clean_one():
    rows = [row | {"chosen": "é\u2028ü"} for row in ROWS]
    text = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    Path("saved.jsonl").write_bytes(text.encode("utf-8-sig"))
    assert list(json_lines.read_rows("saved.jsonl", {"prompt": "prompt"}).values()) == rows


@only("dpo")
@pytest.mark.parametrize(("line", "words"), [
    (b'{"prompt": "a",}', "is not JSON"), (b'["a"]', "must be one JSON object"),
    (b'{"prompt": "\xe9"}', "is not UTF-8"),
    (b'{"prompt": "a", "chosen": "b"}', "has no `rejected`"), (b'{"prompt": "\\ud83d"}', "is not UTF-8"),
    (b'{"prompt": "a", "chosen": 7, "rejected": "c"}', ": `chosen` must be text"),
    (b'{"prompt": "", "chosen": "b", "rejected": "c"}', "has an empty `prompt`"),
    (b'{"prompt": "a", "chosen": "b", "rejected": "' + b"c" * 600 + b'"}', "does not suit the model")])
def test_a_bad_row_is_named_by_its_line(script, line, words):
    Path("rows.jsonl").write_bytes(json.dumps(ROWS[0]).encode() + b"\n\n" + line)
    assert_refused(script, f"Line 3 of rows.jsonl {words}".replace(" :", ":"), data="rows.jsonl")


@only("dpo")
def test_no_held_out_prompt_is_trained_on_and_an_epoch_has_each_row_once(script):
    rows = [row | {"number": i} for i, row in enumerate(ROWS * 2)]
    parts = script.split_rows(rows, 0.25)
    training, held_out = ({row["prompt"] for row in part} for part in parts)
    assert (len(training), len(held_out), training & held_out) == (15, 5, set())
    first, second = ([row["number"] for row in islice(script.rows_in_epochs(parts[0], 1, n), 30)] for n in (0, 30))
    assert first != second and len(set(first)) == 30 and set(first) == set(second)


@both
def test_the_data_may_move_before_a_resume_but_not_change(script):
    script.tiny_run(data=write_rows(), max_new_tokens=4)
    assert script.reopen("--resume", "run", "--data", write_rows(file="moved.jsonl"), "--total-timesteps", 96).code == 0
    assert "does not hold the data" in script.reopen("--resume", "run", "--data", write_rows(ROWS[1:])).err


@only("grpo")
def test_a_reward_gets_the_other_columns_and_is_called_only_if_it_is_named_again(script):
    Path("mine.py").write_text("def score(prompt, completion, answer, chosen, rejected):\n"
                               "    assert len(completion) <= 3 and answer == 'b c'\n    return len(prompt)\n")
    result = script.tiny_run(data=write_rows(), reward="mine.py:score", max_new_tokens=3)
    task = script.Task(script.Args(data="rows.jsonl"), script.load_agent("run").model)
    assert result["eval_returns"] == [len(row["prompt"]) for row in task.evaluated]
    for words in (["--play", "run"], ["--resume", "run"]):
        assert "give --reward mine.py:score again" in script.cli(*words).err
        assert script.cli(*words, "--reward", "mine.py:score").code == 0


@only("grpo")
@pytest.mark.parametrize(("source", "code", "words"), [
    ("def score(prompt, completion): return 1", 2, "Line 1 of rows.jsonl does not suit --reward"),
    ("def other(): ...", 2, "has no function score"), ("def score(*_, **__): ...", 2, "must be numeric"),
    ("def score(*_, **__): return float('nan')", 1, "after 'n0' is not finite")])
def test_a_bad_reward_is_named(script, source, code, words):
    Path("mine.py").write_text(source)
    outcome = script.cli(*script.words(data=write_rows(ROWS[:1]), reward="mine.py:score", max_new_tokens=2))
    assert outcome.code == code and words in outcome.err


@only("grpo")
def test_an_answer_may_be_a_number_and_not_a_gap(script):
    assert [script.exact_match("", " 12", answer) for answer in ("12", 12, 12.0, 12.5)] == [1, 1, 1, 0]
    assert_refused(script, "Line 2 of rows.jsonl does not suit",
                   data=write_rows([ROWS[0], ROWS[1] | {"answer": None}]))


@only("grpo")
@pytest.mark.parametrize("kind", ["llama", "gpt2"])  # with rotary positions, and with learned ones and dropout
def test_cached_and_padded_generation_has_the_log_probabilities_of_each_text_alone(script, kind):
    model, widths = Pretrained(tiny_model(kind)).train(), []
    hook = model.network.register_forward_pre_hook(lambda _, __, named: widths.append(named["input_ids"].shape[1]),
                                                   with_kwargs=True)
    texts, log_probs = script.generate(model, *script.encode_prompts(model, ["a", "b c a b"] * 8, 6), 6, False)
    hook.remove()
    assert widths == [5, 1, 1, 1, 1, 1, 1] and not texts.completion_mask.all()
    torch.testing.assert_close(script.completion_log_probs(model, texts), log_probs)
    for prompt, prompt_mask, completion, mask, log_prob in zip(*texts, log_probs, strict=True):
        assert 1 not in completion[mask][:-1] and (mask.all() or completion[mask][-1] == 1)
        tokens = torch.cat([prompt[prompt_mask], completion[mask]]).unsqueeze(0)
        labels = tokens.masked_fill(torch.arange(tokens.shape[1]) < prompt_mask.sum(), -100)
        assert -log_prob.sum() / mask.sum() == pytest.approx(model.network(tokens, labels=labels).loss.item(), abs=1e-4)


@only("grpo")
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_texts_that_begin_alike_are_computed_once_and_give_the_same_gradient(script, kind):
    def gradient(shares_cache):
        model.shares_cache = shares_cache
        loss = (script.completion_log_probs(model, texts).sum(dim=1) * torch.arange(6)).sum()
        return torch.autograd.grad(loss, list(model.parameters()))

    model, shapes = Pretrained(tiny_model(kind)), []
    replies = script.padded(model, [[2, 1], [2, 1], [3, 4, 1], [2, 1], [2, 1], [2, 1]], left=False)
    texts = script.Texts(*script.encode_prompts(model, ["a", "b c a b"] * 3, 3), *replies)
    model.network.register_forward_pre_hook(lambda _, __, x: shapes.append(x["input_ids"].shape), with_kwargs=True)
    assert model.shares_cache
    torch.testing.assert_close(gradient(True), gradient(False), atol=1e-4, rtol=1e-4)
    assert shapes == [(2, 5), (3, 3), (6, 8)]


@only("dpo")
def test_a_prompt_goes_through_the_chat_template_if_there_is_one(script):
    turns = [{"role": "system", "content": "c"}, {"role": "user", "content": "a"}]
    chatty = Pretrained(tiny_model())
    assert [chatty.encode_prompt(prompt) for prompt in ("a b", turns)] == [[5, 2, 3, 6], [7, 4, 5, 2, 6]]
    Path("base/chat_template.jinja").unlink()
    assert Pretrained("base").encode_prompt("a b") == [2, 3]
    with pytest.raises(ValueError, match=r"Line 1 .* no chat template"):
        script.tiny_run(model="base", data=write_rows([ROWS[0] | {"prompt": turns}]))


@both
def test_a_trained_model_opens_with_from_pretrained_after_a_resume_too(script):
    script.tiny_run(model=tiny_model(), data=write_rows(), max_new_tokens=5, learning_rate=1e-2)
    before = weights()
    assert script.reopen("--resume", "run", "--total-timesteps", 96).code == 0 and not torch.equal(weights(), before)
    saved, agent = transformers.AutoModelForCausalLM.from_pretrained("run/model"), script.load_agent("run")
    torch.testing.assert_close(saved.state_dict(), agent.model.network.state_dict())
    tokenizer = transformers.AutoTokenizer.from_pretrained("run/model")
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": "a b"}], add_generation_prompt=True,
                                           return_tensors="pt")["input_ids"]
    theirs = saved.generate(prompt, max_new_tokens=5, do_sample=False)[0, prompt.shape[1]:]
    assert agent.act("a b") == tokenizer.decode(theirs, skip_special_tokens=True)
    assert "→" in script.reopen("--play", "run", "--render").out


@only("grpo")
def test_a_folder_that_holds_no_model_is_refused(script):
    Path("empty").mkdir()
    assert_refused(script, "Cannot open --model", model="empty")


USER, YES, NO = ({"role": role, "content": x} for role, x in (("user", "a"), ("assistant", "b c"), ("assistant", "c")))
PAIR = {name: name for name in ("prompt", "chosen", "rejected")}


@pytest.mark.parametrize("row", [
    {"prompt": [USER], "chosen": [YES], "rejected": [NO]}, {"chosen": [USER, YES], "rejected": [USER, NO]},
    {"prompt": "a", "chosen": [USER, YES], "rejected": [USER, NO]}, {"prompt": "a", "chosen": [YES], "rejected": [NO]}])
def test_each_layout_of_a_pair_gives_the_plain_one(row):
    assert [*json_lines.read_rows(write_rows([row]), PAIR).values()] == [
        {"prompt": "a", "chosen": "b c", "rejected": "c"}]


def test_an_implicit_prompt_is_all_that_the_replies_share():
    rows = [{"chosen": "The sky is blue.", "rejected": "The sky is black."},
            {"prompt": "a", "chosen": [USER, NO, USER, YES], "rejected": [USER, NO, USER, NO]}]
    assert [*json_lines.read_rows(write_rows(rows), PAIR).values()] == [
        {"prompt": "The sky is", "chosen": " blue.", "rejected": " black."},
        {"prompt": [USER, NO, USER], "chosen": "b c", "rejected": "c"}]


@only("grpo")
def test_gsm8k_needs_only_the_name_of_its_prompts(script):
    write_rows([{"question": "How many?", "answer": "2 * 600 = <<2*600=1200>>1200\n#### 1,200"}])
    assert_refused(script, "Its columns are: question, answer. Name the right one with --prompt-column",
                   data="rows.jsonl")
    assert script.tiny_run(data="rows.jsonl", prompt_column="question", max_new_tokens=2)["status"] == "finished"
    texts = "2 * 600 is 1,200.", "$1200.00", "1200 or 12", "none"
    assert [script.exact_match("", text, "2 * 600\n#### 1,200") for text in texts] == [1, 1, 0, 0]


@only("grpo")
def test_completions_are_logged_with_their_rewards_and_a_reward_cannot_edit_the_data(script):
    Path("mine.py").write_text("def score(prompt, completion):\n    prompt.append(completion)\n    return len(prompt)")
    script.tiny_run(model=tiny_model(), data=write_rows([{"prompt": [USER]}]), reward="mine.py:score", max_new_tokens=2)
    logged = [json.loads(line) for line in Path("run/completions.jsonl").read_text().splitlines()]
    assert len(logged) == 4 * 8 and all((row["prompt"], row["reward"]) == ([USER], 2) for row in logged)
    assert b"completions/text_summary" in next(Path("run").glob("events*")).read_bytes()


@pytest.mark.parametrize(("script", "rows"), [
    ("grpo", [{"prompt": "a"}, {"prompt": "b c"}]), ("dpo", [{"prompt": "a", "chosen": "b c", "rejected": " b  c"}]),
    ("dpo", [{"prompt": "a", "chosen": x, "rejected": y} for x, y in (("b", "c a"), ("c a", "b"))]),
    ("distill", [{"prompt": "a"}])], indirect=["script"])
def test_without_a_signal_no_weight_moves_and_no_reply_wins(script, rows):
    Path("mine.py").write_text("def score(prompt, completion): return 0.7")
    flags = script.own_flags(reward="mine.py:score", group_size=7, teacher="base")
    result = script.tiny_run(model=tiny_model(), data=write_rows(rows), max_new_tokens=4, **flags)
    after, before = (transformers.AutoModelForCausalLM.from_pretrained(x).state_dict() for x in ("run/model", "base"))
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert script.name != "dpo" or set(result["eval_returns"]) == {0.5}


@both
def test_a_folder_named_model_that_the_run_did_not_write_stays(script):
    Path("run/model").mkdir(parents=True)
    Path("run/model/mine.txt").write_text("mine")
    script.tiny_run(model=tiny_model(), data=write_rows(), max_new_tokens=2, total_timesteps=16)
    assert Path("run/model/mine.txt").read_text() == "mine" and Path("run/model-2/config.json").exists()


@only("grpo")
@pytest.mark.parametrize("kind", ["mamba", "bloom"])  # with a state for a cache, and with no position ids
def test_sampling_and_scoring_agree_in_other_kinds_of_model(script, kind):
    model = Pretrained(tiny_model(kind))
    texts, log_probs = script.generate(model, *script.encode_prompts(model, ["a", "b c a b"], 5), 5, False)
    torch.testing.assert_close(script.completion_log_probs(model, texts), log_probs, atol=1e-3, rtol=0)
    alone = model.network(torch.cat([texts.prompt[:1, 3:], texts.completion[:1]], dim=1)).logits[0, 2:-1]
    expected = alone.log_softmax(dim=-1).gather(1, texts.completion[:1].T).flatten() * texts.completion_mask[0]
    torch.testing.assert_close(log_probs[0], expected, atol=1e-3, rtol=0)


@both
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_lora_saves_only_its_adapters_is_its_own_reference_and_merges(script, kind):
    script.tiny_run(model=tiny_model(kind), data=write_rows(), max_new_tokens=5, learning_rate=1e-2, lora_rank=2)
    script.resume(total_timesteps=80)
    saved, model = checkpoint(), script.load_agent("run").model
    assert all(key.startswith("model.adapters.") for key in saved["agent"]) and not saved.get("reference")
    inputs = *script.encode_prompts(model, ["a b c"], 0), None, 2
    base, merged = (Pretrained(folder)(*inputs)[0] for folder in ("base", "run/model"))
    torch.testing.assert_close(model.without_adapters()(*inputs)[0], base)
    torch.testing.assert_close(model(*inputs)[0], merged, atol=1e-4, rtol=0)
    assert (merged - base).abs().max() > 0.1
    tiny_model(kind)  # other weights under the same name
    with pytest.raises(ValueError, match="other networks or weights"):
        script.load_agent("run")


@only("grpo")
@pytest.mark.parametrize("loss", ["dapo", "gspo"])
def test_a_named_loss_is_its_papers_formula(script, loss, monkeypatch):
    ratios, advantages = [[1.5, 1.25, 0.5], [0.7]], [2.0, -1.0]
    log_prob = torch.tensor([ratios[0], ratios[1] + [1, 1]]).log().requires_grad_()
    monkeypatch.setattr(script.module, "completion_log_probs", lambda *_: log_prob)
    agent, texts = torch.nn.Linear(1, 1), script.Texts(None, None, None, torch.tensor([[1, 1, 1], [1, 0, 0]]).bool())
    agent.model = None
    found = script.update(agent, None, torch.optim.SGD(agent.parameters()), script.Args(loss=loss), texts, 0,
                          torch.tensor(advantages))
    expected = {"dapo": -(2 * (1.28 + 1.25 + 0.5) - 0.8) / 4, "gspo": -(2 * 0.9375 ** (1 / 3) - (1 - 3e-4)) / 2}
    assert found.keys() == {"policy_loss"} and found["policy_loss"].item() == pytest.approx(expected[loss], abs=1e-6)


ECHO = """
class Echo:
    def __init__(self, prompt, words):
        self.words = words

    def step(self, reply):
        return self.words.pop(), len(reply), False
"""


@only("grpo_multiturn")
def test_a_conversation_is_one_sequence_in_which_only_the_replies_are_the_models(script):
    Path("echo.py").write_text(ECHO)
    row, template = {"prompt": "a", "words": ["?", "c", "b b"]}, TEMPLATE.replace("content }} ", "content }} END ")
    script.tiny_run(model=tiny_model(template=template), data=write_rows([row]), environment="echo.py:Echo",
                    max_new_tokens=3, learning_rate=1e-9)
    assert "give --environment echo.py:Echo again" in script.cli("--play", "run").err
    agent = script.load_agent("run")
    for episode in agent.converse(runpy.run_path("echo.py")["Echo"], [row] * 6, greedy=False):
        others = [WORDS[token] for token, is_own in zip(episode.tokens, episode.is_own, strict=True) if not is_own]
        assert re.fullmatch("(END )?user b b END assistant (END )?user c END assistant", " ".join(others))
        texts = script.Texts(*(x for part in (episode.prompt, episode.tokens)
                               for x in script.padded(agent.model, [part], left=True)))
        scored = script.completion_log_probs(agent.model, texts)[0] * torch.tensor(episode.is_own)
        assert scored.tolist() == pytest.approx(episode.log_probs, abs=1e-4)
        assert episode.total == sum(map(len, episode.turns[::2]))


@only("distill")
def test_a_student_nears_its_teacher_which_no_checkpoint_holds(script):
    scores = []
    flags = script.flags(model=tiny_model(), teacher=tiny_model("gpt2", folder="teacher"), learning_rate=1e-2,
                         data=write_rows([{"prompt": "a"}]), max_new_tokens=3, total_timesteps=400)
    script.train(script.Args(**flags), callback=lambda run: scores.append(run.metrics["reverse_kl"]))
    assert scores[-1] < 0.2 * scores[0] and not any(key.startswith("teacher") for key in checkpoint()["agent"])
