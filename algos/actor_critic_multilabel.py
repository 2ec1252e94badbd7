# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium[classic-control]>=1.3", "tyro>=0.9.20", "tensorboard>=2.18",
#                 "numpy>=1.26", "tqdm>=4.66", "pandas>=2.2", "liac-arff>=2.5"]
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

import codecs
import contextlib
import copy
import csv
import io
import json
import math
import os
import platform
import random
import re
import shlex
import signal
import sys
import time
import zipfile
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, cast
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import torch
import tyro
from gymnasium import spaces
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor, nn
from tqdm import tqdm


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
    grads = [parameter.grad for parameter in parameters if parameter.grad is not None]
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
    torch._foreach_mul_(grads, (max_norm / (norm + 1e-6)).clamp(max=1))


# Kinds of flag. A value outside the range is refused.
Count = Annotated[int, "at least 1"]
Natural = Annotated[int, "at least 0"]
Positive = Annotated[float, "above 0"]
NonNegative = Annotated[float, "at least 0"]
Fraction = Annotated[float, "between 0 and 1"]
Sizes = Annotated[Sequence[int], "at least 1"]


@dataclass(kw_only=True)
class Args:
    """Trains a multi-label classifier with an actor-critic, from an ARFF or CSV file."""

    learning_rate: Positive = 5e-3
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
    ent_coef: NonNegative = 0.0
    """The weight of the entropy bonus."""
    batch_size: Count = 64
    """Examples in each minibatch."""
    validate_every: Count = 20
    """Minibatches between validations."""
    dropout: Fraction = 0.3
    """The share of features, and of their projection, that is dropped in training."""
    weight_decay: NonNegative = 0.1
    """AdamW's decay of the weights."""
    max_grad_norm: Positive = 1.0
    """The gradient is scaled down to this length if it is longer."""
    hidden_sizes: Sizes = (96,)
    """Layer widths of the features' projection. The last is also the GRU's."""
    folds: Count = 10
    """The training file is dealt into this many folds, the same for every seed."""
    validation_fold: Natural = 0
    """The fold, counted from 0, that is held out to choose the model."""
    data: str | None = None
    """The training examples, as ARFF or CSV. By default, synthetic ones."""
    test_data: str | None = None
    """The examples that the metrics describe. By default, the fold after the validation fold."""
    labels: Sequence[str] = ()
    """The names of the label columns. By default, those of a Mulan XML file or a MEKA header."""
    num_labels: Natural = 0
    """Instead of names: the labels are this many columns at the end."""
    predict: str | None = None
    """With --play: print this file's predicted labels as CSV."""

    seed: Natural = 1
    """The same seed gives the same run on a CPU."""
    total_timesteps: Count = 153_600
    """The budget of examples to learn from, repeats included."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    num_threads: Count = 1
    """CPU threads for PyTorch. More can help a run that is alone, and badly slow runs side by side."""
    run_dir: str | None = None
    """The folder to write; by default a new one under runs/."""
    eval_every: Natural = 25_600
    """Steps between reports of the test metrics; 0 evaluates only at the end."""
    checkpoint_every: NonNegative = 60.0
    """Seconds between checkpoints."""
    stop_return: float | None = None
    """Stop at the first evaluation whose validation example-F1 reaches this."""
    resume: str | None = None
    """Continue this run folder with its saved settings."""
    play: str | None = None
    """Evaluate this run folder or .pt file instead of training."""

    eval_episodes: ClassVar[int] = 1  # the run support reads these three, which have no meaning for a table
    render: ClassVar[bool] = False
    video: ClassVar[None] = None

    def __new__(cls, **flags: Any) -> Self:
        """Notes which flags were given: a resumed run takes the others from its checkpoint."""
        args = super().__new__(cls)
        vars(args)["_given"] = tuple(flags)
        return args

    def __post_init__(self) -> None:  # so that the run opens from any folder
        self.data, self.test_data = (path and os.path.abspath(path) for path in (self.data, self.test_data))

    @property
    def env_id(self) -> str:
        return Path(self.data).name if self.data else "synthetic-labels"

    @cached_property
    def splits(self) -> "Splits":
        return read_splits(self)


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

    def __init__(self, args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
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


def sampled_sequence_losses(model: Agent, batch: Examples, args: Args) -> dict[str, Tensor]:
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


def actor_critic_share(args: Args, progress: float) -> float:
    """α: 0 in pretraining; then fixed, or sigmoid(12 p - 6) as joint training goes from p = 0 to 1."""
    if progress < args.pretrain_fraction:
        return 0.0
    p = (progress - args.pretrain_fraction) / (1 - args.pretrain_fraction)
    return 1 / (1 + math.exp(6 - 12 * p)) if args.alpha_schedule else args.alpha


def train(args: Args) -> dict[str, Any]:
    """Trains a classifier and returns the contents of result.json."""
    run = Run(args)  # counts steps, logs, evaluates and saves; it is below the line, with the reading of files
    args, (training, validation, _, _) = run.args, run.args.splits  # on --resume, the saved settings
    agent = Agent(args, run.observation_space, run.action_space)
    agent.adapt_to(training)
    learner = copy.deepcopy(agent.to(run.device))  # the agent is the learner at its best on the validation fold
    optimizer = torch.optim.AdamW(learner.parameters(), args.learning_rate, weight_decay=args.weight_decay, fused=True)
    counts = training.labels.sum(dim=0).to(run.device)
    fixed_places = {"frequent": -counts, "rare": counts, "random": torch.rand(len(counts)).to(run.device)}

    with run.training(agent, learner=learner, optimizer=optimizer, data=DataStamp(*training, *validation)):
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

SCRIPT = "actor_critic_multilabel"  # written into checkpoints, so that a renamed copy still opens them


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require(not args.predict, "--predict goes with --play, not with training.")
    require(args.hidden_sizes, "--hidden-sizes needs at least one layer.")
    require(args.label_order in ("frequent", "rare", "random", "own"), f"There is no --label-order {args.label_order}.")
    require(args.reward in ("f1", "ndcg"), f"--reward must be f1 or ndcg, not {args.reward}.")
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


# ── Reading examples

MAX_FILE_MEGABYTES = 200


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


def header_row(file: Path, rows: dict[int, list[str]]) -> int:
    """The last row of words before the numbers begin. Any above it are titles."""
    width = Counter(sum(map(bool, row)) for row in rows.values()).most_common(1)[0][0]
    above: list[tuple[bool, int]] = []
    for number, row in rows.items():
        cells = list(filter(None, row))
        values = sum(bool(re.fullmatch(r"(?i)[\W\d]*\d[\W\de]*|true|false|yes|no", cell)) for cell in cells)
        if 2 * len(cells) >= width and 2 * values >= len(cells):
            require(above or not re.search(r"\d", row[0]), f"{file}, row {number}: the column names are missing.")
            return max(above, default=(True, number))[1]  # with no row above, the names are numbers
        if 2 * len(cells) >= width:
            above.append((not values, number))
    return above[0][1]


def read_csv(file: Path) -> Any:
    """A pandas table of the cells as text, indexed by row number, without titles and blank rows and columns."""
    pandas, text = import_pandas(), read_text(file)
    lines = [line for line in text[:1_000_000].split("\n")[:200] if line.strip()]
    separator = next((mark for mark in "\t;|" if 2 * sum(mark in line for line in lines) > len(lines)), ",")
    try:
        rows = dict(enumerate(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), start=1))
    except csv.Error as error:
        raise UsageError(f"{file} is not a CSV file: {error}.") from error
    rows = {number: [cell.strip() for cell in row] for number, row in rows.items() if "".join(row).strip()}
    require(len(rows) > 1, f"{file} needs a row of column names, and rows of numbers below it.")
    header = header_row(file, rows)
    names = rows[header]
    for name, count in Counter(filter(None, names)).most_common(1):
        require(count == 1, f"{file}, row {header}: {count} columns are named {name}.")
    body = {number: row for number, row in rows.items() if number > header}
    for number, row in body.items():
        require(not any(row[len(names):]), f"{file}, row {number} has more cells than row {header} has names.")
    cells = pandas.DataFrame([(row + [""] * len(names))[:len(names)] for row in body.values()], list(body), names, str)
    cells.attrs["separator"] = separator
    return cells.loc[:, (cells != "").any().to_numpy() | (cells.columns != "")]


def as_numbers(file: Path, cells: Any) -> np.ndarray:
    """Reads 1234.5, 1,234.5, 1.234,5 and $1 234.50. The whole table decides which mark is the decimal one."""
    pandas = import_pandas()
    codes, distinct = pandas.factorize(cells.to_numpy().ravel())
    texts = pandas.Series(distinct, dtype=str).str.replace("[\\s\u00a0\u202f'’$€£¥]", "", regex=True)
    texts = texts.str.replace("−", "-").str.lower().replace({"true": "1", "yes": "1", "false": "0", "no": "0"})

    def refuse(bad: Any, complaint: str) -> None:
        require_cells(file, cells, np.asarray(bad)[codes].reshape(cells.shape), complaint)

    def groups_thousands(mark: str, other: str) -> Any:
        return texts.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[{other}]\d*)?")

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
    refuse(texts == "", "is empty. Fill it in, or remove its row or its column.")
    refuse(~(np.abs(numbers) < 1e30), "is not a finite number.")
    return numbers[codes].reshape(cells.shape)


def read_arff(file: Path) -> Any:
    """Dense or sparse, as `read_csv` gives a table. A nominal column that is not binary becomes one-hot."""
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
    names = [name for name, _ in content["attributes"]]
    cells = pandas.DataFrame(content["data"], rows, names, object).fillna("").astype(str)
    expanded = set()
    for name, kind in content["attributes"]:
        words = list(dict.fromkeys(filter(None, kind))) if isinstance(kind, list) else []
        if not {word.lower() for word in words} <= {"0", "1", "true", "false", "yes", "no"}:
            expanded |= {name, *(f"{name}={word}" for word in words)}
            require_cells(file, cells[[name]], cells[[name]] == "", "is missing. Fill it in, or remove its row.")
            place, column = cells.columns.get_loc(name), cells.pop(name)
            for word in reversed(words):
                cells.insert(place, f"{name}={word}", (column == word).astype(str))
    cells.attrs |= {"separator": ",", "relation": content["relation"], "expanded": expanded}
    return cells


def read_cells(file: Path) -> Any:
    return read_arff(file) if file.suffix.lower() == ".arff" else read_csv(file)


def named_columns(file: Path, cells: Any, names: Sequence[str]) -> Any:
    """The table's columns of those names, in any order and any letter case."""
    spellings = {name.casefold(): name for name in cells.columns}
    found = [name if name in cells.columns else spellings.get(name.casefold()) for name in names]
    require(None not in found, f"{file} has no column named {None in found and names[found.index(None)]}.")
    return cells[found]


def label_names(args: Args, file: Path, cells: Any) -> Sequence[str]:
    """From the flags; or else a Mulan XML file in the same folder; or else a MEKA header, which is often stale."""
    if args.labels or args.num_labels:
        require(not (args.labels and args.num_labels), "Give --labels or --num-labels, not both.")
        return args.labels or list(cells.columns[-args.num_labels:])
    lists, known = {}, set(cells.columns.str.casefold())
    for path in sorted(file.parent.glob("[!.]*.[xX][mM][lL]")):
        own = file.stem.lower().startswith(path.stem.lower())
        try:
            tree = ElementTree.fromstring(read_text(path).strip())
        except (ElementTree.ParseError, UsageError) as error:
            require(not own, f"{path} is not valid XML: {error}")
            continue
        names = [label.get("name", "") for label in tree.iterfind(".//{*}label")]
        if names and (own or {name.casefold() for name in names} <= known):
            lists[path.name] = names
    require(len({frozenset(names) for names in lists.values()}) < 2,
            f"{' and '.join(lists)} name different labels for {file}. Choose with --labels or --num-labels.")
    if lists:
        return next(iter(lists.values()))
    meka = re.search(r"-C\s+(-?[1-9]\d*)", cells.attrs.get("relation", ""))
    require(meka, f"Which columns of {file} are labels? Give --labels NAME... or --num-labels N.")
    count = int(cast(Any, meka)[1])
    return list(cells.columns[:count] if count > 0 else cells.columns[count:])


def as_examples(file: Path, cells: Any, features: Sequence[str], labels: Sequence[str]) -> Examples:
    cells = named_columns(file, cells, [*features, *labels])
    require(len(cells), f"{file} has no examples.")
    numbers = as_numbers(file, cells)
    require_cells(file, cells.iloc[:, len(features):], ~np.isin(numbers[:, len(features):], (0, 1)),
                  "is neither 0 nor 1, as a label must be.")
    return Examples(*torch.tensor(numbers, dtype=torch.float).split([len(features), len(labels)], dim=1))


class Splits(NamedTuple):
    training: Examples
    validation: Examples
    test: Examples
    columns: dict[str, list[str]]


def read_splits(args: Args) -> Splits:
    require(args.folds >= 3 and args.validation_fold < args.folds,
            "--folds must be at least 3, and --validation-fold below it.")
    if args.data:
        cells = read_cells(file := Path(args.data))
        names = label_names(args, file, cells)
        for name in sorted(cells.attrs.get("expanded", set()).intersection(names)):
            raise UsageError(f"{file}: the label {name.partition('=')[0]} needs the values 0 and 1, or yes and no.")
        wanted = named_columns(file, cells, names).columns
        features = [name for name in cells.columns if name and name not in wanted]  # a nameless one counts the rows
        labels = [name for name in cells.columns if name in wanted]
        require(features, f"{file} has no column left for features: all {len(labels)} would be labels.")
        examples = as_examples(file, cells, features, labels)
    else:
        examples, features, labels = synthetic_examples(args.seed), [f"x{i}" for i in range(20)], list("abcdefgh")
    count = len(examples.labels)
    require(count >= 2 * args.folds, f"{args.env_id} has too few rows, {count}, for two in each of the --folds.")
    fold = (torch.randperm(count, generator=torch.Generator().manual_seed(0)) - args.validation_fold) % args.folds
    if args.test_data:
        test = as_examples(Path(args.test_data), read_cells(Path(args.test_data)), features, labels)
    else:
        test = examples.rows(fold == 1)
    return Splits(examples.rows(fold > (0 if args.test_data else 1)), examples.rows(fold == 0), test,
                  {"features": features, "labels": labels})


class DataStamp:
    """A checksum of the data, which a checkpoint keeps. A file may move before --resume, but not change."""

    def __init__(self, *arrays: Any) -> None:
        self.checksum = zlib.crc32(b"".join(np.asarray(array).tobytes() for array in arrays))

    def state_dict(self) -> dict[str, int]:
        return {"checksum": self.checksum}

    def load_state_dict(self, state: dict[str, int]) -> None:
        require(state["checksum"] == self.checksum, "--data does not hold the data that this run began with.")


# ── Checks and inputs


class UsageError(ValueError):
    """A mistake that the user can mend. The command line prints it without a traceback."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise UsageError(complaint)


def require_finite(name: str, values: Any, step: int) -> None:
    if 0 in np.isfinite(values).tobytes():  # as `not all()`, and several times quicker on small arrays
        raise FloatingPointError(f"The {name} is not finite at step {step}.")


def holds_pixels(space: gym.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.min() == 255


def flatten_observations(space: gym.Space, batch: Sequence[Any]) -> np.ndarray:
    """Copies observations into float32 [batch, features]. Discrete parts become one-hot, pixels 0 to 1."""
    if isinstance(space, spaces.Box):
        rows = np.array(batch, np.float32).reshape(len(batch), -1)
        if rows.shape[1] != space.low.size:
            raise UsageError(f"An observation has shape {np.shape(batch[0])}, but its space has {space.shape}.")
        return rows / 255 if holds_pixels(space) else rows
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return np.hstack([flatten_observations(part, [obs[key] for obs in batch]) for key, part in parts])
    return np.array([spaces.flatten(space, obs) for obs in batch], np.float32)


def as_input(agent: Agent, obs: Any) -> Tensor:
    """One observation, as the environment gives it, to [1, features] on the agent's device."""
    return torch.from_numpy(flatten_observations(agent.observation_space, [obs])).to(next(agent.parameters()).device)


# ── Flags

FREE_FLAGS = ("total_timesteps", "device", "num_threads", "async_envs", "run_dir", "eval_every", "eval_episodes",
              "checkpoint_every", "stop_return", "resume", "data", "test_data")  # these may change on --resume


def plain(value: Any) -> Any:
    """A flag's value as JSON and a checkpoint can hold it."""
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = str(value) if isinstance(value, Path) else value.tolist() if hasattr(value, "tolist") else value
    require(isinstance(value, str | int | float | list | None), f"Flags must be JSON values, and {value!r} is not.")
    return value


def plain_flags(args: Args) -> dict[str, Any]:
    return {name: plain(json.loads(value) if name == "env_kwargs" and isinstance(value, str) else value)
            for name, value in asdict(args).items()}


def checked(args: Args) -> Args:
    """A copy of the flags with each in its range, and 1e6 a whole number."""
    flags = plain_flags(args)
    for flag in fields(args):
        name, value = "--" + flag.name.replace("_", "-"), flags[flag.name]
        for rule in getattr(flag.type, "__metadata__", ()):
            x = np.array(value, float)
            obeys = {"at least 1": x >= 1, "at least 0": x >= 0, "above 0": x > 0,
                     "between 0 and 1": (x >= 0) & (x <= 1)}
            require(np.all(obeys[rule] & np.isfinite(x)), f"{name} must be {rule}, not {value}.")
            if flag.type in (Count, Natural, Sizes):
                require(np.all((x % 1 == 0) & (x < 2**62)), f"{name} must be a whole number below 2^62, not {value}.")
                flags[flag.name] = np.array(value, int).tolist()
    require(isinstance(flags.get("env_kwargs", {}), dict), '--env-kwargs must be a JSON object, such as \'{"g": 9}\'.')
    return Args(**flags)


def saved_args(checkpoint: dict[str, Any], **changes: Any) -> Args:
    known = {flag.name for flag in fields(Args)}
    flags = {name: value for name, value in checkpoint["args"].items() if name in known}
    file = Path(checkpoint["home"], flags.get("env_id", "").rpartition(":")[0])
    if file.is_file() and checkpoint["home"] != os.getcwd():  # the run's own file, not a namesake in this folder
        flags["env_id"] = f"{file}:{flags['env_id'].rpartition(':')[2]}"
    return Args(**flags | changes)


def resumed_args(args: Args, checkpoint: dict[str, Any]) -> Args:
    """The saved settings, with the changes that resuming allows."""
    defaults, saved = plain_flags(Args()), plain_flags(saved_args(checkpoint))
    given = {name: value for name, value in plain_flags(args).items()
             if name in vars(args)["_given"] or value != defaults[name]}
    for name, value in given.items():
        require(name in FREE_FLAGS or value == saved[name], f"--{name.replace('_', '-')} cannot change from "
                f"{saved[name]} to {value} on --resume. Leave it out, or start a new run.")
    require(Path(args.run_dir or args.resume or "").resolve() == Path(args.resume or "").resolve(),
            "--resume continues in the same folder. Leave out --run-dir, or copy the folder first.")
    require(given.get("total_timesteps", math.inf) >= checkpoint["steps"],
            f"--total-timesteps is below the {checkpoint['steps']} steps that this run has taken.")
    return saved_args(checkpoint, **given | {"run_dir": args.resume})


def choose_device(args: Args) -> torch.device:
    if args.device == "auto":  # a small network spends longer reaching a GPU than computing on a CPU
        return torch.device("cuda" if max(args.hidden_sizes, default=0) >= 512 and torch.cuda.is_available() else "cpu")
    gpus = [f"cuda:{n}" for n in range(torch.cuda.device_count())]
    present = ["cpu", *(["cuda", *gpus] if gpus else []), *(["mps"] if torch.backends.mps.is_available() else [])]
    require(args.device in present, f"--device {args.device} is not available. Choose from auto, {', '.join(present)}.")
    return torch.device(args.device)


# ── Checkpoints


def write_atomically(path: Path, content: dict[str, Any]) -> None:
    """Replaces a .json or .pt file in one step, so that a crash or a full disk leaves the old one whole."""
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            if path.suffix == ".json":
                file.write(json.dumps(content, indent=2).encode())
            else:
                torch.save(content, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError
        partial.unlink(missing_ok=True)
        raise OSError(f"Cannot write {path}: {error.__context__ or error}. Any earlier one is whole.") from error


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    file = Path(path, "checkpoint.pt") if Path(path).is_dir() else Path(path)
    require(file.is_file(), f"There is no {file}. Give the path of a run folder.")
    try:
        with zipfile.ZipFile(file) as archive:
            require(archive.testzip() is None, "A checksum is wrong.")  # torch.load would not notice
        checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        script, file_format = checkpoint["script"], checkpoint["format"]
    except Exception as error:
        raise UsageError(f"{file} is damaged, or is not a PlainRL checkpoint. Use another copy of it.") from error
    require(script == SCRIPT, f"{file} was written by {script}.py. Open it with that script.")
    require(file_format == 1, f"{file} has format {file_format}, and this script reads format 1. Use a newer script.")
    return checkpoint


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


def rebuild_space(kind: str, parts: dict[str, Any]) -> Any:
    if kind in ("Dict", "Tuple"):
        built = {key: rebuild_space(*part) for key, part in parts.items()}
        return spaces.Dict(list(built.items())) if kind == "Dict" else spaces.Tuple(built.values())
    if kind == "MultiBinary":
        return spaces.MultiBinary(parts["n"].tolist())
    space_class = {"Box": spaces.Box, "Discrete": spaces.Discrete, "MultiDiscrete": spaces.MultiDiscrete}[kind]
    arrays = {name: part.numpy()[()] for name, part in parts.items()}  # [()] turns a 0-d array into a number
    shape = {"shape": arrays["low"].shape} if kind == "Box" else {}
    return space_class(**arrays, **shape, dtype=next(iter(arrays.values())).dtype)


def restore(part: Any, state: dict[str, Any]) -> None:
    try:
        part.load_state_dict(state)
    except UsageError:
        raise
    except (RuntimeError, ValueError, KeyError) as error:
        raise UsageError(f"The checkpoint does not fit this {type(part).__name__}. Open it with the script and the "
                         f"environment that wrote it. {' '.join(str(error).split())[:200]}") from error


def load_agent(path: str | Path) -> Agent:
    """The agent of a run folder (its latest checkpoint) or of a .pt file, on the CPU."""
    checkpoint = read_checkpoint(path)
    agent = Agent(saved_args(checkpoint), *(rebuild_space(*space) for space in checkpoint["spaces"]))
    restore(agent, checkpoint["agent"])
    return agent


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


# ── The run


class Run:
    """All that surrounds the learning: flags, the run folder, logs, evaluation, checkpoints and signals."""

    def __init__(self, args: Args) -> None:
        require(not (args.play or args.render or args.video), "--render and --video go with --play, not with training.")
        self.saved = read_checkpoint(args.resume) if args.resume else {}
        if self.saved:
            require(Path(args.resume or "").is_dir(), f"--resume takes a run folder, not the file {args.resume}.")
            args = resumed_args(args, self.saved)
            sys.path.append(self.saved["home"])  # for module:Id
        self.args = args = checked(args)
        self.device, self.file = choose_device(args), Path(globals().get("__file__", f"{SCRIPT}.py"))
        self.folder = Path(args.run_dir or f"runs/{SCRIPT}_{time.strftime('%Y%m%d-%H%M%S')}_{os.urandom(2).hex()}")
        taken = any((self.folder / name).exists() for name in ("config.json", "checkpoint.pt", "best.pt"))
        require(self.saved or not taken,
                f"{self.folder} holds a run already. Choose another --run-dir, or continue it with --resume.")
        seed_everything(args.seed)
        with make_env(args) as env:
            self.observation_space, self.action_space = env.observation_space, env.action_space
        check_setup(args, self.observation_space, self.action_space)
        self.spaces = [describe_space(self.observation_space), describe_space(self.action_space)]
        self.steps: int = self.saved.get("steps", 0)
        self.eval_step: int = self.saved.get("eval_step", 0)
        self.eval_returns, self.metrics = self.saved.get("eval_returns", []), self.saved.get("metrics", {})
        best = self.folder / "best.pt"
        self.best_return = read_checkpoint(best)["eval_return"] if self.saved and best.exists() else -math.inf
        self.recent_returns: deque[float] = deque(maxlen=20)
        self.next_log_step = self.stop_signal = 0
        self.previous_threads = torch.get_num_threads()
        torch.set_num_threads(args.num_threads)

    @contextlib.contextmanager
    def training(self, agent: Agent, **parts: Any) -> Iterator[Any]:
        """Surrounds the loop. The agent and `parts` (anything with a state_dict) are saved, and restored on resume."""
        args, self.agent, self.parts = self.args, agent, {"agent": agent, **parts}
        with contextlib.ExitStack() as cleanup:
            self.cleanup = cleanup
            cleanup.callback(torch.set_num_threads, self.previous_threads)
            if self.saved:
                for name, part in self.parts.items():
                    restore(part, self.saved.pop(name, {}))
                set_random_states(self.saved["random_states"], self.device)
            envs = start_envs(self)
            for number in (signal.SIGINT, signal.SIGTERM):
                with contextlib.suppress(ValueError):  # only the main thread can catch signals
                    cleanup.callback(signal.signal, number, signal.signal(number, self.note_signal))
            self.open_folder(cleanup)
            self.events = cleanup.enter_context((self.folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
            self.write_event(file_version="brain.Event:2")
            self.write_event(step=self.steps + 1, session_log={"status": "START"})  # voids a killed run's later logs
            self.bar = cleanup.enter_context(tqdm(total=args.total_timesteps, initial=self.steps, disable=None,
                                                  unit="step", unit_scale=True, leave=False))
            self.started_at = time.monotonic() - self.saved.get("train_seconds", 0.0)
            self.printed_at, status = time.monotonic(), "failed"
            try:
                self.save()
                yield envs
                self.save()
                if self.eval_step < self.steps or len(self.eval_returns) != args.eval_episodes:
                    self.evaluate()
                    self.save()
                status = "solved" if self.solved() else "finished"
            except (KeyboardInterrupt, SystemExit):
                self.save()
                status = "interrupted"
                command = [sys.executable, str(self.file), "--resume", str(self.folder)]
                tqdm.write(f"Saved. Continue with: {shlex.join(command)}")
                raise
            finally:
                self.result = {"script": SCRIPT, "env_id": args.env_id, "seed": args.seed, "status": status,
                               "steps": self.steps, "train_seconds": self.train_seconds(),
                               "eval_returns": self.eval_returns, "metrics": self.metrics}
                write_atomically(self.folder / "result.json", self.result)
                tqdm.write(f"{status.capitalize()} at step {self.steps:,}, after {self.train_seconds():.1f} s of "
                           f"training. The run is in {self.folder}")

    def open_folder(self, cleanup: contextlib.ExitStack) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if os.name == "posix":  # a lock, as two writers would spoil each other's checkpoints
                import fcntl
                fcntl.flock(cleanup.enter_context((self.folder / ".lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"Another process is training in {self.folder}. Stop it first.") from None
        except OSError as error:
            require(self.folder.is_dir(), f"Cannot create the run folder: {error}. Choose another --run-dir.")
        versions = {name: version(name) for name in ("torch", "gymnasium", "numpy", "tyro", "tensorboard")}
        config = asdict(self.args) | {"script": SCRIPT, "file": self.file.name,
                                      "versions": {"python": platform.python_version()} | versions}
        write_atomically(self.folder / "config.json", config)
        (self.folder / "result.json").unlink(missing_ok=True)
        print(f"Training {SCRIPT} on {self.args.env_id} ({self.device}) in {self.folder}", flush=True)
        if self.steps:
            print(f"Resuming at step {self.steps:,}. Schedules span the budget of {self.args.total_timesteps:,}.")

    def continues(self, steps: int) -> bool:
        """Whether to go on for `steps` more. Evaluates, saves and shows progress when each is due."""
        self.obey_signals()
        every = self.args.eval_every
        if every and self.steps // every > self.eval_step // every:
            self.evaluate()
        if time.monotonic() - self.saved_at >= self.args.checkpoint_every:
            self.save()
        if self.bar.disable and time.monotonic() - self.printed_at >= 30:
            self.report()
        self.bar.update(self.steps - self.bar.n)
        return not self.solved() and self.steps + steps <= self.args.total_timesteps

    def solved(self) -> bool:
        goal, returns = self.args.stop_return, self.eval_returns or [-math.inf]
        return self.metrics.get("solved") == 1 or (goal is not None and sum(returns) / len(returns) >= goal)

    def train_seconds(self) -> float:
        return time.monotonic() - self.started_at

    def log(self, losses: dict[str, Tensor]) -> None:
        """Stops on a loss that is not finite. Writes the losses at most every 1,000 steps."""
        values = {name: loss.item() for name, loss in losses.items()}
        broken = [name for name, value in values.items() if not math.isfinite(value)]
        if broken:
            raise FloatingPointError(f"The loss is not finite at step {self.steps}: {', '.join(broken)}.")
        if values and self.steps >= self.next_log_step:
            self.next_log_step = self.steps + 1000
            self.write_scalars(values, "losses/")
            self.write_scalars({"charts/SPS": self.steps / self.train_seconds()})
            self.events.flush()

    def write_scalars(self, scalars: dict[str, float], prefix: str = "") -> None:
        """For TensorBoard. Its SummaryWriter would cost as much for each episode as a dozen CartPole steps."""
        values = [{"tag": prefix + name, "simple_value": value} for name, value in scalars.items()]
        self.write_event(step=self.steps, summary={"value": values})

    def write_event(self, **content: Any) -> None:
        RecordWriter(self.events).write(Event(wall_time=time.time(), **content).SerializeToString())

    def log_episode(self, episode_return: float, length: int, metrics: dict[str, float]) -> None:
        self.write_scalars({"episodic_return": episode_return, "episodic_length": length} | metrics, "charts/")
        self.recent_returns.append(episode_return)
        self.bar.set_postfix_str(f"return {sum(self.recent_returns) / len(self.recent_returns):.1f}", refresh=False)

    def report(self, news: str = "") -> None:
        recent = f"  training return {np.mean(self.recent_returns):8.1f}" if self.recent_returns else ""
        tqdm.write(f"step {self.steps:>9,}  {self.steps / self.train_seconds():6.0f} steps/s{recent}{news}")
        sys.stdout.flush()
        self.printed_at = time.monotonic()

    def evaluate(self) -> None:
        began, states = time.monotonic(), random_states(self.device)
        try:
            self.eval_returns, self.metrics = evaluate(self.agent, self.args, self.steps, lambda _: self.obey_signals())
        finally:
            set_random_states(states, self.device)
            self.started_at += time.monotonic() - began
        self.eval_step, mean = self.steps, float(np.mean(self.eval_returns))
        scalars = {"return": mean, "train_seconds": self.train_seconds()} | self.metrics
        self.write_scalars({name: float(np.mean(value)) for name, value in scalars.items()}, "eval/")
        self.report(f"  greedy return {mean:8.2f}{listed(self.metrics)}")
        if mean >= self.best_return:
            self.best_return = mean
            write_atomically(self.folder / "best.pt", self.snapshot() | {"eval_return": mean})

    def snapshot(self) -> dict[str, Any]:
        """What `load_agent` needs."""
        weights = self.agent.state_dict()
        require_finite("agent's weight", [weight.sum().item() for weight in weights.values()], self.steps)
        return {"format": 1, "script": SCRIPT, "args": asdict(self.args) | {"run_dir": None, "resume": None},
                "home": self.saved.get("home", os.getcwd()), "spaces": self.spaces, "agent": weights,
                "steps": self.steps}

    def save(self) -> None:
        state = {"train_seconds": self.train_seconds(), "eval_step": self.eval_step, "eval_returns": self.eval_returns,
                 "metrics": self.metrics, "random_states": random_states(self.device)}
        parts = {name: part.state_dict() for name, part in self.parts.items()}
        write_atomically(self.folder / "checkpoint.pt", self.snapshot() | state | parts)
        self.events.flush()
        self.saved_at = time.monotonic()

    def note_signal(self, number: int, _frame: object) -> None:
        if self.stop_signal and number == signal.SIGINT:
            os._exit(130)
        self.stop_signal, self.signalled_at = number, time.monotonic()

    def obey_signals(self, patience: float = 0.0) -> None:
        """Called when no update is half done. A rollout gets some seconds of patience, to end and be learned from."""
        if self.stop_signal and time.monotonic() - self.signalled_at >= patience:
            raise KeyboardInterrupt if self.stop_signal == signal.SIGINT else SystemExit(128 + self.stop_signal)


# ── Evaluation and playback


def evaluate(agent: Agent, args: Args, *_: Any) -> tuple[list[float], dict[str, Any]]:
    """The return is the validation fold's example-F1, so only that chooses best.pt. The metrics are the test's."""
    return [agent.scores(args.splits.validation)["example_f1"]], agent.scores(args.splits.test)


def listed(metrics: dict[str, Any]) -> str:
    return "".join(f"  {name} {np.round(value, 3).tolist()}" for name, value in metrics.items())


def play(args: Args, path: str) -> None:
    require(not args.resume, "Give --play or --resume, not both.")
    agent = load_agent(path).to(choose_device(args))
    torch.set_num_threads(args.num_threads)
    columns = columns_of(agent)
    if args.predict:
        examples = as_examples(Path(args.predict), read_cells(Path(args.predict)), columns["features"], [])
        rows = agent.predict(examples.features).int().tolist()
        csv.writer(sys.stdout, lineterminator="\n").writerows([columns["labels"], *rows])
        return
    if args.test_data and args.data and not Path(args.data).exists():
        test = as_examples(Path(args.test_data), read_cells(Path(args.test_data)), **columns)
        print(f"On the test examples:{listed(agent.scores(test))}")
        return
    require(str(args.splits.columns).casefold() == str(columns).casefold(),
            f"{args.env_id} has other columns than this model's. For a new file, use --test-data or --predict.")
    returns, metrics = evaluate(agent, args)
    print(f"Validation example-F1 {returns[0]:.3f}. On the test examples:{listed(metrics)}")


def parse_flags(defaults: Args) -> Args:
    def whole_number(text: str) -> int:
        return int(float(text)) if "e" in text.lower() and float(text).is_integer() else int(text)

    def rule(flag: tyro.constructors.PrimitiveTypeInfo) -> tyro.constructors.PrimitiveConstructorSpec | None:
        if flag.type not in (int, dict[str, Any]):
            return None
        metavar, parse = ("INT", whole_number) if flag.type is int else ("JSON", json.loads)
        return tyro.constructors.PrimitiveConstructorSpec(
            1, metavar, lambda words: parse(words[0]), lambda _: True, lambda value: [json.dumps(value)])

    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(rule)
    return tyro.cli(Args, default=defaults, registry=registry)


def main() -> None:
    try:
        args = parse_flags(Args())
        if path := args.resume or args.play:
            checkpoint = read_checkpoint(path)
            sys.path.append(checkpoint["home"])
            args = parse_flags(saved_args(checkpoint, **{"device": "auto"} if args.play else {}))
            del checkpoint
        if args.play:
            play(checked(args), args.play)
        else:
            train(args)
    except (UsageError, gym.error.DependencyNotInstalled, FloatingPointError, OSError) as error:
        if isinstance(error, FileNotFoundError | PermissionError | ConnectionError):
            raise  # from the environment's own code, which the traceback points to
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, FloatingPointError | OSError) else 2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
