"""Language models"""

import inspect
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from .above import TEXT_COLUMNS, Texts, completion_log_probs
from .checkpoints import load_agent
from .errors import UsageError, require, require_memory
from .evaluation import evaluate, listed
from .flags import Args
from .flags import choose_device as choose_by_width
from .run import Run
from .texts import attempts_at_sorting, evaluated_batches


class Pretrained(nn.Module):
    """A Hugging Face causal model and its tokenizer. No code that comes with a model is run."""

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
        if not self.tokenizer.chat_template:
            return self.tokenizer(prompt)["input_ids"]
        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return self.encode(self.tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False))

    def decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True)

    def forward(self, tokens: Tensor, real: Tensor, cache: Any, keep: int) -> tuple[Tensor, Any]:
        """As TinyTransformer's."""
        optional = {"position_ids": (real.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.shape[1]:], "logits_to_keep": keep,
                    self.cache_name: cache, "use_cache": keep == 1}
        output = self.network(input_ids=tokens, attention_mask=real.long(),
                              **{name: value for name, value in optional.items() if name in self.parameter_names})
        return output.logits[:, -keep:], output.get(self.cache_name)


def padded(model: nn.Module, rows: Sequence[list[int]], left: bool) -> tuple[Tensor, Tensor]:
    """[batch, tokens], and the mask that is false for padding."""
    lengths = torch.tensor(list(map(len, rows))).unsqueeze(1)
    index = torch.arange(width := int(lengths.max()))
    mask = index >= width - lengths if left else index < lengths
    tokens = torch.zeros(mask.shape, dtype=torch.long).masked_scatter(mask, torch.tensor([x for r in rows for x in r]))
    device = next(model.parameters()).device
    return tokens.to(device), mask.to(device)


def prompt_tokens(model: Any, prompt: Any, new_tokens: int) -> list[int]:
    require(isinstance(prompt, str) or (isinstance(model, Pretrained) and model.tokenizer.chat_template),
            "The prompt must be text, as the model has no chat template for a conversation.")
    tokens = model.encode_prompt(prompt)
    require(tokens, "The prompt has no tokens.")
    require(len(tokens) + new_tokens <= model.context, f"A prompt of {len(tokens):,} tokens and a completion of up to "
            f"{new_tokens:,} exceed the model's context of {model.context:,}.")
    return tokens


def encode_prompts(model: Any, prompts: Sequence[Any], new_tokens: int) -> tuple[Tensor, Tensor]:
    return padded(model, [prompt_tokens(model, prompt, new_tokens) for prompt in prompts], left=True)


def encode_texts(model: Any, pairs: Sequence[tuple[Any, str]]) -> Texts:
    """From prompts with their completions, which get the end token."""
    completions = [[*model.encode(text), model.end_tokens[0]] for _, text in pairs]
    prompts = [prompt_tokens(model, pair[0], len(tokens)) for pair, tokens in zip(pairs, completions, strict=True)]
    return Texts(*padded(model, prompts, left=True), *padded(model, completions, left=False))


def decode_completions(model: Any, texts: Texts) -> list[str]:
    return [model.decode([token for token in tokens[real].tolist() if token not in model.end_tokens])
            for tokens, real in zip(texts.completion, texts.completion_mask, strict=True)]


def pretrain(model: Any, args: Args) -> None:
    """Maximum likelihood, on the training prompts with any of `attempts_at_sorting`."""
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    print(f"Pretraining the tiny transformer for {args.pretrain_updates:,} updates.", flush=True)
    for update in tqdm(range(args.pretrain_updates), disable=None, leave=False):
        optimizer.param_groups[0]["lr"] = 5e-3 * (1 - update / args.pretrain_updates)
        prompts = [row["prompt"] for row in random.choices(args.splits[0], k=64)]
        texts = encode_texts(model, [(prompt, random.choice(attempts_at_sorting(prompt[:-1]))) for prompt in prompts])
        optimizer.zero_grad()
        (-completion_log_probs(model, texts).sum() / texts.completion_mask.sum()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    optimizer.zero_grad()


def require_rows_fit(model: Any, args: Args) -> None:
    for row in (row for rows in args.splits for row in rows) if args.data else args.splits[0][:20]:
        lengths = [len(model.encode(row[name])) + 1 for name in TEXT_COLUMNS if name != "prompt"]
        try:
            prompt_tokens(model, row["prompt"], max(lengths, default=args.max_new_tokens))
        except Exception as error:  # a chat template raises errors of its own
            raise UsageError(f"{row.place} does not suit the model. {error}") from error


def prepare_model(run: "Run", model: Any) -> None:
    require_rows_fit(model, run.args)
    require_memory(16 * sum(weight.numel() for weight in model.parameters()), "the size of --model")
    if not (run.origin or run.args.model or run.args.data):
        pretrain(model, run.args)


def fit_to_text(args: Args, round_size: int, round_flags: str) -> None:
    """The flags' own defaults suit the tiny transformer on its own task."""
    others: dict[str, Any] = {"max_new_tokens": 64} if args.model or args.data else {}
    if args.model:
        others |= {"learning_rate": 1e-5, "total_timesteps": 2048, "eval_every": 512, "checkpoint_every": 600.0}
    vars(args).update({name: value for name, value in others.items() if name not in args.given and not args.resume})
    require(args.total_timesteps >= round_size, f"--total-timesteps {args.total_timesteps} is too small for one "
            f"update: raise it to {round_flags} = {round_size}, or lower that.")
    require_memory(round_size * 4 * (257 + args.embedding_size), round_flags)
    require_memory(64 * args.embedding_size**2, "--embedding-size")
    require(args.splits[0], f"--validation-fraction {args.validation_fraction} leaves no row for training.")
    args.eval_episodes = min(args.eval_episodes, len(args.splits[1]))


def choose_device(args: Args) -> torch.device:
    wanted = args.model and args.device == "auto" and torch.cuda.is_available()
    return torch.device("cuda") if wanted else choose_by_width(args)


def save_model(run: "Run") -> None:
    """Writes a Hugging Face model to model/ in the run folder, which it gets only when it is whole."""
    if isinstance(model := run.agent.model, Pretrained):
        run.save()
        with tempfile.TemporaryDirectory(dir=run.folder) as folder:
            for part in (model.network, model.tokenizer):
                part.save_pretrained(Path(folder, "new"))
            if (old := run.folder / "model").is_symlink() or old.exists():
                old.rename(Path(folder, "old"))
            Path(folder, "new").rename(old)
        run.say(f"The trained model is in {old}, for from_pretrained.")


def play(args: Args, path: str) -> None:
    agent, args.eval_episodes = load_agent(path).to(choose_device(args)), args.eval_episodes or Args.eval_episodes
    agent.max_new_tokens = args.max_new_tokens
    require_rows_fit(agent.model, args)
    returns, metrics = evaluate(agent, args)
    for rows in evaluated_batches(args) if args.render else ():
        for row, text in zip(rows, agent.act_on_many([row["prompt"] for row in rows], args.eval_greedy), strict=True):
            print(f"{row['prompt']!r} → {text!r}")
    print(f"Mean return {np.mean(returns):.2f} ± {np.std(returns):.2f} over {len(returns)} rows{listed(metrics)}")
