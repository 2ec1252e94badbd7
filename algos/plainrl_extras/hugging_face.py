"""Hugging Face causal models in the place of the text scripts' tiny transformer, and their export."""

import hashlib
import inspect
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .errors import UsageError, require


class Pretrained(nn.Module):
    """A causal model and its tokenizer, by name or folder. No code that comes with a model is run."""

    def __init__(self, name: str) -> None:
        super().__init__()
        try:
            from transformers import AutoModelForCausalLM, AutoTokenizer
        except ImportError as error:
            raise UsageError('--model needs transformers: pip install "transformers>=5", or the llm extra.') from error
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self.network: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
        except (OSError, ValueError, ImportError) as error:
            raise UsageError(f"Cannot open --model {name}: {' '.join(str(error).split())[:300]}") from error
        ends = [self.tokenizer.eos_token_id, *np.ravel([self.network.generation_config.eos_token_id]).tolist()]
        self.end_tokens = tuple(token for token in ends if token is not None)
        require(self.end_tokens, f"--model {name} has no end token. Give its tokenizer an eos_token.")
        self.context = getattr(self.network.config.get_text_config(), "max_position_embeddings", None) or 2**62
        self.parameter_names = set(inspect.signature(self.network.forward).parameters)
        self.cache_name = "past_key_values" if "past_key_values" in self.parameter_names else "cache"  # by version

    def train(self, mode: bool = True) -> Any:
        """Dropout stays off, or two passes over one text would disagree."""
        return super().train(False)

    def encode(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False)["input_ids"]

    def encode_prompt(self, prompt: Any) -> list[int]:
        """Text goes through the chat template, if there is one, as the user's turn."""
        if not self.tokenizer.chat_template:
            require(isinstance(prompt, str), "The prompt must be text, as the model has no chat template.")
            return self.tokenizer(prompt)["input_ids"]
        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return self.encode(self.tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False))

    def decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True)

    def forward(self, tokens: Tensor, real: Tensor, cache: Any, keep: int) -> tuple[Tensor, Any]:
        """The logits that follow each of the last `keep` tokens, and the new cache.

        tokens are those that the cache lacks. `real` is [batch, all tokens], and false for padding.
        """
        optional = {"position_ids": (real.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.shape[1]:], "logits_to_keep": keep,
                    self.cache_name: cache, "use_cache": keep == 1}
        output = self.network(input_ids=tokens, attention_mask=real.long(),
                              **{name: value for name, value in optional.items() if name in self.parameter_names})
        return output.logits[:, -keep:], output.get(self.cache_name)


def fingerprint(folder: Path) -> str | None:
    """A hash of the names and contents of all that a folder holds. None if it is no folder, or has a link."""
    if folder.is_symlink() or not folder.is_dir():
        return None
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_symlink():
            return None
        digest.update(ascii(path.relative_to(folder).as_posix()).encode())
        if path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def export(model: Pretrained, folder: Path, written: list[str], save: Callable[[], Any]) -> Path:
    """Writes the model, for from_pretrained, to `model` in the folder, which gets it only when it is whole.

    `written` has the fingerprints of this run's exports, and only such a folder is replaced. If anything else has that
    name, the model goes to model-2, and so on. The new fingerprint is added, and `save` keeps it, before any renaming.
    """
    names = itertools.chain(["model"], (f"model-{number}" for number in itertools.count(2)))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        new = Path(scratch, "new")
        try:
            for part in (model.network, model.tokenizer):
                part.save_pretrained(new)
        except Exception as error:  # safetensors and tokenizers have errors of their own for a full disk
            raise OSError(f"Cannot write the model to {folder}: {error}. Resume the run to write it.") from error
        written.append(str(fingerprint(new)))
        save()
        target = next(path for path in map(folder.joinpath, names)
                      if not (path.is_symlink() or path.exists()) or fingerprint(path) in written)
        if target.exists():
            target.rename(Path(scratch, "old"))
        return new.rename(target)
