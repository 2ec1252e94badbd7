# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium[classic-control]>=1.3", "tyro>=0.9.20", "tensorboard>=2.18", "numpy>=1.26",
#                 "tqdm>=4.66", "pydantic>=2.7", "filelock>=3.20.1", "pandas>=2.2", "liac-arff>=2.5"]
# ///
"""Multi-label classification as a sequence of decisions, trained by imitation and then by an actor-critic.

A recurrent network names an example's labels one at a time and then says STOP, so each choice can depend on the ones
before. Supervised training must pick an order for the labels, though none is right. The actor-critic needs no order:
it is paid for the measure that we care about.

Nam et al. 2019, Learning Context-dependent Label Permutations for Multi-label Classification,
https://proceedings.mlr.press/v97/nam19a.html

Repeat:
  1. Draw a minibatch, put each example's labels in order, and take the loss of predicting that sequence.
  2. After pretraining, also sample a sequence, and pay each label the change that it makes to F1 or to nDCG@5.
  3. Take a gradient step on α × the actor-critic loss + (1 - α) × the supervised loss.
  4. From time to time, score the validation fold. Keep the best model for F1, and the best for ranking.

Beyond the paper: the critic is a head on the policy's network, advantages come from GAE, and prediction is greedy,
without a beam. A step here is one example that is learned from.

    python actor_critic_multilabel.py --data yeast-train.arff --test-data yeast-test.arff --run-dir runs/yeast
    python actor_critic_multilabel.py --play runs/yeast --predict new.csv > labels.csv
"""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn


def example_f1(predicted: Tensor, true: Tensor) -> Tensor:
    """2 |P ∩ Y| / (|P| + |Y|) over the last axis, and 1 if both sets are empty."""
    total = predicted.sum(dim=-1) + true.sum(dim=-1)
    return torch.where(total > 0, 2 * (predicted * true).sum(dim=-1) / total, 1)


def ndcg(hits: Tensor, true: Tensor, k: int) -> Tensor:
    """After each step, Σ_{t ≤ k} hit_t / log2(1 + t) over the most that it could be. hits is [steps, batch]."""
    places = torch.arange(1, max(k, len(hits)) + 1, device=hits.device).unsqueeze(-1)
    gains = (places <= k) / (1 + places).log2()
    best = (gains * (places <= true.sum(dim=-1))).sum(dim=0)
    return (hits * gains[:len(hits)]).cumsum(dim=0) / best.clamp(min=1)


def until_stop(sequence: Tensor, stop: int) -> Tensor:
    """1 up to and including the first STOP of each column, and 0 after. sequence is [steps, batch]."""
    stops = (sequence == stop).float()
    return (stops.cumsum(dim=0) - stops == 0).float()


def named_labels(sequence: Tensor, stop: int) -> Tensor:
    """[steps, batch, labels]: each step's label as a one-hot row, or zeros from the first STOP on."""
    return nn.functional.one_hot(sequence, stop + 1)[..., :stop] * until_stop(sequence, stop).unsqueeze(-1)


def step_rewards(sequence: Tensor, true: Tensor, measure: str) -> Tensor:
    """r_t = score(the first t labels) - score(the first t - 1), so that the rewards add up to the final score."""
    named = named_labels(sequence, stop=true.shape[-1])
    scores = example_f1(named.cumsum(dim=0), true) if measure == "f1" else ndcg((named * true).sum(dim=-1), true, 5)
    return scores.diff(dim=0, prepend=torch.zeros_like(scores[:1]))


def ordered_labels(true: Tensor, place: Tensor) -> Tensor:
    """[steps, batch]: each example's labels by rising `place`, then STOP. Both arguments are [batch, labels]."""
    places, labels = nn.functional.pad(place.where(true > 0, math.inf), (0, 1), value=math.inf).sort(stable=True)
    return labels.where(places < math.inf, true.shape[-1]).T[:int(true.sum(dim=-1).max()) + 1]


def own_places(sequence: Tensor, stop: int) -> Tensor:
    """[batch, labels]: the step at which a sequence named each label. Those that it missed follow, shuffled."""
    named, steps = named_labels(sequence, stop), torch.arange(len(sequence), device=sequence.device).view(-1, 1, 1)
    return (named * steps).sum(dim=0).where(named.sum(dim=0) > 0, len(sequence) + torch.rand_like(named[0]))


def multilabel_metrics(predicted: Tensor, ranking: Tensor, true: Tensor) -> dict[str, float]:
    """predicted and true are [examples, labels]. ranking is [places, examples], the likeliest label first."""
    hits = true.T.gather(0, ranking)
    metrics = {"example_f1": example_f1(predicted, true), "micro_f1": example_f1(predicted.flatten(), true.flatten()),
               "macro_f1": example_f1(predicted.T, true.T) * true.any(dim=0),  # a label with no example scores 0
               "subset_accuracy": (predicted == true).all(dim=-1).float()}
    for k in (1, 3, 5):
        metrics |= {f"precision_at_{k}": hits[:k].sum(dim=0) / k, f"ndcg_at_{k}": ndcg(hits, true, k)[-1]}
    return {name: values.mean().item() for name, values in metrics.items()}


def generalized_advantages(reward: Tensor, value: Tensor, next_value: Tensor, terminated: Tensor,
                           truncated: Tensor, gamma: float, gae_lambda: float) -> Tensor:
    """A_t = δ_t + γ λ A_{t+1} within an episode, where δ_t = r_t + γ (1 - terminated_t) V(s'_t) - V(s_t).

    All tensors are [steps, envs]. A time limit cuts the sum but keeps V(s'): the future still has value there.
    """
    advantage = reward + gamma * (1 - terminated) * next_value - value
    decay = gamma * gae_lambda * (1 - terminated) * (1 - truncated)
    for t in reversed(range(len(reward) - 1)):
        advantage[t] += decay[t] * advantage[t + 1]
    return advantage


def softmax_log_prob_and_entropy(logits: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """log π(a|s) and H = -Σ_a π(a|s) log π(a|s), for π = softmax(logits) over the last axis."""
    log_probs = logits.log_softmax(dim=-1)
    return log_probs.gather(-1, action.unsqueeze(-1)).squeeze(-1), -(log_probs.exp() * log_probs).sum(dim=-1)


def sample_softmax(logits: Tensor) -> Tensor:
    """The Gumbel-max trick: argmax(logits - log E) with E ~ Exp(1) is a draw from the softmax."""
    return (logits - torch.empty_like(logits).exponential_().log()).argmax(dim=-1)


def clip_gradient(parameters: Iterable[Tensor], max_norm: float) -> None:
    """g ← g min(1, max_norm / ‖g‖), for the gradient g of all the parameters together."""
    nn.utils.clip_grad_norm_(parameters, max_norm)


Fraction = Annotated[float, Field(ge=0, le=1)]


@dataclass(kw_only=True)
class Hyperparameters:
    """Trains a multi-label classifier with an actor-critic, from an ARFF or CSV file."""

    learning_rate: PositiveFloat = 5e-3
    """Adam's step size."""
    anneal_lr: bool = True
    """Lower the learning rate linearly to 0 over the budget."""
    pretrain_fraction: Fraction = 0.5
    """The share of the budget that is purely supervised; 1 leaves out the actor-critic."""
    label_order: Literal["frequent", "rare", "random", "own"] = "frequent"
    """The supervised order: frequent labels first, rare first, a fixed random one, or the model's own."""
    reward: Literal["f1", "ndcg"] = "f1"
    """What the actor-critic is paid for: example-F1, or nDCG@5."""
    alpha: Fraction = 0.9
    """α, the actor-critic's share of the loss."""
    alpha_schedule: bool = False
    """Instead, let α rise as sigmoid(12 p - 6), where p is the progress of joint training."""
    gamma: Fraction = 1.0
    """γ, the discount."""
    gae_lambda: Fraction = 0.95
    """λ: 0 trusts the critic, 1 trusts the rewards."""
    ent_coef: NonNegativeFloat = 0.0
    """The weight of the entropy bonus."""
    batch_size: PositiveInt = 64
    """Examples in each minibatch."""
    validate_every: PositiveInt = 20
    """Minibatches between validations."""
    dropout: Fraction = 0.15
    """The share of features, and of their projection, that is dropped in training."""
    weight_decay: NonNegativeFloat = 0.1
    """AdamW's decay of the weights."""
    max_grad_norm: PositiveFloat = 1.0
    """The gradient is scaled down to this length if it is longer."""
    hidden_sizes: Sequence[PositiveInt] = (96,)
    """Layer widths of the features' projection. The last is also the GRU's."""
    folds: PositiveInt = 10
    """The training file is dealt into this many folds, the same for every seed."""
    validation_fold: NonNegativeInt = 0
    """The fold, counted from 0, that is held out to choose the model."""
    data: str | None = None
    """The training examples, as ARFF or CSV. By default, synthetic ones."""
    test_data: str | None = None
    """The examples that the metrics describe. By default, the fold after the validation fold."""
    labels: Sequence[str] = ()
    """The names of the label columns. By default, those of a Mulan XML file or a MEKA header."""
    num_labels: NonNegativeInt = 0
    """Instead of names: the labels are this many columns at the end."""

    total_timesteps: PositiveInt = 153_600
    """The budget of examples to learn from, repeats included."""


class Examples(NamedTuple):
    features: Tensor  # [examples, features]
    labels: Tensor  # [examples, labels], of 0 and 1

    def rows(self, index: Any, device: torch.device | None = None) -> "Examples":
        return Examples(self.features[index].to(device), self.labels[index].to(device))


def synthetic_examples(seed: int, count: int = 2000) -> Examples:
    """Six labels are noisy linear tests of 20 features. Two more follow from those: an AND and an OR."""
    generator = torch.Generator().manual_seed(seed)
    features, noise, weights = (torch.randn(shape, generator=generator) for shape in [(count, 20), (count, 6), (20, 6)])
    tests = features @ weights + noise > torch.arange(6)
    return Examples(features, torch.column_stack([tests, tests[:, 0] & tests[:, 1], tests[:, 4] | tests[:, 5]]).float())


def relu_mlp(inputs: int, hidden_sizes: Sequence[int], outputs: int) -> nn.Sequential:
    layers = [nn.Linear(m, n) for m, n in pairwise([inputs, *hidden_sizes, outputs])]
    return nn.Sequential(*[part for layer in layers[:-1] for part in (layer, nn.ReLU(inplace=True))], layers[-1])


class Agent(nn.Module):
    """Labels are counted from 0, and the number after the last one means STOP."""

    def __init__(self, args: Hyperparameters, observation_space: gym.Space, action_space: gym.Space) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        inputs, width = spaces.flatdim(observation_space), args.hidden_sizes[-1]
        self.stop = spaces.flatdim(action_space)
        self.shift, self.scale = nn.Buffer(torch.zeros(inputs)), nn.Buffer(torch.ones(inputs))
        self.projection = nn.Sequential(nn.Dropout(args.dropout), relu_mlp(inputs, args.hidden_sizes[:-1], width),
                                        nn.ReLU(), nn.Dropout(args.dropout))
        self.embedding, self.gru = nn.Embedding(self.stop + 1, 16), nn.GRUCell(16 + width, width)
        self.actor, self.critic = nn.Linear(2 * width, self.stop + 1), nn.Linear(2 * width, 1)
        self.longest = nn.Buffer(torch.tensor(self.stop))  # the most labels that a training example has
        self.best_f1, self.best_ndcg = nn.Buffer(torch.tensor(-1.0)), nn.Buffer(torch.tensor(-1.0))  # on validation
        self.columns: Tensor = nn.Buffer(torch.empty(0, dtype=torch.uint8))  # the names of features and labels, as JSON
        self.register_load_state_dict_pre_hook(fit_columns)
        self.eval()

    def adapt_to(self, training: Examples) -> None:
        """Standardises the features, except those of only 0 and 1: a rare word would become huge."""
        x = training.features
        measured = ((x != 0) & (x != 1)).any(dim=0)
        self.shift.copy_(x.mean(dim=0) * measured)
        self.scale.copy_(x.std(dim=0).where(measured & (x.amax(dim=0) > x.amin(dim=0)), 1))
        self.longest.copy_(training.labels.sum(dim=-1).max())

    def unroll(self, features: Tensor, choose: Callable[[int, Tensor], Tensor], steps: int = 0) -> list[Tensor]:
        """The sequence that `choose(step, logits)` makes, its logits and its values, each [steps, batch, ...].

        It ends when every example has said STOP. A label that has been named is masked from then on.
        """
        state = context = self.projection((features - self.shift) / self.scale)
        choice, outputs = features.new_full([len(features)], self.stop, dtype=torch.long), []
        named = features.new_zeros(len(features), self.stop + 1, dtype=torch.bool)
        for step in range(steps or int(self.longest) + 1):
            state = self.gru(torch.cat([self.embedding(choice), context], dim=-1), state)
            seen = torch.cat([state, context], dim=-1)
            logits = self.actor(seen).masked_fill(nn.functional.pad(named[:, :-1], (0, 1)), -1e9)
            choice = choose(step, logits.detach())
            named = named.scatter(1, choice.unsqueeze(-1), True)
            outputs.append((choice, logits, self.critic(seen.detach()).squeeze(-1)))
            if named[:, self.stop].all():
                break
        return list(map(torch.stack, zip(*outputs, strict=True)))

    @torch.no_grad()
    def predict(self, features: Tensor, greedy: bool = True) -> Tensor:
        """[examples, labels], of 0 and 1."""
        choose = (lambda _, logits: logits.argmax(dim=-1)) if greedy else (lambda _, logits: sample_softmax(logits))
        return torch.cat([named_labels(self.unroll(part, choose)[0], self.stop).sum(dim=0)
                          for part in features.to(self.scale.device).split(1024)])

    @torch.no_grad()
    def rank(self, features: Tensor, count: int = 5) -> Tensor:
        """[count, examples]: the labels that it names first, if it may not stop."""
        return torch.cat([self.unroll(part, lambda _, logits: logits[:, :-1].argmax(dim=-1), min(count, self.stop))[0]
                          for part in features.to(self.scale.device).split(1024)], dim=1)

    def scores(self, examples: Examples) -> dict[str, float]:
        return multilabel_metrics(self.predict(examples.features).cpu(), self.rank(examples.features).cpu(),
                                  examples.labels)

    def act(self, obs: Any, greedy: bool = True) -> np.ndarray:
        """One example's features, to its labels as 0 and 1."""
        return self.predict(as_input(self, obs), greedy)[0].cpu().numpy().astype(np.int8)

    @torch.no_grad()
    def value(self, obs: Any) -> float:
        """The critic's estimate of the score that this example will get. Only joint training teaches it."""
        return self.unroll(as_input(self, obs), lambda _, logits: logits.argmax(dim=-1), steps=1)[2].item()


def supervised_loss(model: Agent, features: Tensor, target: Tensor) -> Tensor:
    """L = -E[Σ_t log π(y_t | x, y_1..y_{t-1})], up to and including STOP. target is [steps, batch]."""
    _, logits, _ = model.unroll(features, lambda step, _: target[step], len(target))
    log_probs, _ = softmax_log_prob_and_entropy(logits, target)
    return -(log_probs * until_stop(target, model.stop)).sum(dim=0).mean()


def sampled_sequence_losses(model: Agent, batch: Examples, args: Hyperparameters) -> dict[str, Tensor]:
    """The actor-critic's terms, each summed over a sampled sequence up to and including STOP."""
    sequence, logits, values = model.unroll(batch.features, lambda _, logits: sample_softmax(logits))
    rewards, live = step_rewards(sequence, batch.labels, args.reward), until_stop(sequence, model.stop)
    with torch.no_grad():
        ends = (sequence == model.stop).float()
        ends[-1] = 1
        advantages = generalized_advantages(rewards, values, values.roll(-1, dims=0), ends, torch.zeros_like(ends),
                                            args.gamma, args.gae_lambda)
    log_probs, entropy = softmax_log_prob_and_entropy(logits, sequence)
    terms = {"policy_loss": -advantages * log_probs, "value_loss": (advantages + values.detach() - values).square(),
             "entropy": entropy, "sampled_score": rewards}
    return {name: (term * live).sum(dim=0).mean() for name, term in terms.items()}


def actor_critic_share(args: Hyperparameters, progress: float) -> float:
    """α: 0 in pretraining; then fixed, or sigmoid(12 p - 6) as joint training goes from p = 0 to 1."""
    if progress < args.pretrain_fraction:
        return 0.0
    p = (progress - args.pretrain_fraction) / (1 - args.pretrain_fraction)
    return 1 / (1 + math.exp(6 - 12 * p)) if args.alpha_schedule else args.alpha


def train(args: "Args", callback: Callable | None = None) -> dict[str, Any]:
    """Trains a classifier and returns the contents of result.json."""
    run = Run(args, callback=callback)  # counts steps, logs, evaluates and saves; below the line, with the readers
    args, (training, validation, _, _) = run.args, run.args.splits  # on --resume, the saved settings
    agent = Agent(args, run.observation_space, run.action_space)
    agent.adapt_to(training)
    learner = copy.deepcopy(agent.to(run.device))  # the agent is the learner at its best on the validation fold
    optimizer = torch.optim.AdamW(learner.parameters(), args.learning_rate, weight_decay=args.weight_decay, fused=True)
    counts = training.labels.sum(dim=0).to(run.device)
    fixed_places = {"frequent": -counts, "rare": counts, "random": torch.rand(len(counts)).to(run.device)}

    with run.training(agent, learner=learner, optimizer=optimizer, data=DataStamp(run, *training, *validation)):
        while run.continues(args.validate_every * args.batch_size):
            progress = run.steps / args.total_timesteps
            optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - progress if args.anneal_lr else 1)
            alpha = actor_critic_share(args, progress)
            learner.train()
            for _ in range(args.validate_every):
                # 1. Put the labels in order, and take the supervised loss.
                batch = training.rows(torch.randint(len(training.labels), [args.batch_size]), run.device)
                if (places := fixed_places.get(args.label_order)) is None:
                    with torch.no_grad():
                        sequence, _, _ = learner.unroll(batch.features, lambda _, logits: sample_softmax(logits))
                    places = own_places(sequence, learner.stop)
                loss = supervised_loss(learner, batch.features, ordered_labels(batch.labels, places))
                losses = {"supervised_loss": loss}

                # 2. After pretraining, sample a sequence and pay it.
                if alpha:
                    losses |= sampled_sequence_losses(learner, batch, args)
                    actor_critic = losses["policy_loss"] + losses["value_loss"] - args.ent_coef * losses["entropy"]
                    loss = alpha * actor_critic + (1 - alpha) * loss

                # 3. Take a gradient step.
                optimizer.zero_grad()
                loss.backward()
                clip_gradient(learner.parameters(), args.max_grad_norm)
                optimizer.step()
                run.steps += args.batch_size
            run.log(losses)

            # 4. Keep the best models.
            scores = learner.eval().scores(validation)
            run.write_scalars(scores, "validation/")
            if scores["example_f1"] >= agent.best_f1:
                agent.best_f1.fill_(scores["example_f1"])
                nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(learner.parameters()), agent.parameters())
            if scores["ndcg_at_5"] >= agent.best_ndcg:
                agent.best_ndcg.fill_(scores["ndcg_at_5"])
                weights = agent.state_dict() | {name: x.detach() for name, x in learner.named_parameters()}
                write_atomically(run.folder / "best_ranking.pt", run.snapshot() | {"agent": weights})
    return run.result


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
# Stamped from PlainRL's algos/_support/ by `make stamp`. In a copy it is ordinary code, and yours to edit.

import atexit
import codecs
import contextlib
import csv
import errno
import functools
import gc
import io
import json
import os
import random
import re
import shlex
import signal
import sys
import threading
import time
import traceback
import unicodedata
import zipfile
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import asdict
from functools import cached_property
from importlib.metadata import version
from itertools import zip_longest
from pathlib import Path
from typing import ClassVar, Self, cast, get_origin
from xml.etree import ElementTree

import filelock
import tyro
from pydantic import TypeAdapter, ValidationError
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "actor_critic_multilabel"  # written into checkpoints, so that a renamed copy still opens them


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
    predict: str | None = None
    """With --play: print this file's predicted labels as CSV."""
    ignore_columns: Sequence[str] = ()
    """Columns of --data to leave out, such as identifiers."""
    ignore_row_numbers: bool = True
    """Leave out the row numbers that pandas saves as "Unnamed: 0"."""
    seed: NonNegativeInt = 1
    """The same seed gives the same run on a CPU."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    num_threads: PositiveInt = 1
    """CPU threads for PyTorch. More can help a run that is alone, and badly slow runs side by side."""
    run_dir: str | None = None
    """The folder to write; by default a new one under runs/."""
    eval_every: NonNegativeInt = 25_600
    """Steps between reports of the test metrics; 0 evaluates only at the end."""
    checkpoint_every: NonNegativeFloat = 60.0
    """Seconds between checkpoints."""
    stop_return: float | None = None
    """Stop at the first evaluation whose validation example-F1 reaches this."""
    init_from: str | None = None
    """Start a new run from the agent of this run folder or .pt file."""
    resume: str | None = None
    """Continue this run folder with its saved settings."""
    play: str | None = None
    """Evaluate this run folder or .pt file instead of training."""
    given = cast(Any, ())  # the flags that the user gave: a resumed run takes the others from its checkpoint
    home = cast(Any, None)  # where a saved run began, and so where its environment may lie
    factory = cast(Any, None)  # the `env` that `train` was given
    cleanup = cast(Any, None)  # see closing_its_run
    env_kwargs: ClassVar[dict[str, Any]] = {}  # the run support reads these five, which have no meaning for a table
    eval_episodes: ClassVar[int] = 1
    eval_envs: ClassVar[int] = 1
    eval_greedy: ClassVar[bool] = True
    render: ClassVar[bool] = False
    video: ClassVar[None] = None
    former: ClassVar[dict[str, Any]] = {"ignore_row_numbers": False}

    def __new__(cls, **flags: Any) -> Self:
        args = super().__new__(cls)
        args.given = tuple(flags)
        return args

    def __post_init__(self) -> None:  # so that the run opens from any folder
        self.data, self.test_data = (path and os.path.abspath(path) for path in (self.data, self.test_data))

    @property
    def env_id(self) -> str:
        return Path(self.data).name if self.data else "synthetic-labels"

    @cached_property
    def splits(self) -> "Splits":
        return read_splits(self)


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


def choose_device(args: Args) -> torch.device:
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


def holds_pixels(space: gym.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.min() == 255


def flatten_observations(space: Any, batch: Sequence[Any]) -> np.ndarray:
    """Copies observations into float32 [batch, features]. Discrete parts become one-hot, pixels 0 to 1."""
    try:
        if space.shape is None:
            parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
            return np.hstack([flatten_observations(part, [obs[key] for obs in batch]) for key, part in parts])
        rows = np.array(batch, np.float32)
    except (TypeError, ValueError, LookupError) as error:
        raise UsageError(f"The observation {batch[0]!r:.100} does not fit its space, {space}: {error!r}") from None
    if rows.shape[1:] != space.shape and (rows.ndim, space.shape) != (1, (1,)):  # a number may stand for one number
        raise UsageError(f"An observation has shape {rows.shape[1:]}, but its space has {space.shape}.")
    rows = rows.reshape(len(batch), -1)
    if isinstance(space, spaces.Box):
        return rows / 255 if holds_pixels(space) else rows
    count = 2 if isinstance(space, spaces.MultiBinary) else space.nvec.ravel() if space.shape else space.n
    index = rows - np.ravel(getattr(space, "start", 0))
    if (outside := (index % 1 != 0) | (index < 0) | (index >= count)).any():
        raise UsageError(f"An observation holds {rows[outside][0]:g}, which is outside its space, {space}.")
    return np.array([spaces.flatten(space, row.reshape(space.shape)) for row in rows.astype(int)], np.float32)


def as_input(agent: Agent, *observations: Any) -> Tensor:
    """Observations, as the environment gives them, to [batch, features] on the agent's device."""
    rows = flatten_observations(agent.observation_space, observations)
    require(np.isfinite(rows).all(), "The observation is not finite.")
    return torch.from_numpy(rows).to(next(agent.parameters()).device)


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
MAX_FILE_MEGABYTES = 200
MISSING = ("", "?", ".", "-", "--", "–", "—", "NA", "N/A", "n/a", "n.a.", "#N/A", "#N/A N/A", "#NV", "#N/D", "ND",
           "NaN", "nan", "null", "NULL", "None")
TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
NUMERAL = r"[\W\d]*\d[\W\deE]*"  # a number or a date, in any locale


def read_text(file: Path) -> str:
    """A text file in any encoding that spreadsheets write."""
    require(file.is_file(), f"There is no file {file}.")
    require(file.stat().st_size <= MAX_FILE_MEGABYTES * 1e6, f"{file} is over the limit of {MAX_FILE_MEGABYTES} MB.")
    try:
        data = file.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}. Close any program that has it open.") from error
    for encoding in ["utf-16"] if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else ["utf-8-sig", "cp1252"]:
        with contextlib.suppress(UnicodeError):
            if "\0" not in (text := data.decode(encoding)):
                return text.replace("\r\n", "\n").replace("\r", "\n")
    raise UsageError(f"{file} is not a text file. From a spreadsheet, save it as CSV.")


def require_cells(file: Path, cells: Any, bad: Any, complaint: str) -> None:
    """Names the first cell of a table at which `bad` is true."""
    for row, column in np.argwhere(np.asarray(bad))[:1]:
        raise UsageError(f'{file}, row {cells.index[row]}, column {cells.columns[column]}: '
                         f'"{str(cells.iat[row, column])[:40]}" {complaint}')


def import_pandas() -> Any:
    try:
        import pandas
    except ImportError as error:
        raise UsageError("Reading a table needs: pip install pandas") from error
    return pandas


def folded(name: str) -> str:
    """Letter case, Unicode's forms of one letter and ARFF's backslashes make no difference to a name."""
    return unicodedata.normalize("NFKC", name).replace("\\", "").casefold()


def matching(name: str, names: Collection[str]) -> str | None:
    """The name as it is spelled among the names."""
    return name if name in names else next((other for other in names if folded(other) == folded(name)), None)


def require_distinct(file: Path, names: Iterable[str]) -> None:
    for name, count in Counter(filter(None, names)).most_common(1):
        require(count == 1, f"{file}: {count} columns are named {name}.")


def header_row(file: Path, rows: Any) -> int:
    """The last full row of words before the numbers begin. Any above it are titles."""
    filled, digits = rows != "", rows.map(lambda cell: bool(re.search(r"\d", cell)))
    values = rows.map(lambda cell: bool(re.fullmatch(NUMERAL, cell)) or cell.lower() in TRUTHS)
    full = (2 * filled.sum(axis=1) >= filled.sum(axis=1).mode().max()) & (
        filled.iloc[:, 1:].any(axis=1) | (rows.shape[1] == 1))
    numeric = values.iloc[len(rows) // 2:].any()
    words = (filled & ~values & ~rows.isin(MISSING)).loc[:, numeric].sum(axis=1)
    first = (full & values.any(axis=1) & (values.sum(axis=1) >= words)).idxmax()
    numbers = rows.loc[first, values.loc[first]].tolist()
    counted = numbers[:3] == ["0", "1", "2"]  # as pandas names columns that have no name
    if (above := full & (rows.index < first)).any():
        return (above.astype(int) + (above & ~values.any(axis=1)))[::-1].idxmax()
    named = ~digits.loc[first] & ~rows.loc[first].isin(MISSING) & (digits.mean() >= 0.5)
    require(counted or named.any() or not (numbers and rows.at[first, rows.columns[0]]),
            f"{file}, row {first}: the column names are missing.")
    return first


def read_csv(file: Path) -> Any:
    """A pandas table of the cells as text, indexed by row number, without titles, notes and blank rows and columns.

    attrs["upper"] is the row above the names, which in a header of two levels is the other level.
    """
    pandas, text = import_pandas(), read_text(file)
    lines = [line for line in text[:1_000_000].split("\n")[:200] if line.strip()]
    separator = next((mark for mark in "\t;|" if 2 * sum(mark in line for line in lines) > len(lines)), ",")
    try:  # pandas.read_csv cannot tell a short row from one with empty cells
        split = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise UsageError(f"{file} is not a CSV file: {error}.") from error
    rows = pandas.DataFrame(np.array(list(zip_longest(*split, fillvalue="")), object).T, dtype=object).map(str.strip)
    rows.index += 1
    rows = rows.loc[(rows != "").any(axis=1), (rows != "").any()]
    require(len(rows) > 1, f"{file} needs a row of column names, and rows of numbers below it.")
    header = header_row(file, rows.head(200))
    names, cells = rows.loc[header], rows.loc[header + 1:]
    for number in cells.index[(cells.loc[:, len(split[header - 1]):] != "").any(axis=1)][:1]:
        raise UsageError(f"{file}, row {number} has more cells than row {header} has names.")
    if rows.shape[1] > 1:  # words alone in a row: the name of pandas' index at the top, or a note at the bottom
        alone = (cells.iloc[:, 1:] == "").all(axis=1) & cells.iloc[:, 0].str.contains(r"[^\W\d]{2}")
        cells = cells[~(alone.cummin() | alone[::-1].cummin()[::-1])]
    kept = (cells != "").any() | (names != "")
    cells = cells.loc[:, kept].set_axis(names[kept].tolist(), axis=1)
    cells.attrs = {"separator": separator, "upper": tuple(rows.shift(fill_value="").loc[header, kept])}
    return cells


def as_numbers(file: Path, cells: Any) -> np.ndarray:
    """Reads 1234.5, 1,234.5, 1.234,5 and $1 234.50, or gives NaN. The whole table decides on the decimal mark."""
    pandas = import_pandas()
    codes, distinct = pandas.factorize(cells.to_numpy().ravel())
    texts = pandas.Series(distinct, dtype=str).str.replace("[\\s\u00a0\u202f'’$¢-¥฿₠-₿￥]", "", regex=True)
    texts = texts.str.replace("−", "-").str.lower().replace(TRUTHS)

    def refuse(bad: Any, complaint: str) -> None:
        require_cells(file, cells, np.asarray(bad)[codes].reshape(cells.shape), complaint)

    def groups_thousands(mark: str, other: str) -> Any:  # India writes 1,23,456
        return texts.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{2,3}})*[{mark}]\d{{3}}(?:[{other}]\d*)?")

    def is_decimal(mark: str, other: str) -> Any:
        return texts.str.fullmatch(rf"[+-]?[\d{other}]*[{mark}]\d+(?:e[+-]?\d+)?") & ~groups_thousands(mark, other)

    points, commas = is_decimal(".", ","), is_decimal(",", ".")
    refuse(min(points, commas, key=sum), "has another decimal mark than the rest of the file.")
    if not (points.any() or commas.any()):
        doubtful = "," if cells.attrs["separator"] == "," else ",."
        refuse(texts.str.fullmatch(rf"[+-]?\d+[{doubtful}]\d{{3}}"), "may have decimals or thousands. Save the file "
               "with another number of decimals, or without thousands separators.")
    decimal, thousands = ",." if commas.any() else ".,"
    texts = texts.mask(groups_thousands(thousands, decimal), texts.str.replace(thousands, "")).str.replace(decimal, ".")
    numbers = pandas.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.abs(numbers) < 1e30, numbers, np.nan)[codes].reshape(cells.shape)


def require_numbers(file: Path, cells: Any, numbers: Any) -> None:
    require_cells(file, cells, np.isnan(np.asarray(numbers)) & ~cells.isin(MISSING), "is not a finite number.")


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


# ── Files of labelled examples
def read_arff(file: Path) -> Any:
    """Dense or sparse, as `read_csv` gives a table."""
    try:
        import arff
    except ImportError as error:
        raise UsageError("Reading ARFF needs: pip install liac-arff") from error
    pandas, text = import_pandas(), read_text(file).replace("\t", " ")
    head, *body = re.split(r"(?im)^ *@data.*\n", text, maxsplit=1)
    rows = [number for number, line in enumerate("".join(body).split("\n"), start=head.count("\n") + 2)
            if line.strip()[:1] not in ("", "%")]
    require(len(rows) * head.count("\n") <= 3e7, f"{file} is over the limit of 30 million cells.")
    try:
        content = arff.loads(re.sub(r"(?im)^( *@attribute .* )integer *$", r"\1numeric", text))  # or 0.5 would be 0
    except (arff.ArffException, ValueError, IndexError) as error:
        try:
            reason = str(error)
        except (TypeError, ValueError):  # the library cannot word an error in a line that has a %
            reason = f"{type(error).__name__} at line {getattr(error, 'line', '?')}."
        raise UsageError(f"{file} is not valid ARFF: {reason[:200]}") from error
    kinds = {re.sub(r"\\(['\"%])", r"\1", name): kind for name, kind in content["attributes"]}
    cells = pandas.DataFrame(content["data"], rows, list(kinds), object).fillna("").astype(str)
    cells.attrs = {"separator": ",", "relation": content["relation"], "categories": {
        name: tuple(dict.fromkeys(filter(None, kind))) for name, kind in kinds.items()
        if isinstance(kind, list) and not {word.lower() for word in kind if word} <= {"0", "1", *TRUTHS}}}
    return cells


def read_cells(file: Path) -> Any:
    cells = read_arff(file) if file.suffix.lower() == ".arff" else read_csv(file)
    require_distinct(file, cells.columns)
    return cells


def column_named(file: Path, cells: Any, name: str) -> str:
    require(found := matching(name, cells.columns), f"{file} has no column named {name}.")
    return str(found)


def label_names(args: Args, file: Path, cells: Any) -> Sequence[str]:
    """From the flags; or else a Mulan XML file in the same folder; or else a MEKA header, which is often stale."""
    if args.labels or args.num_labels:
        require(not (args.labels and args.num_labels), "Give --labels or --num-labels, not both.")
        return args.labels or list(cells.columns[-args.num_labels:])
    lists = {}
    for path in sorted(file.parent.glob("[!.]*.[xX][mM][lL]")):
        own = file.stem.lower().startswith(path.stem.lower())
        try:
            tree = ElementTree.fromstring(read_text(path).strip())
        except (ElementTree.ParseError, UsageError) as error:
            require(not own, f"{path} is not valid XML: {error}")
            continue
        names = [label.get("name", "") for label in tree.iterfind(".//{*}label")]
        if names and (own or all(matching(name, cells.columns) for name in names)):
            lists[path.name] = names
    require(len({frozenset(names) for names in lists.values()}) < 2,
            f"{' and '.join(lists)} name different labels for {file}. Choose with --labels or --num-labels.")
    if lists:
        return next(iter(lists.values()))
    meka = re.search(r"-C\s+(-?[1-9]\d*)", cells.attrs.get("relation", ""))
    require(meka, f"Which columns of {file} are labels? Give --labels NAME... or --num-labels N.")
    count = int(cast(Any, meka)[1])
    return list(cells.columns[:count] if count > 0 else cells.columns[count:])


def feature_names(file: Path, cells: Any, name: str) -> list[str]:
    """A column of numbers is one feature. A category is one for each of its values, such as colour=red."""
    counts = Counter(cell for cell in cells[name].tolist() if cell not in MISSING)
    words = [cell for cell in counts if not re.fullmatch(NUMERAL, cell)]
    values = cells.attrs.get("categories", {}).get(name)
    mostly_words = 2 * sum(counts[word] for word in words) > counts.total()
    if not values and mostly_words and {*map(str.lower, words)} - set(TRUTHS):
        values = sorted({folded(cell): cell for cell, _ in counts.most_common()[::-1]}.values())
        require(len(values) <= min(1000, len(cells) / 2), f'{file}, column {name}: {len(values)} texts such as '
                f'"{words[0][:40]}" are too many for a category. Leave it out with --ignore-columns "{name}".')
    return [f"{name}={value}" for value in values] if values else [name]


def as_examples(file: Path, cells: Any, features: Sequence[str], labels: Sequence[str]) -> Examples:
    """A missing number is NaN. A category that is missing, or new, has 0 for each of its known values."""
    require(len(cells), f"{file} has no examples.")
    categories: dict[str, list[str]] = {}
    for feature in features:
        heads = [feature[:sign.start()] for sign in re.finditer("=", feature)]
        if feature not in cells.columns and (head := next((x for x in heads if matching(x, cells.columns)), None)):
            categories.setdefault(head, []).append(feature[len(head) + 1:])
    for name, values in categories.items():
        column = cells[column_named(file, cells, name)]
        column = column.map({cell: matching(cell, values) for cell in column.unique()})
        cells = cells.assign(**{f"{name}={value}": (column == value).astype(str) for value in values})
    cells = cells[[column_named(file, cells, name) for name in (*features, *labels)]]
    numbers = as_numbers(file, cells)
    require_cells(file, cells.iloc[:, len(features):], ~np.isin(numbers[:, len(features):], (0, 1)),
                  "is neither 0 nor 1, as a label must be.")
    require_numbers(file, cells, numbers)
    return Examples(*torch.tensor(numbers, dtype=torch.float).split([len(features), len(labels)], dim=1))


def read_examples(args: Args, file: Path) -> tuple[Examples, list[str], list[str]]:
    """With the names of the features and of the labels."""
    cells = read_cells(file)
    row_numbers = list(cells.filter(regex=r"^Unnamed: [\d.]+$")) if args.ignore_row_numbers else []
    cells = cells.drop(columns=[column_named(file, cells, name) for name in args.ignore_columns] + row_numbers)
    wanted = {column_named(file, cells, name) for name in label_names(args, file, cells)}
    for name in sorted(wanted.intersection(cells.attrs.get("categories", ()))):
        raise UsageError(f"{file}: the label {name} needs the values 0 and 1, or yes and no.")
    labels = [name for name in cells.columns if name in wanted]
    features = [feature for name in cells.columns if name and name not in wanted  # a nameless one counts the rows
                for feature in feature_names(file, cells, name)]
    require(features, f"{file} has no column left for features: all {len(labels)} would be labels.")
    return as_examples(file, cells, features, labels), features, labels


def filled(examples: Examples, usual: Tensor) -> Examples:
    return Examples(torch.where(examples.features.isnan(), usual.cpu(), examples.features), examples.labels)


# ── This script's own
def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require(not args.predict, "--predict goes with --play, not with training.")
    require(args.hidden_sizes, "--hidden-sizes needs at least one layer.")
    require(args.total_timesteps >= args.validate_every * args.batch_size,
            f"--total-timesteps {args.total_timesteps} is too small for one validation: raise it to "
            f"--validate-every × --batch-size = {args.validate_every * args.batch_size}, or lower those.")


def make_env(args: Args) -> gym.Env:
    """Only the spaces: `unroll` and `step_rewards` are the environment."""
    env, (features, labels) = cast(Any, gym.Env)(), args.splits.training
    env.observation_space = spaces.Box(-np.inf, np.inf, features.shape[1:])
    env.action_space = spaces.MultiBinary(labels.shape[1])
    return env


def start_envs(run: "Run") -> Any:
    training, validation, test, columns = run.args.splits
    if run.args.init_from and not run.saved:  # its scores and its longest sequence were those of other examples
        require(folded(str(columns_of(run.agent))) == folded(str(columns)),
                f"{run.args.env_id} has other columns than the model of --init-from.")
        for model in (run.agent, run.parts["learner"]):
            model.best_f1.fill_(-1), model.best_ndcg.fill_(-1), model.longest.copy_(training.labels.sum(dim=-1).max())
    run.agent.columns = torch.tensor(list(json.dumps(columns).encode()), dtype=torch.uint8)
    if run.saved and run.saved["args"]["test_data"] != run.args.test_data:
        run.eval_returns = []  # the saved metrics are of another file
    if not run.args.data:
        print("The examples are synthetic. Give --data FILE for real ones.")
    print(f"{len(training.labels)} examples for training, {len(validation.labels)} for validation and "
          f"{len(test.labels)} for testing. Features: {len(columns['features'])}. Labels: {len(columns['labels'])}, "
          f"from {columns['labels'][0]} to {columns['labels'][-1]}.")


def fit_columns(agent: Agent, state: dict[str, Tensor], *_: Any) -> None:
    """Makes room for a checkpoint's column names."""
    agent.columns = torch.empty_like(state["columns"])


def columns_of(agent: Agent) -> dict[str, list[str]]:
    return json.loads(bytes(agent.columns.tolist()))


class Splits(NamedTuple):
    training: Examples
    validation: Examples
    test: Examples
    columns: dict[str, list[str]]


def read_splits(args: Args) -> Splits:
    require(args.folds >= 3 and args.validation_fold < args.folds,
            "--folds must be at least 3, and --validation-fold below it.")
    if args.data:
        examples, features, labels = read_examples(args, Path(args.data))
    else:
        examples, features, labels = synthetic_examples(args.seed), [f"x{i}" for i in range(20)], list("abcdefgh")
    count = len(examples.labels)
    require(count >= 2 * args.folds, f"{args.env_id} has too few rows, {count}, for two in each of the --folds.")
    fold = (torch.randperm(count, generator=torch.Generator().manual_seed(0)) - args.validation_fold) % args.folds
    if args.test_data:
        test = as_examples(Path(args.test_data), read_cells(Path(args.test_data)), features, labels)
    else:
        test = examples.rows(fold == 1)
    training = examples.rows(fold > (0 if args.test_data else 1))
    x = training.features  # a gap gets what the agent subtracts: the training mean, or 0 among only 0 and 1
    usual = x.nanmean(dim=0).where(((x != 0) & (x != 1) & ~x.isnan()).any(dim=0), 0)
    if gaps := int(examples.features.isnan().sum()):
        print(f"Missing values in the features of {args.env_id}: {gaps}. They are filled in from the training rows.")
    return Splits(filled(training, usual), filled(examples.rows(fold == 0), usual), filled(test, usual),
                  {"features": features, "labels": labels})


def evaluate(agent: Agent, args: Args, *_: Any) -> tuple[list[float], dict[str, Any]]:
    """The return is the validation fold's example-F1, so only that chooses best.pt. The metrics are the test's."""
    return [agent.scores(args.splits.validation)["example_f1"]], agent.scores(args.splits.test)


def play(args: Args, path: str) -> None:
    agent = load_agent(path).to(choose_device(args))
    columns = columns_of(agent)
    if args.predict:
        examples = as_examples(Path(args.predict), read_cells(Path(args.predict)), columns["features"], [])
        rows = agent.predict(filled(examples, agent.shift).features).int().tolist()
        names = [re.sub(r"^(?=[=+\-@\t\r])", "'", name) for name in columns["labels"]]  # or a spreadsheet runs them
        csv.writer(sys.stdout, lineterminator="\n").writerows([names, *rows])
        return
    if args.test_data and args.data and not Path(args.data).exists():
        test = as_examples(Path(args.test_data), read_cells(Path(args.test_data)), **columns)
        print(f"On the test examples:{listed(agent.scores(filled(test, agent.shift)))}")
        return
    require(folded(str(args.splits.columns)) == folded(str(columns)),
            f"{args.env_id} has other columns than this model's. For a new file, use --test-data or --predict.")
    returns, metrics = evaluate(agent, args)
    print(f"Validation example-F1 {returns[0]:.3f}. On the test examples:{listed(metrics)}")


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
