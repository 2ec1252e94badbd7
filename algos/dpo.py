# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium>=1.3", "tyro>=0.9.20", "tensorboard>=2.18", "numpy>=1.26",
#                 "tqdm>=4.66", "pydantic>=2.7", "filelock>=3.20.1", "transformers>=5"]
# ///
"""Direct preference optimisation (DPO): a language model learns from pairs of a better and a worse completion.

The policy that best trades a reward against its KL from a reference is π ∝ π_ref exp(r / β). So every policy implies a
reward, β log(π / π_ref), and fitting that to the preferences trains the policy, with no sampling and no reward model.

Rafailov et al. 2023, Direct Preference Optimization: Your Language Model is Secretly a Reward Model,
https://arxiv.org/abs/2305.18290

Keep a copy of the first model as the reference. Repeat:
  1. Draw some pairs.
  2. Give each completion its implicit reward, β log(π / π_ref).
  3. Take a gradient step on -log σ(the chosen one's reward - the rejected one's).

Beyond the paper: the optimiser is Adam, with a rate that falls linearly and no warm-up. The gradient is clipped, and
dropout is off. The model is not first tuned on the chosen completions, so start from one that can already answer.
The tiny transformer is pretrained here, on a corpus that sorts digits a quarter of the time.

    python dpo.py --model HuggingFaceTB/SmolLM2-135M-Instruct --data pairs.jsonl --run-dir runs/a
    python dpo.py --play runs/a --render
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import gymnasium as gym
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn


def implicit_reward(log_prob: Tensor, reference_log_prob: Tensor, beta: float) -> Tensor:
    """r = β log(π(y|x) / π_ref(y|x)) as [batch], from each token's log-probability in [batch, tokens]."""
    return beta * (log_prob - reference_log_prob).sum(dim=1)


def preference_loss(chosen_reward: Tensor, rejected_reward: Tensor) -> Tensor:
    """L = -E[log σ(r_chosen - r_rejected)]: in Bradley and Terry's model, that σ is the chance of the preference."""
    return -nn.functional.logsigmoid(chosen_reward - rejected_reward).mean()


def clip_gradient(parameters: Iterable[Tensor], max_norm: float) -> None:
    """g ← g min(1, max_norm / ‖g‖), for the gradient g of all the parameters together."""
    nn.utils.clip_grad_norm_(parameters, max_norm)


Fraction = Annotated[float, Field(ge=0, le=1)]


@dataclass(kw_only=True)
class Hyperparameters:
    """Trains a language model with DPO, on pairs of a chosen and a rejected completion."""

    learning_rate: PositiveFloat = 3e-4
    """Adam's step size; 1e-5 with --model."""
    anneal_lr: bool = True
    """Lower the learning rate linearly to 0 over the budget."""
    beta: PositiveFloat = 0.1
    """β: the higher, the nearer the model stays to the reference."""
    batch_size: PositiveInt = 16
    """Pairs in each update."""
    max_grad_norm: PositiveFloat = 1.0
    """The bound on the gradient's length."""
    max_new_tokens: PositiveInt = 8
    """The most tokens that are generated for a prompt; 64 with --model or --data."""
    model: str | None = None
    """A Hugging Face causal model, by name or folder, in the place of the tiny transformer."""
    embedding_size: Annotated[int, Field(gt=0, multiple_of=4)] = 48
    """The width of the tiny transformer."""
    hidden_sizes: Sequence[PositiveInt] = (96, 96)
    """The tiny transformer has a block for each, with a perceptron of that width."""
    pretrain_updates: NonNegativeInt = 1_500
    """Updates of the tiny transformer on a corpus in which a quarter of the answers are right. None with --data."""
    data: str | None = None
    """A JSON Lines file, with `prompt`, `chosen` and `rejected` in each row. By default the task is to sort digits."""
    validation_fraction: Fraction = 0.1
    """The share of the prompts that is held out for evaluation."""

    total_timesteps: PositiveInt = 8_000
    """The budget of pairs to learn from, repeats included; 2,048 with --model."""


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
    """A language model of bytes. `Pretrained`, below the line, gives a Hugging Face model the same methods."""

    context, end_tokens = 512, (256,)

    def __init__(self, width: int, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(257, width), nn.Embedding(self.context, width)
        self.blocks = nn.ModuleList(Block(width, size) for size in hidden_sizes)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 257))
        for embedding in (self.tokens, self.places):
            nn.init.normal_(embedding.weight, std=0.1)

    def encode(self, text: str) -> list[int]:
        return list(text.encode())

    encode_prompt = encode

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
        gumbel = 0 if greedy else -torch.empty_like(log_prob).exponential_().log()  # makes the argmax a sample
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


class Agent(nn.Module):
    def __init__(self, args: Hyperparameters, observation_space: gym.Space, action_space: gym.Space) -> None:
        super().__init__()
        self.max_new_tokens = args.max_new_tokens
        self.model = Pretrained(args.model) if args.model else TinyTransformer(args.embedding_size, args.hidden_sizes)
        self.beta, self.reference = args.beta, copy.deepcopy(self.model).requires_grad_(False)

    def forward(self, texts: Texts) -> Tensor:
        """Each completion's implicit reward."""
        log_probs = completion_log_probs(self.model, texts), completion_log_probs(self.reference, texts)
        return implicit_reward(*log_probs, self.beta)

    def pair_rewards(self, rows: Sequence[dict[str, Any]]) -> tuple[Tensor, ...]:
        """Those of the chosen completions, and those of the rejected ones."""
        pairs = [(row["prompt"], row[side]) for side in ("chosen", "rejected") for row in rows]
        return self(encode_texts(self.model, pairs)).chunk(2)

    @torch.inference_mode()
    def reward(self, prompt: Any, completion: str) -> float:
        """The implicit reward. Only its differences between completions of one prompt have a meaning."""
        return self(encode_texts(self.model, [(prompt, completion)])).item()

    def act_on_many(self, prompts: Sequence[Any], greedy: bool = True) -> list[str]:
        prompt, mask = encode_prompts(self.model, prompts, self.max_new_tokens)
        return decode_completions(self.model, generate(self.model, prompt, mask, self.max_new_tokens, greedy)[0])

    def act(self, prompt: Any, greedy: bool = True) -> str:
        """The completion of one prompt."""
        return self.act_on_many([prompt], greedy)[0]


def train(args: "Args", env: Callable | None = None, callback: Callable | None = None) -> dict[str, Any]:
    """Trains an agent and returns the contents of result.json."""
    run = Run(args, env, callback)  # counts steps, logs, evaluates and saves; below the line, with the rows of --data
    args = run.args  # on --resume, the saved settings
    agent = Agent(args, run.observation_space, run.action_space).to(run.device)
    prepare_model(run, agent.model)  # sees that the rows fit it, and pretrains the tiny one
    agent.reference.load_state_dict(agent.model.state_dict())
    optimizer = torch.optim.Adam(agent.model.parameters(), args.learning_rate, fused=True)

    with run.training(agent, optimizer=optimizer, data=data_stamp(run)):
        evaluate_start(run)
        while run.continues(args.batch_size):
            if args.anneal_lr:
                optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - run.steps / args.total_timesteps)

            # 1. Draw some pairs.
            rows = next_rows(args, run.steps, args.batch_size)

            # 2. Give each completion its implicit reward.
            chosen, rejected = agent.pair_rewards(rows)

            # 3. Make the preferences more likely.
            loss = preference_loss(chosen, rejected)
            optimizer.zero_grad()
            loss.backward()
            clip_gradient(agent.model.parameters(), args.max_grad_norm)
            optimizer.step()
            run.steps += len(rows)
            run.log({"preference_loss": loss, "chosen_reward": chosen.mean(), "rejected_reward": rejected.mean()})
        save_model(run)
    return run.result


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
# Stamped from PlainRL's algos/_support/ by `make stamp`. In a copy it is ordinary code, and yours to edit.

import atexit
import contextlib
import errno
import functools
import gc
import inspect
import json
import math
import os
import random
import re
import shlex
import signal
import sys
import tempfile
import threading
import time
import traceback
import zipfile
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import ClassVar, Self, cast, get_origin

import filelock
import numpy as np
import tyro
from gymnasium import spaces
from pydantic import NonNegativeFloat, TypeAdapter, ValidationError
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "dpo"  # written into checkpoints, so that a renamed copy still opens them


# ── Refusals
class UsageError(ValueError):
    """A mistake that the user can mend. The command line prints it without a traceback."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise UsageError(complaint)


def require_finite(name: str, values: Any, step: int) -> None:
    if 0 in np.isfinite(values).tobytes():  # as `not all()`, and several times quicker on small arrays
        raise FloatingPointError(f"The {name} is not finite at step {step}.")


def require_memory(size: int, flags: str = "--buffer-size") -> None:
    complaint = f"This run needs at least {size / 1e9:,.1f} GB of memory, which it cannot have. Lower {flags}."
    require(not hasattr(os, "sysconf") or size < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), complaint)
    try:
        np.empty(size, np.uint8)  # touches no page, but meets a limit such as `ulimit -v`
    except MemoryError:
        raise UsageError(complaint) from None


def as_number(name: str, value: Any) -> Any:
    array = np.asarray(value.tolist() if isinstance(value, Tensor) else value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"{name} must be a number, not {value!r}.")
    return array.item()


def plain(value: Any, name: str, as_json: bool = False) -> Any:
    """The value in a form that loads without pickle."""
    if type(value) in (type(None), bool, int, float, str):
        return value
    if isinstance(value, dict):
        converted = copy.copy(value) if hasattr(value, "_metadata") else {}  # a state dict has its modules' versions
        converted.update({plain(key, name): plain(item, f"{name}[{key!r}]", as_json) for key, item in value.items()})
        return converted
    if isinstance(value, list | tuple):
        return (list if as_json or isinstance(value, list) else tuple)(plain(item, name, as_json) for item in value)
    if not as_json and (torch.is_tensor(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")):
        return value if torch.is_tensor(value) else torch.from_numpy(value.copy())
    require(isinstance(value, np.ndarray | np.generic | Tensor | Path), f"{name} cannot be saved: it is {type(value)}.")
    return str(value) if isinstance(value, Path) else plain(value.tolist(), name, as_json)


# ── Flags
LIMITS = {"num_envs": 100_000, "num_threads": 1024, "num_workers": 1024, "stop_return": math.inf}
FREE_FLAGS = ("total_timesteps", "device", "num_threads", "async_envs", "run_dir", "eval_every", "eval_episodes",
              "eval_envs", "eval_greedy", "checkpoint_every", "stop_return", "resume", "data", "test_data",
              "compile", "bfloat16")  # may change on --resume


@dataclass(kw_only=True)
class Args(Hyperparameters):
    seed: NonNegativeInt = 1
    """The same seed gives the same run on a CPU."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    num_threads: PositiveInt = 1
    """CPU threads for PyTorch. More can help a run that is alone, and badly slow runs side by side."""
    run_dir: str | None = None
    """The folder to write; by default a new one under runs/."""
    eval_every: NonNegativeInt = 4_000
    """Steps between evaluations, of which the first is at step 0; 0 evaluates only at the start and the end."""
    eval_episodes: NonNegativeInt = 200
    """The most held-out rows in an evaluation; 0 never evaluates."""
    eval_envs: NonNegativeInt = 0
    """Rows that an evaluation takes at once; 0 means 16."""
    eval_greedy: bool = True
    """Take the best action in evaluation and --play, and not a sampled one."""
    checkpoint_every: NonNegativeFloat = 60.0
    """Seconds between checkpoints."""
    stop_return: float | None = None
    """Stop at the first evaluation whose mean reaches this."""
    init_from: str | None = None
    """Start a new run from the agent of this run folder or .pt file."""
    resume: str | None = None
    """Continue this run folder with its saved settings."""
    play: str | None = None
    """Evaluate this run folder or .pt file instead of training."""
    render: bool = False
    """With --play: print each held-out prompt with its completion."""

    former: ClassVar[dict[str, Any]] = {}  # for a checkpoint older than a flag, if its default changes behaviour
    given = cast(Any, ())  # the flags that the user gave: a resumed run takes the others from its checkpoint
    home = cast(Any, None)  # where a saved run began, and so where its environment may lie
    factory = cast(Any, None)  # the `env` that `train` was given
    cleanup = cast(Any, None)  # see closing_its_run
    env_kwargs: ClassVar[dict[str, Any]] = {}  # the run support reads these two, which have no meaning for text
    video: ClassVar[None] = None

    def __new__(cls, **flags: Any) -> Self:
        args = super().__new__(cls)
        args.given = tuple(flags)
        return args

    def __post_init__(self) -> None:  # so that the run opens from any folder
        self.data = self.data and os.path.abspath(self.data)
        self.model = os.path.abspath(self.model) if self.model and os.path.isdir(self.model) else self.model

    @property
    def env_id(self) -> str:
        return Path(self.data).name if self.data else "sorting"

    @cached_property
    def splits(self) -> tuple[list["Row"], list["Row"]]:
        """The rows for training, and those for evaluation."""
        return split_rows(read_json_lines(self.data) if self.data else sorting_rows(), self.validation_fraction)


def as_flag(name: Any) -> str:
    return "--" + name.replace("_", "-")


def checked(flags: dict[str, Any]) -> Args:
    """The flags as JSON values, with each in its range, and 1e6 a whole number."""
    flags = {name: json.loads(value) if name == "env_kwargs" and isinstance(value, str)
             else plain(value, as_flag(name), as_json=True) for name, value in flags.items()}
    try:
        args = TypeAdapter(Args).validate_python(flags)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"{as_flag(problem['loc'][0])} cannot be {problem['input']!r}: {problem['msg']}.") from None
    for name, value in vars(args).items():
        limit = LIMITS.get(name, 2**62 if isinstance(value, int) else 1e300)
        require(not isinstance(value, int | float) or abs(value) <= limit,
                f"{as_flag(name)} cannot be {value}: its limit is {limit:,}.")
    return args


def given_flags(args: Args) -> dict[str, Any]:
    flags, defaults = asdict(checked(asdict(args))), asdict(checked(asdict(Args())))
    return {name: value for name, value in flags.items() if name in args.given or value != defaults[name]}


def same_environment(old: str, new: str) -> bool:
    """Its file may have moved, and one that came from Python may since have got an id."""
    return new == old or old.startswith("<") or (".py:" in old and Path(old).name == Path(new).name)


def saved_args(checkpoint: dict[str, Any], **given: Any) -> Args:
    """A checkpoint's settings, under the flags that the user gave. It has no say in what is written, or where."""
    saved = {name: value for name, value in ({"eval_envs": 1} | Args.former | checkpoint["args"]).items()
             if name not in ("run_dir", "resume", "play", "render", "video", "predict")}
    old_id, new_id = saved.get("env_id", ""), (saved | given).get("env_id", "")
    if "env_kwargs" in given and same_environment(old_id, new_id):
        given["env_kwargs"] = saved["env_kwargs"] | given["env_kwargs"]
    args = checked(saved | given)
    args.given, args.home = tuple(given), str(checkpoint["home"]) if new_id == old_id else None
    return args


def resumed_args(args: Args, checkpoint: dict[str, Any]) -> Args:
    """The saved settings, with the changes that resuming allows."""
    require(os.path.realpath(args.run_dir or str(args.resume)) == os.path.realpath(str(args.resume)),
            "--resume continues in the same folder. Leave out --run-dir, or copy the folder first.")
    args = saved_args(checkpoint, **given_flags(args) | {"run_dir": args.resume})
    for name, old in asdict(saved_args(checkpoint)).items():
        new = getattr(args, name)
        require(name in FREE_FLAGS or (same_environment(old, new) if name == "env_id" else new == old),
                f"{as_flag(name)} cannot change from {old} to {new} on --resume. Leave it out, or use --init-from.")
    require(args.total_timesteps >= checkpoint["steps"],
            f"--total-timesteps is below the {checkpoint['steps']} steps that this run has taken.")
    return args


def new_args(args: Args, origin: dict[str, Any]) -> Args:
    """A new run's settings. Those that give weights their meaning default to the ones that --init-from has saved."""
    if len(args.given) >= len(asdict(args)):  # as from dataclasses.replace, which passes on the defaults too
        args.given = ()
    saved = asdict(saved_args(origin)) if origin else {}
    given = given_flags(args)
    args = checked({name: saved[name] for name in ("norm_obs", "norm_reward", "layer_norm") if name in saved} | given)
    args.given = tuple(given)
    return args


def choose_by_width(args: Args) -> torch.device:
    if args.device == "auto":  # a small network spends longer reaching a GPU than computing on a CPU
        return torch.device("cuda" if max(args.hidden_sizes, default=0) >= 512 and torch.cuda.is_available() else "cpu")
    gpus = [f"cuda:{n}" for n in range(torch.cuda.device_count())]
    present = ["cpu", *(["cuda", *gpus] if gpus else []), *(["mps"] if torch.backends.mps.is_available() else [])]
    require(args.device in present, f"--device {args.device} is not available. Choose from auto, {', '.join(present)}.")
    return torch.device(args.device)


def require_room(args: Args, inputs: int) -> None:
    """Lower bounds: a weight has a gradient and two moments, and a row of a batch has its activations."""
    require_memory(16 * sum(m * n for m, n in pairwise(args.hidden_sizes)), "--hidden-sizes")
    rows = max(vars(args).get("batch_size", 1), vars(args).get("num_envs", 1) * vars(args).get("num_steps", 1))
    require_memory(rows * (inputs + 4 * sum(args.hidden_sizes)), "--num-envs, --num-steps or --batch-size")


# ── Spaces
def describe_space(space: gym.Space) -> tuple[str, dict[str, Any]]:
    """A space as plain data, so that an agent loads without its environment and without pickle."""
    if isinstance(space, spaces.Dict):
        return "Dict", {key: describe_space(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return "Tuple", {str(i): describe_space(part) for i, part in enumerate(space)}
    names = {"Box": "low high", "Discrete": "n start", "MultiDiscrete": "nvec start", "MultiBinary": "n"}
    kind = next((kind for kind in names if isinstance(space, getattr(spaces, kind))), "")
    require(kind, f"The space {space} does not fit a network. Wrap the environment so that it gives a Box.")
    return kind, {name: torch.tensor(np.array(getattr(space, name))) for name in names[kind].split()}


def require_same_spaces(known: Sequence[Any], env: Any) -> None:
    """`known` are described spaces. Gymnasium's == would overlook the order of keys, and a change of tiny bounds."""
    def same(a: Any, b: Any) -> bool:
        if isinstance(a, Tensor):  # another processor may round a bound otherwise
            return (a.shape, a.dtype) == (b.shape, b.dtype) and torch.allclose(a.double(), b.double(), 1e-6, atol=0)
        return (a[0], list(a[1])) == (b[0], list(b[1])) and all(map(same, a[1].values(), b[1].values()))

    for old, new in zip(known, (env.observation_space, env.action_space), strict=True):
        if not same(old, describe_space(new)):
            raise UsageError(f"The environment has other spaces than the run: {new}, not {rebuild_space(*old)}.")


def rebuild_space(kind: str, parts: dict[str, Any]) -> Any:
    if kind in ("Dict", "Tuple"):
        built = {key: rebuild_space(*part) for key, part in parts.items()}
        return spaces.Dict(list(built.items())) if kind == "Dict" else spaces.Tuple(built.values())
    first, *rest = (part.numpy()[()] for part in parts.values())  # [()] turns a 0-d array into a number
    if kind in ("Box", "MultiBinary"):
        return spaces.Box(first, rest[0], first.shape, first.dtype) if rest else spaces.MultiBinary(first.tolist())
    return (spaces.Discrete if kind == "Discrete" else spaces.MultiDiscrete)(first, start=rest[0], dtype=first.dtype)


# ── Environments
def close_envs(envs: list[Any], keep: int = 0) -> None:
    while len(envs) > keep:
        envs.pop().close()


# ── Checkpoints
def write_atomically(path: Path, content: dict[str, Any]) -> None:
    """Replaces a .json or .pt file in one step, so that a crash or a full disk leaves the old one whole."""
    partial, content = path.with_suffix(".partial"), plain(content, path.stem)
    try:
        partial.unlink(missing_ok=True)  # it may be a link
        with partial.open("xb") as file:
            file.write(json.dumps(content, indent=2).encode()) if path.suffix == ".json" else torch.save(content, file)
            file.flush()
            os.fsync(file.fileno())
        for _ in range(100):  # Windows refuses while a reader has the file open
            with contextlib.suppress(PermissionError):
                return os.replace(partial, path)
            time.sleep(0.1)
        os.replace(partial, path)
    except (OSError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError
        partial.unlink(missing_ok=True)
        raise OSError(f"Cannot write {path}: {error.__context__ or error}. Any earlier one is whole.") from error


def read_checkpoint(path: str | Path, mmap: bool = False) -> dict[str, Any]:
    file = Path(path, "checkpoint.pt") if Path(path).is_dir() else Path(path)
    require(file.is_file(), f"There is no {file}. Give the path of a run that has saved one, or start a new run.")
    try:
        with zipfile.ZipFile(file) as archive:
            require(archive.testzip() is None, "A checksum is wrong.")  # torch.load would not notice
        checkpoint = torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)
        script, file_format = checkpoint["script"], checkpoint["format"]
    except Exception as error:
        raise UsageError(f"{file} is damaged, or is not a PlainRL checkpoint. Use another copy of it.") from error
    require(script == SCRIPT, f"{file} was written by {script}.py. Open it with that script.")
    require(file_format == 1, f"{file} has format {file_format}, and this script reads format 1. Use a newer script.")
    return checkpoint


def restore(part: Any, state: dict[str, Any]) -> None:
    try:
        part.load_state_dict(state)
    except (RuntimeError, ValueError, KeyError) as error:
        raise UsageError(f"The checkpoint does not fit this {type(part).__name__}. Use the script, the data and the "
                         f"--hidden-sizes in its config.json. {' '.join(str(error).split())[:200]}") from error


def warm_start(agent: Agent, weights: dict[str, Any], parts: dict[str, Any]) -> None:
    """Gives the agent saved weights. A part that was a copy of one of its modules, as a target is, stays one."""
    copies = [(part, module) for part in parts.values() for module in agent.modules() if type(part) is type(module)
              and [x.sum() for x in part.parameters()] == [x.sum() for x in module.parameters()]]
    restore(agent, weights)
    for part, module in copies:
        part.load_state_dict(module.state_dict())


def load_agent(path: str | Path) -> Agent:
    """The agent of a run folder (its latest checkpoint) or of a .pt file, on the CPU and in eval() mode."""
    checkpoint = read_checkpoint(path)
    agent = Agent(saved_args(checkpoint), *(rebuild_space(*space) for space in checkpoint["spaces"]))
    restore(agent, checkpoint["agent"])
    return agent.eval()


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def random_states(device: torch.device) -> dict[str, Any]:
    name, keys, *rest = np.random.get_state()
    states = {"python": random.getstate(), "numpy": (name, np.asarray(keys).tolist(), *rest)}
    gpu = {} if device.type == "cpu" else {device.type: torch.get_device_module(device).get_rng_state(device)}
    return states | {"torch": torch.get_rng_state()} | gpu


def set_random_states(states: dict[str, Any], device: torch.device) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"])
    if device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)


# ── Evaluation and playback
def listed(metrics: dict[str, Any]) -> str:
    return "".join(f"  {name} {np.round(value, 3).tolist()}" for name, value in metrics.items())


# ── The run
class Run(contextlib.ExitStack):
    """All that surrounds the learning: flags, the run folder, logs, evaluation, checkpoints and signals."""

    def __init__(self, args: Args, env: Callable | None = None, callback: Callable | None = None) -> None:
        super().__init__()
        if args.cleanup is not None:
            args.cleanup.push(self)
        require(not (args.play or args.render or args.video), "--render and --video go with --play, not with training.")
        require(env is None or callable(env), "env must be a class or a function that makes environments, not one.")
        name = f"runs/{SCRIPT}_{time.strftime('%Y%m%d-%H%M%S')}_{os.urandom(2).hex()}"
        self.folder, self.file = Path(args.resume or args.run_dir or name), Path(globals().get("__file__", SCRIPT))
        self.lock = filelock.FileLock(self.folder / ".lock", blocking=False, thread_local=False)
        require(self.folder.is_dir() or not args.resume, f"--resume takes a run folder, and {self.folder} is none.")
        if self.folder.is_dir():  # a new one is made only when nothing is left to refuse
            self.claim_folder(args)
        self.saved = read_checkpoint(self.folder) if args.resume else {}
        self.origin = self.saved or (read_checkpoint(args.init_from) if args.init_from else {})
        self.args = args = resumed_args(args, self.saved) if self.saved else new_args(args, self.origin)
        if env is not None:
            vars(args).update(factory=env, env_id=f"<{getattr(env, '__name__', 'env').strip('<>')}>")
        self.device, self.on_evaluation = choose_device(args), callback
        self.callback(set_random_states, random_states(self.device), self.device)
        self.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(args.num_threads)
        seed_everything(args.seed)
        self.envs = [make_env(args)]  # training goes on to use this one, as a simulator may open only once
        self.callback(close_envs, self.envs)
        self.observation_space, self.action_space = self.envs[0].observation_space, self.envs[0].action_space
        if self.origin:
            require_same_spaces(self.origin["spaces"], self.envs[0])
        check_setup(args, self.observation_space, self.action_space)
        self.spaces = [describe_space(self.observation_space), describe_space(self.action_space)]
        require_room(args, spaces.flatdim(self.observation_space))
        self.steps, self.eval_step = self.saved.get("steps", 0), self.saved.get("eval_step", 0)
        self.eval_returns, self.metrics = self.saved.get("eval_returns", []), self.saved.get("metrics", {})
        if not args.eval_episodes or args.eval_greedy != self.saved.get("args", {}).get("eval_greedy", True):
            self.eval_returns, self.metrics = [], {}
        self.recent_returns, self.best_return = deque(self.saved.get("recent_returns", []), maxlen=100), -math.inf
        with contextlib.suppress(UsageError, KeyError):  # the next evaluation replaces a missing or damaged one
            self.best_return = read_checkpoint(self.folder / "best.pt")["eval_return"]
        self.next_log_step, self.stop_signal, self.stopped = 0, 0, False

    def claim_folder(self, args: Args) -> None:
        """Locks it first: what another process could still change is not worth reading."""
        try:
            if (self.folder / ".lock").is_symlink():
                (self.folder / ".lock").unlink()
            self.enter_context(self.lock)
        except filelock.Timeout:
            raise UsageError(f"Another process is training in {self.folder}. Stop it first.") from None
        except OSError as error:  # some network drives have no locks
            require(self.folder.is_dir(), f"Cannot create the run folder: {error}. Choose another --run-dir.")
        found = [name for name in ("checkpoint.pt", "best.pt", "config.json") if (self.folder / name).exists()]
        require(args.resume or not found, f"{self.folder} holds a run already. Choose another --run-dir"
                + (", or continue it with --resume." if "checkpoint.pt" in found else "."))

    @contextlib.contextmanager
    def training(self, agent: Agent, **parts: Any) -> Iterator[Any]:
        """Surrounds the loop. The agent and `parts` (anything with a state_dict) are saved, and restored on resume."""
        args, self.agent, self.parts, status = self.args, agent, {"agent": agent, **parts}, "failed"
        with self:
            if self.saved:
                for name, part in self.parts.items():
                    restore(part, self.saved.pop(name, {}))
                set_random_states(self.saved["random_states"], self.device)
            elif self.origin:
                warm_start(agent, self.origin["agent"], parts)
            self.origin, envs = {}, start_envs(self)
            self.open_folder()
            try:
                yield envs
                self.save()
                if not args.eval_episodes:
                    self.report()
                elif self.eval_step < self.steps or len(self.eval_returns) != args.eval_episodes:
                    self.evaluate()
                    self.save()
                status = "stopped" if self.stopped else "solved" if self.solved() else "finished"
            except (KeyboardInterrupt, SystemExit) as error:
                if isinstance(error, SystemExit) and not self.stop_signal:
                    raise RuntimeError("Something, perhaps the environment, called sys.exit in training.") from error
                self.save()
                status = "interrupted"
                again = [word for name in ("env_id", "reward") if ".py:" in getattr(args, name, "")
                         for word in (as_flag(name), getattr(args, name))]
                command = shlex.join([sys.executable, str(self.file), "--resume", str(self.folder), *again])
                self.say("Saved. Continue with: " + (command.replace("'", '"') if os.name == "nt" else command))
                raise
            except RuntimeError:
                self.snapshot()  # names a weight that is not finite, at which a distribution fails to sample
                raise
            finally:
                self.result = {"script": SCRIPT, "env_id": args.env_id, "seed": args.seed, "status": status,
                               "steps": self.steps, "train_seconds": self.train_seconds(),
                               "eval_returns": self.eval_returns, "metrics": self.metrics}
                write_atomically(self.folder / "result.json", self.result)
                self.say(f"{status.capitalize()} at step {self.steps:,}, after {self.train_seconds():.1f} s of "
                         f"training. The run is in {self.folder}")

    def open_folder(self) -> None:
        self.claim_folder(self.args)
        for number in (signal.SIGINT, signal.SIGTERM):
            with contextlib.suppress(ValueError):  # only the main thread can catch signals
                self.callback(signal.signal, number, signal.signal(number, self.note_signal))
        self.started_at = time.monotonic() - self.saved.get("train_seconds", 0.0)
        self.save()  # first, so that a folder with a config.json can be resumed
        versions = {name: version(name) for name in ("torch", "gymnasium", "numpy", "tyro", "tensorboard")}
        write_atomically(self.folder / "config.json", asdict(self.args) | {
            "script": SCRIPT, "file": self.file.name, "versions": {"python": sys.version.split()[0]} | versions})
        (self.folder / "result.json").unlink(missing_ok=True)
        self.events = self.enter_context(SummaryWriter(  # the purge voids what a killed run logged after its save
            str(self.folder), purge_step=self.steps + 1, max_queue=1000, flush_secs=10))
        self.bar = self.enter_context(tqdm(total=self.args.total_timesteps, initial=self.steps, disable=None,
                                           unit="step", unit_scale=True, leave=False))
        self.say(f"Training {SCRIPT} on {self.args.env_id} ({self.device}) in {self.folder}, from step "
                 f"{self.steps:,}. Schedules span the budget of {self.args.total_timesteps:,}.")

    def continues(self, steps: int) -> bool:
        """Whether to go on for `steps` more. Evaluates, saves and shows progress when each is due."""
        self.obey_signals()
        every = self.args.eval_episodes and self.args.eval_every
        if every and self.steps // every > self.eval_step // every:
            self.evaluate()
        if time.monotonic() - self.saved_at >= self.args.checkpoint_every:
            self.save()
        if self.bar.disable and time.monotonic() - self.printed_at >= 30:
            self.report()
        self.bar.set_postfix_str(self.progress(), refresh=False)
        self.bar.update(self.steps - self.bar.n)
        return not (self.stopped or self.solved()) and self.steps + steps <= self.args.total_timesteps

    def solved(self) -> bool:
        goal, episodes = self.args.stop_return, self.args.eval_episodes
        returns = self.eval_returns if episodes else self.recent_returns if len(self.recent_returns) == 100 else []
        return self.metrics.get("solved") == 1 or bool(goal is not None and returns and np.mean(returns) >= goal)

    def train_seconds(self) -> float:
        return time.monotonic() - self.started_at

    def log(self, losses: dict[str, Any]) -> None:
        """Takes floats and tensors, and stops on one that is not finite. Writes them at most every 1,000 steps."""
        values = {name: loss.item() if isinstance(loss, Tensor) else float(loss) for name, loss in losses.items()}
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            raise FloatingPointError(f"The loss is not finite at step {self.steps}: {', '.join(broken)}.")
        if values and self.steps >= self.next_log_step:
            self.next_log_step = self.steps + 1000
            self.write_scalars(values, "losses/")
            self.write_scalars({"charts/SPS": self.steps / self.train_seconds()})

    def write_scalars(self, scalars: dict[str, Any], prefix: str = "") -> None:
        for name, value in scalars.items():
            self.events.add_scalar(f"{prefix}{name}", value, self.steps)

    def log_episodes(self, episodes: list[tuple[float, int, dict[str, Any]]]) -> None:
        """Logs the means of those that ended at this step, since TensorBoard keeps one point for a step."""
        figures = defaultdict(list)
        for total, length, metrics in episodes:
            self.recent_returns.append(total)
            for name, value in ((metrics or {}) | {"episodic_return": total, "episodic_length": length}).items():
                figures[name].append(as_number(f"The metric {name}", value))
        self.write_scalars({name: math.fsum(x) / len(x) for name, x in figures.items() if name != "SPS"}, "charts/")

    def progress(self) -> str:
        recent = self.recent_returns
        return f"training return {sum(recent) / len(recent):8.2f}" if recent else ""

    def report(self, news: str = "") -> None:
        self.say(f"step {self.steps:>9,}  {self.steps / self.train_seconds():6.0f} steps/s  {self.progress()}{news}")

    def say(self, text: str) -> None:
        tqdm.write(text)
        sys.stdout.flush()
        self.printed_at = time.monotonic()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Meanwhile the agent is in eval() mode, and training's clock and random streams stand still."""
        began, states = time.monotonic(), random_states(self.device)
        modes = {module: module.training for module in self.agent.modules()}
        try:
            self.agent.eval()
            yield
        finally:
            for module, mode in modes.items():
                module.training = mode
            set_random_states(states, self.device)
            self.started_at += time.monotonic() - began

    def evaluate(self) -> None:
        with self.paused():
            self.eval_returns, self.metrics = evaluate(self.agent, self.args, self.steps, self.obey_signals)
        self.eval_step, mean = self.steps, float(np.mean(self.eval_returns))
        scalars = self.metrics | {"return": mean, "train_seconds": self.train_seconds()}
        self.write_scalars({name: np.mean(value) for name, value in scalars.items()}, "eval/")
        self.report(f"  {'greedy' if self.args.eval_greedy else 'sampled'} return {mean:8.2f}{listed(self.metrics)}")
        if mean >= self.best_return:
            self.best_return = mean
            write_atomically(self.folder / "best.pt", self.snapshot() | {"eval_return": mean})
        with self.paused():
            seed_everything(self.args.seed + self.steps)  # or the callback would draw the same numbers every time
            verdict: Any = self.on_evaluation and self.on_evaluation(self)
        self.stopped = self.stopped or (verdict.tolist() if hasattr(verdict, "tolist") else verdict) is False

    def snapshot(self) -> dict[str, Any]:
        """What `load_agent` needs."""
        weights = self.agent.state_dict()
        require_finite("agent's weight", [x.sum().item() for x in weights.values() if torch.is_tensor(x)], self.steps)
        return {"format": 1, "script": SCRIPT, "args": asdict(self.args) | {"run_dir": None, "resume": None},
                "home": self.args.home or os.getcwd(), "spaces": self.spaces, "agent": weights, "steps": self.steps}

    def save(self) -> None:
        state = {"train_seconds": self.train_seconds(), "eval_step": self.eval_step, "eval_returns": self.eval_returns,
                 "metrics": self.metrics, "recent_returns": list(self.recent_returns),
                 "random_states": random_states(self.device)}
        parts = {name: part.state_dict() for name, part in self.parts.items()}
        write_atomically(self.folder / "checkpoint.pt", self.snapshot() | state | parts)
        self.saved_at = time.monotonic()

    def note_signal(self, number: int, _frame: object) -> None:
        """A second Ctrl-C quits at once. A SIGTERM often comes twice, so a second one leaves a moment to save."""
        if self.stop_signal:
            quitting = threading.Timer(0 if number == signal.SIGINT else 3, os._exit, [128 + number])
            self.callback(quitting.cancel)
            quitting.start()
        else:
            self.stop_signal, self.signalled_at = number, time.monotonic()

    def obey_signals(self, *_: Any, patience: float = 0.0) -> None:
        """Called when no update is half done. A rollout gets some seconds of patience, to end and be learned from."""
        if self.stop_signal and time.monotonic() - self.signalled_at >= patience:
            raise KeyboardInterrupt if self.stop_signal == signal.SIGINT else SystemExit(128 + self.stop_signal)


# ── Data files
class DataStamp:
    """A checksum of what --data held, which a checkpoint keeps. A file may move before --resume, but not change.

    Synthetic data is not checked: the flags fix it, and another processor may round it otherwise.
    """

    def __init__(self, run: "Run", *arrays: Any) -> None:
        self.from_file = bool(run.args.data or run.saved.get("args", {}).get("data"))
        self.checksum = zlib.crc32(b"".join(np.asarray(array).tobytes() for array in arrays))

    def state_dict(self) -> dict[str, int]:
        return {"checksum": self.checksum}

    def load_state_dict(self, state: dict[str, int]) -> None:
        require(state["checksum"] == self.checksum or not self.from_file,
                "--data does not hold the data that this run began with.")


# ── Rows of text
class Row(dict[str, Any]):
    """A row's columns, and where it came from."""

    place = "A built-in row"


def attempts_at_sorting(digits: str) -> list[str]:
    """The right answer, then three habits that are wrong for most prompts."""
    ordered = "".join(sorted(digits))
    return [ordered, digits, ordered[::-1], digits[::-1]]


@functools.cache
def sorting_rows() -> list[Row]:
    """Different prompts such as "3141=", with the answer "1134". A rejected one has a wrong habit, or a wrong digit."""
    draw, rows = random.Random(0), dict[str, Row]()
    while len(rows) < 5000:
        digits = "".join(draw.choices("0123456789", k=draw.randint(4, 5)))
        (answer, *habits), place = attempts_at_sorting(digits), draw.randrange(len(digits))
        slip = f"{answer[:place]}{draw.randrange(10)}{answer[place + 1:]}"
        if (rejected := draw.choice([*habits, slip])) != answer:
            columns = {"chosen": answer, "rejected": rejected} if "chosen" in TEXT_COLUMNS else {"answer": answer}
            rows[digits] = Row(prompt=f"{digits}=", **columns)
    return list(rows.values())


def is_conversation(prompt: Any) -> bool:
    return isinstance(prompt, list) and bool(prompt) and all(
        isinstance(turn, dict) and isinstance(turn.get("role"), str) and isinstance(turn.get("content"), str)
        for turn in prompt)


def read_json_lines(file: str) -> list[Row]:
    require(Path(file).is_file(), f"There is no file --data {file}.")
    rows = []
    for number, line in enumerate(Path(file).read_bytes().splitlines(), start=1):
        place = f"Line {number} of {Path(file).name}"
        try:
            if not (text := line.decode("utf-8-sig").strip()):
                continue
            columns = json.loads(text)
            json.dumps(columns, ensure_ascii=False).encode()  # an escape may hold half a character
        except UnicodeError:
            raise UsageError(f"{place} is not UTF-8 text. Save the file as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{place} is not JSON: {getattr(error, 'msg', error)}. Each line must hold one whole "
                             "object.") from None
        require(isinstance(columns, dict), f"{place} must be one JSON object, with {', '.join(TEXT_COLUMNS)}.")
        for name in TEXT_COLUMNS:
            require(name in columns, f"{place} has no `{name}`. It has: {', '.join(columns) or 'nothing'}.")
            require(isinstance(columns[name], str) or (name == "prompt" and is_conversation(columns[name])),
                    f"{place}: `{name}` must be text, not {columns[name]!r:.80}.")
        require(columns["prompt"], f"{place} has an empty `prompt`.")
        rows.append(row := Row(columns))
        row.place = place
    require(rows, f"--data {file} has no rows.")
    return rows


def split_rows(rows: list[Row], fraction: float) -> tuple[list[Row], list[Row]]:
    """Rows with one prompt stay together. If no prompt is held out, evaluation takes the training rows."""
    prompts = sorted({str(row["prompt"]) for row in rows})
    held_out = set(random.Random(0).sample(prompts, int(fraction * len(prompts))))
    training, unseen = ([row for row in rows if (str(row["prompt"]) in held_out) == side] for side in (False, True))
    evaluated = unseen or training
    return training, random.Random(0).sample(evaluated, len(evaluated))


@functools.lru_cache(maxsize=2)
def epoch_order(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)


def next_rows(args: Args, taken: int, count: int) -> list[Row]:
    """The training rows that follow the first `taken`. Each epoch has them all, in an order that a resume repeats."""
    rows = args.splits[0]
    return [rows[epoch_order(len(rows), args.seed, i // len(rows))[i % len(rows)]] for i in range(taken, taken + count)]


def data_stamp(run: "Run") -> DataStamp:
    return DataStamp(run, zlib.crc32(json.dumps(run.args.splits).encode()))


def make_env(args: Args) -> gym.Env:
    """Text has no spaces, so these only stand in."""
    env = cast(Any, gym.Env)()
    env.observation_space = env.action_space = spaces.Discrete(1)
    return env


def start_envs(run: "Run") -> Any:
    training, evaluated = run.args.splits
    if any(row is evaluated[0] for row in training):
        print(f"Rows: {len(training):,}. None is held out, so evaluation is on the training rows.")
    else:
        print(f"Rows: {len(training):,} for training, and {len(evaluated):,} held out.")


def evaluated_batches(args: Args) -> list[list[Row]]:
    rows, size = args.splits[1][:args.eval_episodes], args.eval_envs or 16
    return [rows[first:first + size] for first in range(0, len(rows), size)]


def evaluate_start(run: "Run") -> None:
    if not run.steps and run.args.eval_episodes:
        run.evaluate()


# ── Language models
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


# ── This script's own
TEXT_COLUMNS = ("prompt", "chosen", "rejected")


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    fit_to_text(args, args.batch_size, "--batch-size")


@torch.inference_mode()
def evaluate(agent: Agent, args: Args, at_step: int = 0,
             on_batch: Callable[[], Any] = lambda: None) -> tuple[list[float], dict[str, Any]]:
    """A held-out pair scores 1 if its chosen completion has the higher implicit reward, and 1/2 for a tie."""
    margins = []
    for rows in evaluated_batches(args):
        on_batch()
        margins.append(torch.sub(*agent.pair_rewards(rows)))
    margin = torch.cat(margins).cpu().double()
    scores = (margin.sign() + 1) / 2
    return scores.tolist(), {"preference_accuracy": scores.mean().item(), "reward_margin": margin.mean().item()}


# ── The ways in
def closing_its_run(train: Callable[..., Any]) -> Callable[..., Any]:
    """`run.training` closes a run. This does so too if an error comes first, as from an edit to the networks."""
    @functools.wraps(train)
    def guarded(args: Args, *more: Any, **options: Any) -> Any:
        args = copy.copy(args)
        with contextlib.ExitStack() as args.cleanup:
            return train(args, *more, **options)

    return guarded


train = closing_its_run(train)


def parse_flags() -> Args:
    def whole_number(text: str) -> float:
        return int(text) if text.lstrip("-").isdigit() else float(text)  # such as 1e6; `checked` refuses a fraction

    def rule(flag: tyro.constructors.PrimitiveTypeInfo) -> tyro.constructors.PrimitiveConstructorSpec | None:
        if flag.type is not int and get_origin(flag.type) is not dict:
            return None
        metavar, parse = ("INT", whole_number) if flag.type is int else ("JSON", json.loads)
        return tyro.constructors.PrimitiveConstructorSpec(
            1, metavar, lambda words: parse(words[0]), lambda _: True, lambda value: [json.dumps(value)])

    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(rule)
    args = tyro.cli(Args, description=Hyperparameters.__doc__, registry=registry)
    args.given = [word[2:].partition("=")[0].replace("-", "_").removeprefix("no_") for word in sys.argv
                  if word.startswith("--")]
    return args


def main() -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # a Windows pipe has no γ
    atexit.register(gc.freeze)  # or the exit spends most of a second collecting PyTorch's modules
    args = parse_flags()
    try:
        if args.play:
            require(not (args.resume or args.init_from), "--play goes without --resume and --init-from.")
            args = saved_args(read_checkpoint(path := args.play), **{"device": "auto"} | given_flags(args))
            torch.set_num_threads(args.num_threads)
            play(args, path)
        else:
            train(args)
    except (UsageError, gym.error.DependencyNotInstalled, FloatingPointError, OSError) as error:
        failure = isinstance(error, FloatingPointError | OSError)
        ours = traceback.extract_tb(error.__traceback__)[-1].filename == main.__code__.co_filename
        if failure and not ours and getattr(error, "errno", 0) not in (errno.ENOSPC, errno.EFBIG):
            raise  # from the environment's own code, which the traceback points to
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if failure else 2)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("allocate memory|(enough|out of) memory", str(error)):
            raise
        print("Error: The memory ran out. Lower a size, such as that of a layer, a batch or a buffer.", file=sys.stderr)
        sys.exit(2)
    except (KeyboardInterrupt, SystemExit) as error:
        sys.exit(getattr(error, "code", 130) or "Error: The environment called sys.exit.")


if __name__ == "__main__":
    main()
