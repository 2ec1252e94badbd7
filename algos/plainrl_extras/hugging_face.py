"""Hugging Face causal models in the place of the text scripts' tiny transformer, and their export."""

import contextlib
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

from .adapters import Adapters
from .chat import Chat
from .errors import UsageError, require

CACHE_NAMES = ("past_key_values", "cache_params", "cache")


class Pretrained(nn.Module):
    """A causal model and its tokenizer, by name or folder. No code that comes with a model is run."""

    def __init__(self, name: str, lora_rank: int = 0) -> None:
        super().__init__()
        try:
            from transformers import AutoModelForCausalLM, AutoTokenizer
        except ImportError as error:
            raise UsageError('--model needs transformers: pip install -U transformers, or the llm extra.') from error
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self.network: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
        except (OSError, ValueError, ImportError) as error:
            raise UsageError(f"Cannot open --model {name}: {' '.join(str(error).split())[:300]}") from error
        ends = [self.tokenizer.eos_token_id, *np.ravel([self.network.generation_config.eos_token_id]).tolist()]
        self.chat = Chat(self.tokenizer, [token for token in ends if token is not None])
        self.end_tokens, self.encode_prompt = self.chat.end_tokens, self.chat.prompt
        self.encode_pair, self.encode_turn = self.chat.pair, self.chat.turn
        require(self.end_tokens, f"--model {name} has no end token. Give its tokenizer an eos_token.")
        self.context = getattr(self.network.config.get_text_config(), "max_position_embeddings", None) or 2**62
        self.parameter_names = set(inspect.signature(self.network.forward).parameters)
        self.cache_name = next((x for x in CACHE_NAMES if x in self.parameter_names), "")
        self.choose_path(name)
        self.adapters = Adapters(self.network, lora_rank) if lora_rank else None
        if lora_rank:
            self.freeze()

    def train(self, mode: bool = True) -> Any:
        """Dropout stays off, or two passes over one text would disagree."""
        return super().train(False)

    def freeze(self) -> "Pretrained":
        """The network's own weights then stay as they are, so a checkpoint leaves them out."""
        self.network.requires_grad_(False)
        self.register_state_dict_post_hook(leave_network_out)
        self.register_load_state_dict_pre_hook(keep_network)
        return self

    def without_adapters(self) -> nn.Module:
        return Unadapted(self)

    def decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True)

    def forward(self, tokens: Tensor, real: Tensor, cache: Any, keep: int) -> tuple[Tensor, Any]:
        """The logits that follow each of the last `keep` tokens, and the new cache.

        tokens are those that the cache lacks. `real` is [batch, all tokens], and false for padding.
        """
        if self.shares_cache:
            return self.run_distinct(tokens, real, cache, keep)
        if self.uses_cache:
            return self.run(tokens, real, cache, keep, use_cache=keep == 1 and not torch.is_grad_enabled())
        tokens = tokens if cache is None else torch.cat([cache, tokens], dim=1)  # the cache is then only the tokens
        if self.takes_padding:
            return self.run(tokens, real, None, keep)[0], tokens
        starts = real.int().argmax(dim=1).tolist()
        return torch.cat([self.run(tokens[i, None, start:], real[i, None, start:], None, keep)[0]
                          for i, start in enumerate(starts)]), tokens

    def run(self, tokens: Tensor, real: Tensor, cache: Any, keep: int, use_cache: bool = False) -> tuple[Tensor, Any]:
        optional = {"position_ids": (real.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.shape[1]:], "logits_to_keep": keep,
                    self.cache_name: cache, "use_cache": use_cache}
        output = self.network(input_ids=tokens, attention_mask=real.long(),
                              **{name: value for name, value in optional.items() if name in self.parameter_names})
        return output.logits[:, -keep:], output.get(self.cache_name)

    def run_distinct(self, tokens: Tensor, real: Tensor, cache: Any, keep: int) -> tuple[Tensor, Any]:
        """Computes texts that begin alike only once, as a group's completions do. The gradient is the same.

        The cache is the network's, which has a row for each distinct text, and each text's row in it.
        """
        past, place = cache or (None, torch.zeros(len(tokens), dtype=torch.long, device=tokens.device))
        parts = [(tokens[:, :-keep], real[:, :-keep], 1)] if tokens.shape[1] > keep else []
        for part, seen, kept in [*parts, (tokens[:, -keep:], real, keep)]:
            rows = torch.cat([place[:, None], part, seen], dim=1).cpu().numpy()
            first, inverse = (tokens.new_tensor(x).flatten() for x in np.unique(rows, True, True, axis=0)[1:])
            if past is not None:
                past.reorder_cache(place[first])
            (logits, past), place = self.run(part[first], seen[first], past, kept, use_cache=True), inverse
        return logits[place], (past, place)

    @torch.no_grad()
    def choose_path(self, name: str) -> None:
        """Takes the quickest way to generate that gives the log-probabilities with which each text alone is scored."""
        tokens = torch.randint(min(len(self.tokenizer), 1000), (3, 12), generator=torch.Generator().manual_seed(0))
        tokens[2, :10], real = tokens[1, :10], torch.arange(12) >= torch.tensor([[0], [5], [5]])
        self.shares_cache = self.uses_cache = self.takes_padding = False
        expected = self(tokens, real, None, 4)[0].log_softmax(dim=-1)
        for refused in range(4):
            self.shares_cache, self.uses_cache, self.takes_padding = (refused <= i for i in range(3))
            with contextlib.suppress(RuntimeError, ValueError, TypeError, IndexError, AttributeError):
                steps = [self(tokens[:, :9], real[:, :9], None, 1)]
                if self.shares_cache and {type(x).__name__ for x in steps[0][1][0].layers} != {"DynamicLayer"}:
                    continue  # another kind may be written in place, which a gradient cannot pass through
                for end in (10, 11, 12):
                    steps.append(self(tokens[:, end - 1:end], real[:, :end], steps[-1][1], 1))
                found = torch.cat([logits for logits, _ in steps], dim=1), self(tokens, real, None, 4)[0]
                if all(torch.allclose(x.log_softmax(dim=-1), expected, rtol=1e-4, atol=1e-3) for x in found):
                    return
        raise UsageError(f"In --model {name}, a token's logits depend on the tokens after it. It must be causal.")


def leave_network_out(_model: nn.Module, state: dict[str, Any], prefix: str, _metadata: Any) -> None:
    for key in [key for key in state if key.startswith(prefix + "network.")]:
        del state[key]


def keep_network(model: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    state.update(model.network.state_dict(prefix=prefix + "network."))


class Unadapted(nn.Module):
    """A model without its adapters, which is the model that it began as. It has no weights of its own."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.run, self.switched_off = model.forward, model.adapters.switched_off

    @torch.no_grad()
    def forward(self, *inputs: Any) -> tuple[Tensor, Any]:
        with self.switched_off():
            return self.run(*inputs)


def open_teacher(name: str, student: Pretrained) -> Pretrained:
    teacher = Pretrained(name).freeze()
    require(teacher.tokenizer.get_vocab().items() >= student.tokenizer.get_vocab().items(),
            f"--teacher {name} has another vocabulary than --model. Take two models of one family.")
    return teacher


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
            with model.adapters.merged() if model.adapters else contextlib.nullcontext():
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
