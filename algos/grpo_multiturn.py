# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium>=1.3", "numpy", "pydantic>=2", "tyro>=1", "tensorboard", "tqdm", "filelock"]
# ///
"""GRPO over several turns: a language model talks to a tool or an environment, and only its own tokens are trained.

An episode is one sequence: the prompt, a reply, the environment's message, another reply, and so on. The messages are
context only. The model did not choose them, so they are masked out of the loss. All its own tokens share one advantage.

Shao et al. 2024, DeepSeekMath: Pushing the Limits of Mathematical Reasoning in Open Language Models,
https://arxiv.org/abs/2402.03300
Jin et al. 2025, Search-R1: Training LLMs to Reason and Leverage Search Engines with Reinforcement Learning,
https://arxiv.org/abs/2503.09516

Repeat:
  1. Draw some rows, and play a group of episodes from each, every one in an environment of its own.
  2. Each of the model's tokens gets its episode's return, relative to the group, as its advantage.
  3. For each minibatch, take a gradient step on the clipped objective, less β times the KL from the reference.

Beyond the papers: the gradient is clipped, the learning rate falls linearly, and dropout is off. The tiny transformer
is pretrained here on games in which the guesses are random. So it knows how to take a turn, and not how to use a hint.

    python grpo_multiturn.py --run-dir runs/guessing
    python grpo_multiturn.py --play runs/guessing --render
"""

import copy
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError
from torch import Tensor, nn

Fraction = Annotated[float, Field(ge=0, le=1)]
Row = dict[str, Any]  # a prompt, and the columns that go with it


def without_rounding(log_ratio: Tensor) -> Tensor:
    """0 where |x| < 1e-4, with the gradient still 1. Equal weights can differ by rounding, which Adam would follow."""
    return log_ratio - (log_ratio * (log_ratio.abs() < 1e-4)).detach()


def group_advantages(reward: Tensor, dr_grpo: bool) -> Tensor:
    """A = (r - mean r) / (std r + 1e-4) within each row of [prompts, group], by the sample's std.

    Dr. GRPO does not divide, as that gives most weight to the prompts that are too easy or too hard.
    """
    gain = reward - reward[:, :1]  # so that equal rewards give exactly 0, which their rounded mean would not
    centred = gain - gain.mean(dim=1, keepdim=True)
    return centred if dr_grpo else centred / (gain.std(dim=1, keepdim=True) + 1e-4)


def clipped_token_losses(log_ratio: Tensor, advantage: Tensor, clip_coef: float, clip_high: float) -> Tensor:
    """-min(ρ A, clip(ρ, 1 - ε, 1 + ε_high) A), with ρ = π / π_old. log_ratio is [batch, tokens], and A is [batch]."""
    ratio, advantage = log_ratio.exp(), advantage.unsqueeze(-1)
    return -torch.min(ratio * advantage, ratio.clamp(1 - clip_coef, 1 + clip_high) * advantage)


def reference_kl(log_prob: Tensor, reference_log_prob: Tensor) -> Tensor:
    """π_ref / π - log(π_ref / π) - 1 for each token: never negative, and KL(π ‖ π_ref) on average under π."""
    log_ratio = without_rounding(reference_log_prob - log_prob)
    return log_ratio.exp() - log_ratio - 1


def completion_mean(x: Tensor, mask: Tensor, fixed_length: int | None) -> Tensor:
    """E[Σ_t x_t / |y|], over the tokens of [batch, tokens] that the mask marks.

    Dr. GRPO puts a fixed length for |y|, as otherwise a wrong completion is punished less for each token it adds.
    """
    return ((x * mask).sum(dim=1) / (fixed_length or mask.sum(dim=1))).mean()


class Hyperparameters(BaseModel):
    """Trains a language model with GRPO, in conversations with an environment."""

    data: str | Path | None = None  # A JSON Lines file with a `prompt` in each row. By default, numbers to guess.
    prompt_column: str = "prompt"  # The file's name for the prompts.
    total_timesteps: PositiveInt = 20_000  # The budget of episodes; 2,048 with --model.
    model: str | Path | None = None  # A Hugging Face causal model, by name or folder. By default, a tiny transformer.
    environment: str = "Guessing"  # file.py:Class, made with (prompt, **columns), with a method step(reply).
    max_turns: PositiveInt = 3  # The most replies in an episode.
    learning_rate: PositiveFloat = 3e-3  # Adam's step size; 1e-5 with --model, and 1e-4 with --lora-rank.
    lora_rank: NonNegativeInt = 0  # With --model: train LoRA adapters of this rank, and not all the weights.
    anneal_lr: bool = True  # Lower the learning rate linearly to 0 over the budget.
    num_prompts: PositiveInt = 14  # Rows in each round.
    group_size: Annotated[int, Field(ge=2)] = 8  # Episodes from each row.
    update_epochs: PositiveInt = 1  # Passes over a round's episodes.
    num_minibatches: PositiveInt = 2  # Gradient steps in each pass. More take less memory.
    clip_coef: PositiveFloat = 0.2  # ε, how far a token's probability ratio may move from 1 and still earn credit.
    kl_coef: NonNegativeFloat = 0.03  # β, the weight of the KL from the first model; 0 keeps no copy of it.
    dr_grpo: bool = True  # Divide neither by a group's standard deviation nor by an episode's own length.
    max_grad_norm: PositiveFloat = 1.0  # The gradient is scaled down to this length if it is longer.
    max_new_tokens: PositiveInt = 2  # The most tokens in one reply; 64 with --model or --data.
    embedding_size: Annotated[int, Field(gt=0, multiple_of=4)] = 48  # The width of the tiny transformer.
    hidden_sizes: list[PositiveInt] = [96, 96]  # The tiny transformer has a block for each, with a perceptron so wide.
    pretrain_updates: NonNegativeInt = 100  # Updates of the tiny transformer on its corpus; none with --data.
    validation_fraction: Fraction = 0.1  # The share of the prompts that is held out for evaluation.

    def model_post_init(self, context: Any) -> None:
        """The defaults above suit the tiny transformer on its own task."""
        others = {"max_new_tokens": 64} if self.model or self.data else dict[str, float]()
        others |= {"learning_rate": 1e-4 if self.lora_rank else 1e-5, "total_timesteps": 2048} if self.model else {}
        vars(self).update({name: value for name, value in others.items() if name not in self.model_fields_set})


class UsageError(gym.error.Error, ValueError): ...  # a mistake that the user can mend, shown without a traceback


def require(condition: object, complaint: str, error: type[Exception] = UsageError) -> None:
    if not condition:
        raise error(complaint)


def as_numbers(name: str, batch: Sequence[Any], shape: tuple[int, ...] = (), finite: bool = True) -> np.ndarray:
    """A copy as [batch, *shape]. An item of the batch may be a number, a list, an array or a tensor."""
    try:
        x = np.concatenate([batch] if hasattr(batch, "ndim") else batch, None, dtype=float).reshape(len(batch), *shape)
    except (TypeError, ValueError):
        raise UsageError(f"The {name} must be numeric, with shape {shape}, and not {batch!r:.100}.") from None
    require(not finite or np.isfinite(x).all(), f"The {name} is not finite.", FloatingPointError)
    return x


class Block(nn.Module):
    """Causal self-attention with four heads, then a perceptron. Each reads a LayerNorm of x, and adds to x."""

    def __init__(self, width: int, hidden_size: int) -> None:
        super().__init__()
        self.query_key_value = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.perceptron = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden_size), nn.ReLU(),
                                        nn.Linear(hidden_size, width))

    def forward(self, x: Tensor, visible: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        """The new x, and the keys and values so far as [2, batch, heads, tokens, width / heads]."""
        heads = self.query_key_value(x).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        key, value = cache = heads[1:] if past is None else torch.cat([past, heads[1:]], dim=-2)
        attended = nn.functional.scaled_dot_product_attention(heads[0], key, value, visible)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.perceptron(x), cache


class TinyTransformer(nn.Module):
    """A language model of bytes.

    This file uses a model only through `context`, `end_tokens` and the methods below. Any module that has them can
    take its place, as a Hugging Face model does with --model.
    """

    context, end_tokens = 512, (256,)

    def __init__(self, width: int, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(257, width), nn.Embedding(self.context, width)
        self.blocks = nn.ModuleList(Block(width, size) for size in hidden_sizes)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 257))
        for embedding in (self.tokens, self.places):
            nn.init.normal_(embedding.weight, std=0.1)

    def encode_prompt(self, prompt: Any) -> list[int]:
        require(isinstance(prompt, str), "The prompt and the replies must be text, as the model has no chat template.")
        return list(prompt.encode())

    def encode_pair(self, prompt: Any, reply: Any) -> tuple[list[int], list[int]]:
        return self.encode_prompt(prompt), [*self.encode_prompt(reply), *self.end_tokens]

    def decode(self, tokens: list[int]) -> str:
        return bytes(tokens).decode(errors="replace")

    def forward(self, tokens: Tensor, real: Tensor, cache: Any, keep: int) -> tuple[Tensor, Any]:
        """The logits that follow each of the last `keep` tokens, and the new cache.

        tokens are those that the cache lacks. `real` is [batch, all tokens], and false for padding.
        """
        count, index = tokens.shape[1], torch.arange(real.shape[1], device=real.device)
        x = self.tokens(tokens) + self.places((real.cumsum(dim=1) - 1).clamp(min=0)[:, -count:])
        visible = (index < index[-count:, None]) & real[:, None, None] | (index == index[-count:, None])
        caches = []
        for block, past in zip(self.blocks, cache or [None] * len(self.blocks), strict=True):
            x, present = block(x, visible, past)
            caches.append(present)
        return self.head(x[:, -keep:]), caches


class Texts(NamedTuple):
    """Prompts, padded on the left, and their completions, padded on the right. The masks are false for padding."""

    prompt: Tensor
    prompt_mask: Tensor
    completion: Tensor
    completion_mask: Tensor  # true for the end token too


@torch.no_grad()
def generate(model: Any, prompt: Tensor, prompt_mask: Tensor, max_new_tokens: int,
             greedy: bool) -> tuple[Texts, Tensor]:
    """Completes each prompt. Also returns log π of each new token, which is 0 for padding."""
    tokens, real, cache, log_probs = prompt, prompt_mask, None, list[Tensor]()
    goes_on, end_tokens = torch.ones_like(prompt_mask[:, :1]), prompt.new_tensor(model.end_tokens)
    while len(log_probs) < max_new_tokens and goes_on.any():
        logits, cache = model(tokens if cache is None else tokens[:, -1:], real, cache, 1)
        log_prob = logits[:, 0].log_softmax(dim=-1)
        gumbel = 0 if greedy else -torch.empty_like(log_prob).exponential_().clamp_(min=1e-20).log_()  # for a sample
        token = (log_prob + gumbel).argmax(dim=-1, keepdim=True)
        log_probs.append(log_prob.gather(-1, token) * goes_on)
        tokens, real = torch.cat([tokens, token], dim=1), torch.cat([real, goes_on], dim=1)
        goes_on = goes_on & ~torch.isin(token, end_tokens)
    start = prompt.shape[1]
    return Texts(prompt, prompt_mask, tokens[:, start:], real[:, start:]), torch.cat(log_probs, dim=1)


def completion_log_probs(model: Any, texts: Texts) -> Tensor:
    """log π(y_t | x, y_<t) as [batch, tokens], and 0 for padding. The logits at one token are for the next."""
    tokens = torch.cat([texts.prompt, texts.completion[:, :-1]], dim=1)
    real = torch.cat([texts.prompt_mask, texts.completion_mask[:, :-1]], dim=1)
    logits, _ = model(tokens, real, None, texts.completion.shape[1])
    log_prob = logits.log_softmax(dim=-1).gather(-1, texts.completion.unsqueeze(-1)).squeeze(-1)
    return log_prob * texts.completion_mask


def padded(model: nn.Module, rows: Sequence[list[int]], left: bool) -> tuple[Tensor, Tensor]:
    """[batch, tokens] on the model's device, and the mask that is false for padding."""
    lengths = torch.tensor([[len(row)] for row in rows])
    index = torch.arange(width := int(lengths.max()))
    mask = index >= width - lengths if left else index < lengths
    tokens = torch.zeros(mask.shape, dtype=torch.long).masked_scatter(mask, torch.tensor([*chain(*rows)]))
    device = next(model.parameters()).device
    return tokens.to(device), mask.to(device)


def prompt_tokens(model: Any, tokens: list[int], new_tokens: int) -> list[int]:
    """The same tokens, if they leave room for a completion."""
    require(tokens, "The prompt has no tokens.")
    require(len(tokens) + new_tokens <= model.context, f"A prompt of {len(tokens):,} tokens and a completion of up to "
            f"{new_tokens:,} exceed the model's context of {model.context:,}.")
    return tokens


def encode_prompts(model: Any, prompts: Sequence[Any], new_tokens: int) -> tuple[Tensor, Tensor]:
    return padded(model, [prompt_tokens(model, model.encode_prompt(x), new_tokens) for x in prompts], left=True)


def decode_completions(model: Any, texts: Texts) -> list[str]:
    return [model.decode([token for token in tokens[real].tolist() if token not in model.end_tokens])
            for tokens, real in zip(texts.completion, texts.completion_mask, strict=True)]


class Guessing:
    """The default task. Find a digit from 1 to 7. A wrong guess gets a hint, and three guesses are just enough."""

    def __init__(self, prompt: str, secret: int) -> None:
        self.secret = str(secret)

    def step(self, reply: str) -> tuple[str, float, bool]:
        """The message for the model, the reward, and whether the episode is over."""
        return "<" if self.secret < reply else ">", float(reply == self.secret), reply == self.secret


def guessing_rows() -> list[Row]:
    return [{"prompt": "?", "secret": secret} for secret in range(1, 8)]


def pretrain_on_games(model: Any, updates: int) -> None:
    """Maximum likelihood, on games of three random guesses, with random hints."""
    print(f"Pretraining the tiny transformer for {updates:,} updates.", flush=True)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for done in range(updates):
        optimizer.param_groups[0]["lr"] = 5e-3 * (1 - done / updates)
        turns = [model.encode_pair(random.choice("<>"), random.choice("1234567")) for _ in range(3 * 32)]
        games = torch.tensor([hint + reply for hint, reply in turns]).view(32, -1)[:, 1:].tolist()
        texts = Texts(*encode_prompts(model, ["?"] * 32, 0), *padded(model, games, left=False))
        (-completion_log_probs(model, texts).mean()).backward()
        optimizer.step()
        optimizer.zero_grad()


def split_rows(rows: Sequence[Row], fraction: float) -> tuple[list[Row], list[Row]]:
    """The rows to train on, and those held out. Rows with the same prompt stay together."""
    prompts = sorted({str(row["prompt"]) for row in rows})
    unseen = set(random.Random(0).sample(prompts, int(fraction * len(prompts))))
    require(len(unseen) < len(prompts), f"--validation-fraction {fraction} leaves no row for training.")
    training = [row for row in rows if str(row["prompt"]) not in unseen]
    return training, [row for row in rows if str(row["prompt"]) in unseen]


def rows_in_epochs(rows: Sequence[Row], seed: int, taken: int) -> Iterator[Row]:
    """The rows that follow the first `taken`, without end. Each epoch has them all, in an order that the seed fixes."""
    epoch, first = divmod(taken, len(rows))
    while True:
        for i in np.random.default_rng([seed, epoch]).permutation(len(rows))[first:]:
            yield rows[i]
        epoch, first = epoch + 1, 0


def other_columns(row: Row) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name not in ("prompt", "completion")}


class Episode:
    """One conversation, in the tokens that were sampled. Text that is tokenised again can give other tokens."""

    def __init__(self, model: Any, make_env: Callable, row: Row) -> None:
        self.prompt, self.total, self.is_over = model.encode_prompt(row["prompt"]), 0.0, False
        row = copy.deepcopy(row)  # an environment may edit it
        self.env = make_env(row["prompt"], **other_columns(row))
        self.tokens, self.is_own, self.log_probs = list[int](), list[bool](), list[float]()
        self.turns = list[str]()  # the replies and the messages, as text

    def add(self, tokens: list[int], log_probs: list[float] | None = None) -> None:
        """Only the model's own tokens have log-probabilities."""
        self.tokens += tokens
        self.is_own += [log_probs is not None] * len(tokens)
        self.log_probs += log_probs or [0.0] * len(tokens)

    def answer(self, model: Any, reply: str, room: int) -> None:
        """Has the environment answer. The episode ends too if the context lacks `room` for another reply."""
        outcome = self.env.step(reply)
        require(isinstance(outcome, tuple) and len(outcome) == 3 and (outcome[2] or isinstance(outcome[0], str)),
                f"The environment's step must return (message, reward, done), and not {outcome!r:.80}.")
        message, reward, done = outcome
        self.total += as_numbers(f"reward for {reply!r:.80}", [reward]).item()
        self.turns += [reply] if done else [reply, message]
        closing = [] if self.tokens[-1] in model.end_tokens else [model.end_tokens[0]]  # for a reply that was cut
        context = [] if done else closing + getattr(model, "encode_turn", model.encode_prompt)(message)
        self.is_over = done or len(self.prompt + self.tokens + context) + room > model.context
        self.add([] if self.is_over else context)


def reference_for(model: Any, lora_rank: int) -> nn.Module:
    """A frozen copy. With LoRA the model is its own reference, when its adapters are switched off."""
    return model.without_adapters() if lora_rank else copy.deepcopy(model).requires_grad_(False)


class Agent(nn.Module):
    def __init__(self, args: Hyperparameters, observation_space: Any = None, action_space: Any = None,
                 model: nn.Module | None = None) -> None:
        """Text needs no spaces. `model` takes the place of the tiny transformer."""
        super().__init__()
        require(model is not None or not args.model, f"Open {args.model}, and give it to Agent as `model`.")
        require(args.model or not args.lora_rank, "--lora-rank needs --model.")
        self.model: Any = TinyTransformer(args.embedding_size, args.hidden_sizes) if model is None else model
        self.max_new_tokens, self.max_turns = args.max_new_tokens, args.max_turns

    def converse(self, make_env: Callable, rows: Sequence[Row], greedy: bool = True) -> list[Episode]:
        """An episode from each row. Those that are not over take their turns in one batch."""
        episodes = [Episode(self.model, make_env, row) for row in rows]
        for turns_left in reversed(range(self.max_turns)):
            if not (active := [episode for episode in episodes if not episode.is_over]):
                break
            history = padded(self.model, [episode.prompt + episode.tokens for episode in active], left=True)
            texts, log_probs = generate(self.model, *history, self.max_new_tokens, greedy)
            for i, (episode, reply) in enumerate(zip(active, decode_completions(self.model, texts), strict=True)):
                real = texts.completion_mask[i]
                episode.add(texts.completion[i, real].tolist(), log_probs[i, real].tolist())
                episode.answer(self.model, reply, room=self.max_new_tokens if turns_left else self.model.context)
        return episodes

    def act_on_many(self, prompts: Sequence[Any], greedy: bool = True) -> list[str]:
        prompt, mask = encode_prompts(self.model, prompts, self.max_new_tokens)
        return decode_completions(self.model, generate(self.model, prompt, mask, self.max_new_tokens, greedy)[0])

    def act(self, prompt: Any, greedy: bool = True) -> str:
        """One reply to a prompt, or with a chat model to a conversation."""
        return self.act_on_many([prompt], greedy)[0]


def minibatches(tensors: Sequence[Tensor], epochs: int, count: int) -> Iterator[tuple[Tensor, ...]]:
    """In each epoch, shuffles the [steps, envs, ...] tensors alike and deals them into `count` minibatches."""
    rows = [tensor.flatten(0, 1) for tensor in tensors]
    for _ in range(epochs):
        order = torch.randperm(len(rows[0]), device=rows[0].device)
        yield from zip(*(tensor[order].tensor_split(count) for tensor in rows), strict=True)


def update(agent: Agent, reference: nn.Module, optimizer: torch.optim.Optimizer, args: Hyperparameters, texts: Texts,
           is_own: Tensor, old_log_prob: Tensor, advantage: Tensor) -> dict[str, Tensor]:
    fixed_length = args.max_turns * args.max_new_tokens if args.dr_grpo else None
    log_prob = completion_log_probs(agent.model, texts) * is_own  # the environment's tokens are seen, and not trained
    token_losses = clipped_token_losses(log_prob - old_log_prob, advantage, args.clip_coef, args.clip_coef)
    losses = {"policy_loss": completion_mean(token_losses, is_own, fixed_length)}
    if args.kl_coef:
        kl = reference_kl(log_prob, completion_log_probs(reference, texts) * is_own)
        losses["kl"] = completion_mean(kl, is_own, fixed_length)

    optimizer.zero_grad()
    (losses["policy_loss"] + args.kl_coef * losses.get("kl", 0)).backward()
    nn.utils.clip_grad_norm_(agent.parameters(), args.max_grad_norm)
    optimizer.step()
    return losses


def learn(run: "Run", args: Hyperparameters) -> None:
    """`run` counts steps, logs, evaluates and saves. It is below the line, where nothing affects the learning."""
    agent, shape, size = run.agent, (args.num_prompts, args.group_size), args.num_prompts * args.group_size
    require(args.num_minibatches <= size <= args.total_timesteps,
            f"--num-prompts × --group-size is {size}, and must lie between --num-minibatches and --total-timesteps.")
    if run.has_new_agent and not (args.model or args.data):
        pretrain_on_games(agent.model, args.pretrain_updates)
    reference = reference_for(agent.model, args.lora_rank) if args.kl_coef else nn.Module()
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, fused=True)
    coming_rows = rows_in_epochs(run.task.training, run.args.seed, taken=run.steps // args.group_size)

    with run.training(reference=reference, optimizer=optimizer):
        while run.continues(size):
            if args.anneal_lr:
                optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - run.steps / args.total_timesteps)

            # 1. Play a group of episodes from each row.
            rows = [row for row in islice(coming_rows, args.num_prompts) for _ in range(args.group_size)]
            episodes = agent.converse(run.task.make_env, rows, greedy=False)
            texts = Texts(*padded(agent.model, [episode.prompt for episode in episodes], left=True),
                          *padded(agent.model, [episode.tokens for episode in episodes], left=False))
            is_own = nn.utils.rnn.pad_sequence([torch.tensor(x.is_own) for x in episodes], batch_first=True)
            old_log_probs = nn.utils.rnn.pad_sequence([torch.tensor(x.log_probs) for x in episodes], batch_first=True)

            # 2. Score them against their group.
            returns = [episode.total for episode in episodes]
            advantages = group_advantages(torch.tensor(returns, dtype=torch.double).view(shape), args.dr_grpo)

            # 3. Take the gradient steps.
            columns = advantages.flatten().float(), old_log_probs, is_own, *texts
            batch = [x.to(run.device).unflatten(0, shape) for x in columns]
            for advantage, old_log_prob, own, *parts in minibatches(batch, args.update_epochs, args.num_minibatches):
                losses = update(agent, reference, optimizer, args, Texts(*parts), own, old_log_prob, advantage)
            run.note_completions(rows, [episode.turns for episode in episodes], returns, is_own.sum(dim=1).tolist())
            run.log(losses)


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
import contextlib
import importlib.util
import json
import math
import os
import shlex
import signal
import sys
import time
import zipfile
import zlib

import filelock
import tyro
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "grpo_multiturn"  # written into checkpoints, so that a renamed copy still opens them
PROGRESS = ("steps", "train_seconds", "eval_returns", "metrics", "eval_step", "recent_returns")  # what a Run saves


class Args(Hyperparameters, extra="forbid", allow_inf_nan=False):
    seed: Annotated[int, Field(ge=0, le=2**62)] = 1  # The same seed gives the same run on a CPU.
    run_dir: str | Path | None = None  # The folder to write; by default a new one under runs/.
    resume: str | Path | None = None  # Continue this run folder with its saved settings.
    init_from: str | Path | None = None  # Start a new run from the agent of this run folder or .pt file.
    play: str | None = None  # Evaluate this run folder or .pt file instead of training.
    render: bool = False  # With --play: print each held-out conversation.
    eval_every: NonNegativeInt = 4_000  # Steps between evaluations, from step 0; 0 evaluates only then and at the end.
    eval_episodes: NonNegativeInt = 200  # The most held-out rows in an evaluation; 0 never evaluates.
    eval_envs: NonNegativeInt = 0  # Rows that an evaluation takes at once; 0 means 16.
    eval_greedy: bool = True  # Take the best action in evaluation and --play, and not a sampled one.
    stop_return: float | None = None  # Stop at this mean return of an evaluation or, with none, of 100 episodes.
    checkpoint_every: NonNegativeFloat = 60.0  # Seconds between checkpoints.
    device: str = "auto"  # cpu, cuda, cuda:N, mps, or auto, which takes a GPU for --model or layers of 512 or wider.
    num_threads: Annotated[int, Field(ge=1, le=1024)] = 1  # CPU threads for PyTorch. More slow runs side by side.

    def model_post_init(self, context: Any) -> None:
        """A real model is slow to evaluate and to save. Paths become absolute, so that a run opens from any folder."""
        super().model_post_init(context)
        others = {"eval_every": 512, "checkpoint_every": 600.0} if self.model else {}
        vars(self).update({name: value for name, value in others.items() if name not in self.model_fields_set})
        vars(self).update({x: os.path.abspath(p) for x, p in self if x in ("data", "model") and p and Path(p).exists()})

    @property
    def env_id(self) -> str:
        return Path(self.data).name if self.data else "guessing"


def extra(name: str, needed: bool = True) -> Any:
    """A module for what only some runs need. It is installed with PlainRL, and in a checkout it lies by this file."""
    sys.path += {os.path.dirname(extra.__code__.co_filename)} - set(sys.path)
    found = importlib.util.find_spec("plainrl_extras")
    require(found or not needed, f"This needs plainrl_extras.{name}. Install the plainrl package, which has it.")
    return found and importlib.import_module(f"plainrl_extras.{name}")


@contextlib.contextmanager
def seeded(seed: int, threads: int = 1) -> Iterator[None]:
    """Seeds the global generators, and afterwards leaves them as they were. Rounding depends on the threads too."""
    with contextlib.ExitStack() as undo, torch.random.fork_rng(range(torch.cuda.device_count())):
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.manual_seed(seed)
        torch.set_num_threads(threads)
        yield


def make_agent(args: Args) -> Agent:
    return Agent(args, model=extra("hugging_face").Pretrained(str(args.model), args.lora_rank) if args.model else None)


def choose_device(args: Args) -> str:
    is_large = args.model or max(args.hidden_sizes, default=0) >= 512
    return args.device if args.device != "auto" else "cuda" if is_large and torch.cuda.is_available() else "cpu"


def read_rows(args: Args, default_task: Callable[[], list[Row]]) -> dict[str, Row]:
    """The rows of the file, or of the default task, each under its place."""
    columns = {name.removesuffix("_column"): column for name, column in args if name.endswith("_column")}
    return extra("json_lines").read_rows(str(args.data), columns) if args.data else {
        f"Row {n} of the default task": row for n, row in enumerate(default_task(), start=1)}


def check_rows(rows: dict[str, Row], subject: str, check: Callable[[Row], Any]) -> None:
    for place, row in rows.items():
        try:
            check(row)
        except Exception as error:  # a chat template raises errors of its own
            raise UsageError(f"{place} does not suit {subject}. {error}") from error


class Task:
    """The rows and their environment. A bad row is refused here, before any training."""

    def __init__(self, args: Args, model: nn.Module) -> None:
        rows = read_rows(args, guessing_rows)
        require(not args.data or args.environment != "Guessing", "Name the class for --data with --environment.")
        self.make_env = Guessing if args.environment == "Guessing" else extra("user_code").find(
            "--environment", args.environment, rows, ("prompt",))
        check_rows(rows, "the model", lambda row: encode_prompts(model, [row["prompt"]], args.max_new_tokens))
        self.training, self.held_out = split_rows(list(rows.values()), args.validation_fraction)
        self.evaluated = random.Random(0).sample(evaluated := self.held_out or self.training, len(evaluated))
        self.checksum = zlib.crc32(json.dumps(list(rows.values()) if args.data else []).encode())


def evaluated_batches(task: Task, args: Args, on_step: Callable) -> Iterator[list[Row]]:
    rows, size = task.evaluated[:args.eval_episodes], args.eval_envs or 16
    for first in range(0, len(rows), size):
        yield rows[first:first + size]
        on_step()


def evaluate(agent: Agent, task: Task, args: Args, on_step: Callable) -> tuple[list[float], dict[str, float]]:
    """The return of an episode from each held-out row, and their mean number of replies."""
    with seeded(args.seed + 2**31, args.num_threads):
        episodes = [episode for rows in evaluated_batches(task, args, on_step)
                    for episode in agent.converse(task.make_env, rows, args.eval_greedy)]
    for episode in episodes if args.render else ():
        print(" → ".join(map(repr, episode.turns)), episode.total)
    return [x.total for x in episodes], {"replies": sum(len(x.turns[::2]) for x in episodes) / len(episodes)}


def plain(value: Any, array: Callable = torch.tensor) -> Any:
    """The value in a form that loads without pickle."""
    if isinstance(value, dict):
        return {plain(key): plain(item, array) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, array) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return array(value.copy()) if isinstance(value, np.ndarray) else value.item()
    require(isinstance(value, int | float | str | Tensor | Path | None), f"A run cannot hold a {type(value).__name__}.")
    return str(value) if isinstance(value, Path) else value


def write_atomically(path: Path, content: dict[str, Any]) -> None:
    """Replaces a .json or .pt file in one step, so that a crash or a full disk leaves the old one whole."""
    draft, content = path.with_suffix(".partial"), plain(content)
    draft.unlink(missing_ok=True)  # it may be a link
    try:
        with draft.open("xb") as file:
            file.write(json.dumps(content, indent=2).encode()) if path.suffix == ".json" else torch.save(content, file)
            file.flush()
            os.fsync(file.fileno())
    except (OSError, RuntimeError) as error:  # PyTorch reports a failed write as a RuntimeError
        draft.unlink(missing_ok=True)
        raise OSError(f"Cannot write {path}: {error.__context__ or error}. Any earlier one is whole.") from error
    draft.replace(path)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    file = Path(path, "checkpoint.pt") if Path(path).is_dir() else Path(path)
    try:
        require(not zipfile.ZipFile(file).testzip(), "a checksum is wrong")  # torch.load would not notice
        saved = torch.load(file, map_location="cpu", weights_only=True, mmap=os.name != "nt")
        require(saved["script"] == SCRIPT and saved["format"], f"it was written by {saved['script']}.py")
    except Exception as error:
        raise UsageError(f"{file} is damaged, or is no checkpoint of {SCRIPT}.py: {error!s:.80}") from error
    return saved if saved["format"] == 2 else extra("upgrade").upgrade(saved)


def flags_with_code(args: Args) -> dict[str, str]:
    """Those that name a function in a user's file, as they are typed."""
    return {name: f"--{name.replace('_', '-')} {shlex.quote(str(x))}" for name, x in args if ".py:" in str(x)}


def saved_args(saved: dict[str, Any], given: dict[str, Any]) -> Args:
    """A checkpoint's settings, under the flags that the user gave. A checkpoint never chooses code to run."""
    args = Args.model_validate(saved | dict.fromkeys(["run_dir", "resume", "init_from", "play"]) | given)
    for name, words in flags_with_code(args).items():
        require(name in given, f"This run calls code of its own. If you trust it, give {words} again.")
    for name in {*Hyperparameters.model_fields, "seed"} & given.keys() - {"total_timesteps", "data"}:
        require(not given.get("resume") or given[name] == saved.get(name), f"--{name} cannot change.".replace("_", "-"))
    return args


@torch.no_grad()
def conduct(agent: Agent, saved: dict[str, Any]) -> Tensor:
    """Some probabilities. A checkpoint holds them, so that its weights never run unnoticed in another network."""
    chances = agent.model(*padded(agent.model, [[1, 0, 1, 1]], left=True), None, 2)[0][0, :, :64].softmax(dim=-1).cpu()
    require(chances.allclose(saved.get("conduct", chances), 0.01, 1e-4, True), "The run had other networks or weights.")
    return chances


def load_agent(path: str | Path) -> Agent:
    """The agent of a run folder or of a .pt file, on the CPU and in eval() mode."""
    saved = read_checkpoint(path)
    agent = make_agent(Args(**saved["args"]))
    agent.load_state_dict(saved["agent"])
    conduct(agent.eval(), saved)
    return agent


class Run:
    """All that surrounds the learning: the run folder, logs, evaluation, checkpoints and signals."""

    def __init__(self, stack: contextlib.ExitStack, flags: dict[str, Any], callback: Any) -> None:
        resume, name = flags.get("resume"), f"runs/{SCRIPT}_{time.strftime('%Y%m%d-%H%M%S')}_{os.urandom(2).hex()}"
        self.stack, self.callback, self.folder = stack, callback, Path(resume or flags.get("run_dir") or name)
        if resume and self.folder.exists():
            self.lock_folder()  # first: what another process could still change is not worth reading
        self.require_no_run(resume)  # already, as opening or pretraining a model is slow
        origin = read_checkpoint(source) if (source := resume or flags.get("init_from")) else {}
        self.args = args = saved_args(origin["args"], flags) if resume else Args(**flags)
        self.saved, self.status, self.signalled_at, self.next_log = origin if resume else {}, "finished", math.inf, 0
        self.steps, self.train_seconds, self.eval_step, self.recent_returns = 0, 0.0, 0, list[float]()
        vars(self).update({name: origin[name] for name in PROGRESS if resume})
        if not resume or any(getattr(args, name) != origin["args"][name] for name in ("eval_episodes", "eval_greedy")):
            self.eval_returns, self.metrics = list[float](), dict[str, float]()
        self.device, self.has_new_agent, self.exports = choose_device(args), not origin, self.saved.get("exports", [])
        stack.enter_context(seeded(args.seed + self.steps, args.num_threads))
        self.agent = make_agent(args).to(self.device)
        self.agent.load_state_dict(origin.get("agent", self.agent.state_dict()))
        self.task, _ = Task(args, self.agent.model), conduct(self.agent, self.saved)
        require(not resume or origin["data"]["checksum"] in (self.task.checksum, None),
                "--data does not hold the data that this run began with.")

    def lock_folder(self) -> None:
        try:
            self.stack.enter_context(filelock.FileLock(self.folder / ".lock", blocking=False))
        except OSError as error:
            raise UsageError(f"Cannot lock {self.folder}. Is it a file, or is another process in it? {error}") from None

    def require_no_run(self, resume: Any = None) -> None:
        names = {"checkpoint.pt", "best.pt", "config.json", "result.json"} & {x.name for x in self.folder.glob("*")}
        require(resume or not names, f"{self.folder} holds a run. Choose another, or use --resume.")

    @contextlib.contextmanager
    def training(self, **parts: Any) -> Iterator[None]:
        """Surrounds the loop. The agent and `parts` (anything with a state_dict) are saved, and restored on resume."""
        args, task, self.parts, status = self.args, self.task, parts, "failed"
        for name in parts if self.saved else ():
            parts[name].load_state_dict(self.saved.pop(name))
        if not self.saved:
            self.lock_folder()
            self.require_no_run()
        for number in (2, 15, *(x for x in signal.Signals if "USR" in x.name and not signal.getsignal(x))):  # INT, TERM
            with contextlib.suppress(ValueError):  # only the main thread can catch signals; Slurm warns with a USR
                self.stack.callback(signal.signal, number, signal.signal(number, self.note_signal))
        self.save()
        versions = {"python": sys.version} | {x.__name__: str(x.__version__) for x in (torch, gym, np, tyro)}
        about = {"script": SCRIPT, "file": Path(extra.__code__.co_filename).name, "versions": versions}
        write_atomically(self.folder / "config.json", args.model_dump() | about)
        (self.folder / "result.json").unlink(missing_ok=True)
        self.events = self.stack.enter_context(SummaryWriter(self.folder, purge_step=self.steps + 1, max_queue=1000))
        print(f"Rows: {len(task.training):,} for training, and {len(task.held_out):,} held out.",
              "" if task.held_out else "So evaluation is on the training rows.")
        try:
            self.shown_at = time.monotonic()
            if args.eval_episodes and not self.steps:
                self.evaluate()
            self.clock = time.monotonic()
            yield
            self.save()
            if args.model:
                folder = extra("hugging_face").export(self.agent.model, self.folder, self.exports, self.save)
                print(f"The trained model is in {folder}, for from_pretrained.")
            status = self.status
        except (KeyboardInterrupt, SystemExit) as end:
            require(self.signalled_at < math.inf or type(end) is not SystemExit, "Something called exit.", RuntimeError)
            self.save()
            status = "interrupted"
            print(f'Saved. Continue with: python {sys.argv[0]} --resume "{self.folder}"',
                  *flags_with_code(args).values())
            raise
        finally:
            self.result = {"script": SCRIPT, "env_id": args.env_id, "seed": args.seed, "status": status} | {
                name: getattr(self, name) for name in ("steps", "train_seconds", "eval_returns", "metrics")}
            write_atomically(self.folder / "result.json", self.result)
            print(f"{status.capitalize()} at step {self.steps:,}. The run is in {self.folder}")

    def note_signal(self, number: int, _frame: object) -> None:
        self.signalled_at, self.ending = time.monotonic(), KeyboardInterrupt() if number == 2 else SystemExit(143)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait

    def attend(self, doing: str, patience: float = 0.0) -> None:
        if time.monotonic() > self.shown_at + 10:
            print(f"step {self.steps:>9,} of {self.args.total_timesteps:,}: {doing} in {self.folder}", flush=True)
            self.shown_at = time.monotonic()
        if time.monotonic() >= self.signalled_at + patience:
            raise self.ending

    def note_completions(self, rows: list[Row], completions: list[Any], rewards: list[float], lengths: list) -> None:
        self.steps, self.recent_returns = self.steps + len(rewards), [*self.recent_returns, *rewards][-100:]
        self.write_scalars({"episodic_return": np.mean(rewards), "episodic_length": np.mean(lengths)}, "charts/")
        lines = [json.dumps({"step": self.steps, "prompt": row["prompt"], "completion": text, "reward": reward}) + "\n"
                 for row, text, reward in zip(rows[:8], completions, rewards, strict=False)]
        self.events.add_text("completions", "    " + "    ".join(lines), self.steps)  # indented, so never as Markdown
        if (log := self.folder / "completions.jsonl").is_symlink() or (log.exists() and log.stat().st_nlink > 1):
            log.unlink()  # a link is never written through
        with log.open("a") as file:
            file.writelines(lines)

    def continues(self, steps: int) -> bool:
        """Whether to go on for `steps` more. Evaluates and saves when each is due."""
        args, before, is_spent = self.args, self.train_seconds, self.steps + steps > self.args.total_timesteps
        self.train_seconds += time.monotonic() - self.clock
        self.attend("training")
        if is_spent or self.train_seconds // (every := args.checkpoint_every or 1e-9) > before // every:
            self.save()
        is_due = args.eval_every and self.steps // args.eval_every > self.eval_step // args.eval_every
        if args.eval_episodes and (is_due or (is_spent and (self.eval_step < self.steps or not self.eval_returns))):
            self.evaluate()
        scores = self.eval_returns or (not args.eval_episodes and self.recent_returns[99:] and self.recent_returns)
        is_reached = scores and args.stop_return is not None and np.mean(scores) >= args.stop_return
        self.status = "solved" if is_reached or self.metrics.get("solved") == 1 else self.status
        self.clock = time.monotonic()  # training's clock stood still meanwhile
        return self.status == "finished" and not is_spent

    def write_scalars(self, scalars: dict[str, Any], prefix: str = "") -> None:
        for name, value in scalars.items():
            self.events.add_scalar(prefix + name, np.mean(value), self.steps)

    def log(self, losses: dict[str, Any]) -> None:
        """Takes floats and tensors. At most every 1,000 steps it writes them, and stops on one that is not finite."""
        if self.steps >= self.next_log:
            scalars = {f"losses/{name}": as_numbers(name, [torch.as_tensor(x).item()])[0] for name, x in losses.items()}
            self.write_scalars(scalars | {"charts/SPS": self.steps / self.train_seconds})
            self.next_log = self.steps + 1000

    def evaluate(self) -> None:
        modes, attend = {module: module.training for module in self.agent.modules()}, lambda: self.attend("evaluating")
        self.eval_returns, self.metrics = evaluate(self.agent.eval(), self.task, self.args, attend)
        self.eval_step, mean, best = self.steps, float(np.mean(self.eval_returns or math.nan)), -math.inf
        self.write_scalars(self.metrics | {"return": mean, "train_seconds": self.train_seconds}, "eval/")
        print(f"step {self.steps:>9,}  {self.train_seconds:6.0f} s  return {mean:8.2f}", self.metrics or "", flush=True)
        with contextlib.suppress(UsageError):  # a missing or damaged one is replaced
            best = read_checkpoint(self.folder / "best.pt")["eval_return"]
        if mean >= best:
            self.save("best.pt", {"eval_return": mean})
        with seeded(self.args.seed + self.steps, self.args.num_threads):  # apart from training's random numbers
            self.status = "stopped" if np.array(self.callback and self.callback(self)).tolist() is False else "finished"
        for module, mode in modes.items():
            module.training = mode

    def save(self, file: str = "checkpoint.pt", only: dict[str, Any] | None = None) -> None:
        as_numbers("agent's weight", [weight.sum().item() for weight in self.agent.state_dict().values()])
        head = {"format": 2, "script": SCRIPT, "args": self.args.model_dump(exclude={"run_dir", "resume", "init_from"}),
                "agent": self.agent.state_dict(), "data": {"checksum": self.task.checksum}, "exports": self.exports}
        state = (only or {key: x.state_dict() for key, x in self.parts.items()}) | {"conduct": conduct(self.agent, {})}
        write_atomically(self.folder / file, head | state | {name: getattr(self, name) for name in PROGRESS})


def train(args: Args, env: None = None, callback: Callable | None = None) -> dict[str, Any]:
    """Trains on --data, or on the default task, and returns the contents of result.json."""
    require(env is None, "This script has no environment. Give its prompts as `data`.")
    with contextlib.ExitStack() as stack:
        learn(run := Run(stack, plain(args.model_dump(exclude_unset=True)), callback), run.args)
    return run.result


def play(path: str, flags: dict[str, Any]) -> None:
    args = saved_args(read_checkpoint(path)["args"] | {"device": "auto"}, flags)
    agent = load_agent(path).to(choose_device(args))
    agent.max_new_tokens, agent.max_turns = args.max_new_tokens, args.max_turns
    args.eval_episodes = args.eval_episodes or 200
    task = Task(args, agent.model)
    returns, metrics = evaluate(agent, task, args, tqdm(unit=" batches", delay=5, leave=False).update)
    print(f"Mean return {np.mean(returns):.2f} ± {np.std(returns):.2f} over {len(returns)} rows", metrics)


def main() -> None:
    getattr(sys.stdout, "reconfigure", dict)(errors="replace")  # a pipe on Windows has no γ
    as_json = tyro.constructors.PrimitiveConstructorSpec(  # which reads 1e6 too
        1, "VALUE", lambda x: int(*x) if x[0].replace("_", "").isdigit() else json.loads(*x), bool, lambda x: [str(x)])
    rule = tyro.constructors.ConstructorRegistry()
    rule.primitive_rule(lambda flag: as_json if flag.type is int or flag.type_origin is dict else None)
    typed = {x.lstrip("-").partition("=")[0].replace("-", "_").removeprefix("no_") for x in sys.argv if x[:1] == "-"}
    raw: Any = type("Args", (Args,), {"__new__": lambda _, **flags: {x: flags[x] for x in typed & {*flags}}})
    try:
        args: Any = tyro.cli(Args if {"h", "help"} & typed else raw, description=Hyperparameters.__doc__, registry=rule)
        play(args["play"], args) if args.get("play") else train(Args(**args))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if isinstance(error, ValidationError):
            error = UsageError("--{loc[0]} cannot be {input!r}: {msg}.".format(**error.errors()[0]).replace("_", "-"))
        mistake = isinstance(error, gym.error.Error) or any(map(str(error).count, ("to alloc", "state_dict", "No mod")))
        if not mistake and type(error) not in (FloatingPointError, OSError, ChildProcessError):
            raise
        print("Error:", *str(error).split(), file=sys.stderr)
        sys.exit(2 if mistake else 1)


if __name__ == "__main__":
    main()
