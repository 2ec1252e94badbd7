"""Tiny Hugging Face models, and rows for them."""

import json
from pathlib import Path

import tokenizers
import transformers

ROWS = [{"prompt": "a " * (n % 3) + f"n{n}", "chosen": "b c", "rejected": "c" + " a" * (n % 4), "answer": "b c"}
        for n in range(20)]
TEMPLATE = "{% for turn in messages %}{{ turn.role }} {{ turn.content }} {% endfor %}" \
           "{% if add_generation_prompt %}assistant{% endif %}"
WORDS = ["?", "END", "a", "b", "c", "user", "assistant", "system"]


def write_rows(rows=ROWS, file="rows.jsonl"):
    Path(file).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def tiny_model(kind="llama", template=TEMPLATE, folder="base"):
    """Like many real ones, it has no padding token."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="END", chat_template=template)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(WORDS), hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2,
        max_position_embeddings=100, bos_token_id=1, eos_token_id=1, initializer_range=0.3)
    for part in (tokenizer, transformers.AutoModelForCausalLM.from_config(config)):
        part.save_pretrained(folder)
    return folder
