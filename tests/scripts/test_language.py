"""grpo and dpo: rows, rewards, and Hugging Face models, of which the tests make tiny ones."""

import json
from itertools import islice
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from exemptions import LANGUAGE
from kit import among, assert_refused, only, weights

from algos.plainrl_extras import json_lines
from algos.plainrl_extras.hugging_face import Pretrained

both = among(LANGUAGE)
ROWS = [{"prompt": "a " * (n % 3) + f"n{n}", "chosen": "b c", "rejected": "c" + " a" * (n % 4), "answer": "b c"}
        for n in range(20)]
TEMPLATE = "{% for turn in messages %}{{ turn.role }} {{ turn.content }} {% endfor %}" \
           "{% if add_generation_prompt %}assistant{% endif %}"
WORDS = ["?", "END", "a", "b", "c", "user", "assistant", "system"]


def write_rows(rows=ROWS, file="rows.jsonl"):
    Path(file).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def tiny_model(kind="llama", template=TEMPLATE):
    """Like many real ones, it has no padding token."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="END", chat_template=template)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(WORDS), hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2,
        max_position_embeddings=100, bos_token_id=1, eos_token_id=1, initializer_range=0.3)
    for part in (tokenizer, transformers.AutoModelForCausalLM.from_config(config)):
        part.save_pretrained("base")
    return "base"


def test_a_file_as_people_save_it_reads_as_a_clean_one():
    rows = [row | {"chosen": "é\u2028ü"} for row in ROWS]
    text = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    Path("saved.jsonl").write_bytes(text.encode("utf-8-sig"))
    assert list(json_lines.read_rows("saved.jsonl", ["prompt"]).values()) == rows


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
    assert widths == [6, 1, 1, 1, 1, 1] and not texts.completion_mask.all()
    torch.testing.assert_close(script.completion_log_probs(model, texts), log_probs)
    for prompt, prompt_mask, completion, mask, log_prob in zip(*texts, log_probs, strict=True):
        assert 1 not in completion[mask][:-1] and (mask.all() or completion[mask][-1] == 1)
        tokens = torch.cat([prompt[prompt_mask], completion[mask]]).unsqueeze(0)
        labels = tokens.masked_fill(torch.arange(tokens.shape[1]) < prompt_mask.sum(), -100)
        assert -log_prob.sum() / mask.sum() == pytest.approx(model.network(tokens, labels=labels).loss.item(), abs=1e-4)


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


def trl_trainer(kind, rows, options, **config):
    import datasets
    import trl

    tokenizer = transformers.AutoTokenizer.from_pretrained("base", pad_token="?")
    args = getattr(trl, f"{kind}Config")("trl", use_cpu=True, bf16=False, report_to=[], **config)
    return getattr(trl, f"{kind}Trainer")("base", args=args, train_dataset=datasets.Dataset.from_list(rows),
                                          processing_class=tokenizer, **options)


def nudge(*networks):
    """Moves them alike, away from their reference."""
    for network in networks:
        torch.manual_seed(1)
        for weight in network.parameters():
            weight.data += 0.05 * torch.randn_like(weight)


@pytest.mark.slow
@only("dpo")
def test_the_loss_is_that_of_trl(script):
    agent = script.make_agent(script.Args(model=tiny_model(template=None), beta=0.3))
    rows = [{name: f" {row[name]} " for name in ("prompt", "chosen", "rejected")} for row in ROWS[:6]]
    trainer = trl_trainer("DPO", rows, {}, beta=0.3)
    nudge(agent.model, trainer.model)
    theirs = trainer.compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset))).item()
    assert script.preference_loss(*agent.pair_rewards(rows)).item() == pytest.approx(theirs, abs=1e-4)
    assert abs(theirs - 0.6931) > 0.01


@pytest.mark.slow
@only("grpo")
@pytest.mark.parametrize(("loss_type", "fixed_length"), [("grpo", None), ("dr_grpo", 6)])
def test_the_loss_is_that_of_trl_with_and_without_the_corrections(script, loss_type, fixed_length):
    model = Pretrained(tiny_model(template=None))
    trainer = trl_trainer("GRPO", ROWS, {"reward_funcs": lambda completions, **_: [0.0] * len(completions)},
                          beta=0.1, loss_type=loss_type, max_completion_length=6, use_bias_correction_kl=False)
    texts, old = script.generate(model, *script.encode_prompts(model, ["a", "b c a"] * 4, 6), 6, False)
    nudge(model, trainer.model)
    advantage, log_prob = torch.randn(8), script.completion_log_probs(model, texts)
    losses = script.clipped_token_losses(log_prob - old, advantage, 0.2) + 0.1 * script.reference_kl(log_prob, old)
    trainer.current_gradient_accumulation_steps = 1
    theirs = trainer.compute_loss(trainer.model, {
        "prompt_ids": texts.prompt, "prompt_mask": texts.prompt_mask.long(), "completion_ids": texts.completion,
        "completion_mask": texts.completion_mask.long(), "advantages": advantage, "old_per_token_logps": old,
        "ref_per_token_logps": old, "num_items_in_batch": texts.completion_mask.sum()})
    ours = script.completion_mean(losses, texts.completion_mask, fixed_length)
    assert ours.item() == pytest.approx(theirs.item(), abs=1e-4)
