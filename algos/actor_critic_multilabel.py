# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium>=1.3", "numpy", "pydantic>=2", "tyro>=1", "tensorboard", "tqdm", "filelock"]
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
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError
from torch import Tensor, nn

Fraction = Annotated[float, Field(ge=0, le=1)]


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
    """log π(a|s) and H = -Σ_a π(a|s) log π(a|s), for π = softmax(logits [..., choices]). A logit may be -1e30."""
    log_probs = logits.log_softmax(dim=-1)
    return log_probs.gather(-1, action.unsqueeze(-1)).squeeze(-1), -(log_probs.exp() * log_probs).sum(dim=-1)


def sample_softmax(logits: Tensor) -> Tensor:
    """The Gumbel-max trick: argmax(logits - log E) with E ~ Exp(1) is a draw from the softmax."""
    return (logits - torch.empty_like(logits).exponential_().clamp_(min=1e-20).log_()).argmax(dim=-1)  # MPS can draw 0


def clip_gradient(parameters: Iterable[Tensor], max_norm: float) -> None:
    """g ← g min(1, max_norm / ‖g‖), in place, for the gradient g of all the parameters together."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    scale = (max_norm / (torch.cat([gradient.flatten() for gradient in gradients]).norm() + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(scale)


class Hyperparameters(BaseModel):
    """Trains a multi-label classifier with an actor-critic, from an ARFF or CSV file."""

    total_timesteps: PositiveInt = 153_600  # The budget of examples to learn from, repeats included.
    learning_rate: PositiveFloat = 5e-3  # Adam's step size.
    anneal_lr: bool = True  # Lower the learning rate linearly to 0 over the budget.
    pretrain_fraction: Fraction = 0.1  # The share of the budget that is purely supervised; 1 leaves out the rest.
    label_order: Literal["frequent", "rare", "random", "own"] = "frequent"  # The supervised order of the labels.
    reward: Literal["f1", "ndcg"] = "f1"  # What the actor-critic is paid for: example-F1, or nDCG@5.
    alpha: Fraction = 0.9  # α, the actor-critic's share of the loss.
    alpha_schedule: bool = False  # Instead, let α rise as sigmoid(12 p - 6), where p is the progress of joint training.
    gamma: Fraction = 1.0  # γ, the discount.
    gae_lambda: Fraction = 0.95  # λ: 0 trusts the critic, 1 trusts the rewards.
    ent_coef: NonNegativeFloat = 0.0  # The weight of the entropy bonus.
    batch_size: PositiveInt = 64  # Examples in each minibatch.
    validate_every: PositiveInt = 20  # Minibatches between validations.
    dropout: Fraction = 0.15  # The share of features, and of their projection, that is dropped in training.
    weight_decay: NonNegativeFloat = 0.1  # AdamW's decay of the weights.
    max_grad_norm: PositiveFloat = 1.0  # The gradient is scaled down to this length if it is longer.
    hidden_sizes: list[PositiveInt] = [96]  # Layer widths of the features' projection. The last is also the GRU's.
    folds: Annotated[int, Field(ge=3)] = 10  # The training file is dealt into this many folds, whatever the seed.
    validation_fold: NonNegativeInt = 0  # The fold, counted from 0, that is held out to choose the model.
    data: str | Path | None = None  # The training examples, as ARFF or CSV. By default, synthetic ones.
    test_data: str | Path | None = None  # The examples that the metrics describe. By default, the next fold.
    labels: list[str] = []  # The names of the label columns. By default, those of a Mulan XML file or a MEKA header.
    num_labels: NonNegativeInt = 0  # Instead of names: the labels are this many columns at the end.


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


def flatten(space: Any, batch: Sequence[Any]) -> np.ndarray:
    """Copies observations into [batch, features]. Discrete parts become one-hot, and pixels run from 0 to 1."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return np.hstack([flatten(part, [obs[key] for obs in batch]) for key, part in parts])
    rows = as_numbers("observation", batch, space.shape)
    require(np.shape(batch[0]) in (space.shape, ()), "An observation has another shape than its space.")
    if isinstance(space, spaces.Box):
        return (rows / 255 if space.dtype == np.uint8 and space.high.min() == 255 else rows).reshape(len(rows), -1)
    require(all(not np.any(x % 1) and x.astype(space.dtype) in space for x in rows), "An observation is out of range.")
    return np.array([spaces.flatten(space, x) for x in rows.astype(space.dtype)])


class Examples(NamedTuple):
    features: Tensor  # [examples, features]
    labels: Tensor  # [examples, labels], of 0 and 1

    def rows(self, index: Any, device: torch.device | str | None = None) -> "Examples":
        return Examples(self.features[index].to(device), self.labels[index].to(device))


def synthetic_examples(seed: int, count: int = 2000) -> Examples:
    """Six labels are noisy linear tests of 20 features. Two more follow from those: an AND and an OR."""
    generator = torch.Generator().manual_seed(seed)
    features, noise, weights = (torch.randn(shape, generator=generator) for shape in [(count, 20), (count, 6), (20, 6)])
    tests = features @ weights + noise > torch.arange(6)
    return Examples(features, torch.column_stack([tests, tests[:, 0] & tests[:, 1], tests[:, 4] | tests[:, 5]]).float())


class Splits(NamedTuple):
    training: Examples
    validation: Examples
    test: Examples
    columns: dict[str, list[str]]


def filled(examples: Examples, usual: Tensor) -> Examples:
    return Examples(torch.where(examples.features.isnan(), usual.cpu(), examples.features), examples.labels)


def split_examples(examples: Examples, test: Examples | None, folds: int, validation_fold: int) -> list[Examples]:
    """For training, validation and testing. Without test examples, the fold after the validation fold serves."""
    count = len(examples.labels)
    require(validation_fold < folds, "--validation-fold must be below --folds.")
    require(count >= 2 * folds, f"There are too few rows, {count}, for two in each of the --folds.")
    fold = (torch.randperm(count, generator=torch.Generator().manual_seed(0)) - validation_fold) % folds
    training = examples.rows(fold > (0 if test else 1))
    x = training.features  # a gap gets what the agent subtracts: the training mean, or 0 among only 0 and 1
    usual = x.nanmean(dim=0).where(((x != 0) & (x != 1) & ~x.isnan()).any(dim=0), 0)
    return [filled(part, usual) for part in (training, examples.rows(fold == 0), test or examples.rows(fold == 1))]


def relu_mlp(inputs: int, hidden_sizes: Sequence[int], outputs: int) -> nn.Sequential:
    layers = [nn.Linear(m, n) for m, n in pairwise([inputs, *hidden_sizes, outputs])]
    return nn.Sequential(*[part for layer in layers[:-1] for part in (layer, nn.ReLU(inplace=True))], layers[-1])


def fit_columns(agent: nn.Module, state: dict[str, Tensor], *_: Any) -> None:
    """Makes room for a checkpoint's column names."""
    agent.columns = torch.empty_like(state["columns"])


class Agent(nn.Module):
    """Labels are counted from 0, and the number after the last one means STOP."""

    def __init__(self, args: Hyperparameters, observation_space: gym.Space, action_space: gym.Space) -> None:
        super().__init__()
        require(args.hidden_sizes, "--hidden-sizes needs at least one layer.")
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

    def encode(self, observations: Sequence[Any]) -> Tensor:
        return torch.from_numpy(flatten(self.observation_space, observations).astype("f")).to(self.scale)

    def act(self, obs: Any, greedy: bool = True) -> np.ndarray:
        """One example's features, to its labels as 0 and 1."""
        return self.predict(self.encode([obs]), greedy)[0].cpu().numpy().astype(np.int8)

    @torch.no_grad()
    def value(self, obs: Any) -> float:
        """The critic's estimate of the score that this example will get. Only joint training teaches it."""
        return self.unroll(self.encode([obs]), lambda _, logits: logits.argmax(dim=-1), steps=1)[2].item()


def columns_of(agent: Agent) -> dict[str, list[str]]:
    return json.loads(bytes(agent.columns.tolist()))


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


def update(learner: Agent, optimizer: torch.optim.Optimizer, args: Hyperparameters, batch: Examples, places: Tensor,
           alpha: float) -> dict[str, Tensor]:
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
    return losses


def learn(run: "Run", args: Hyperparameters) -> None:
    """`run` counts steps, logs, evaluates and saves. It is below the line, where nothing affects the learning."""
    agent, (training, validation, _, _), size = run.agent, run.task, args.validate_every * args.batch_size
    require(size <= args.total_timesteps, f"--total-timesteps must reach --validate-every × --batch-size, {size}.")
    if not run.steps:  # with --init-from, the scores and the longest sequence were those of other examples
        agent.best_f1.fill_(-1), agent.best_ndcg.fill_(-1), agent.longest.copy_(training.labels.sum(dim=-1).max())
    learner = copy.deepcopy(agent)  # the agent is the learner at its best on the validation fold
    optimizer = torch.optim.AdamW(learner.parameters(), args.learning_rate, weight_decay=args.weight_decay, fused=True)
    counts = training.labels.sum(dim=0).to(run.device)
    fixed_places = {"frequent": -counts, "rare": counts, "random": torch.rand(len(counts)).to(run.device)}

    with run.training(learner=learner, optimizer=optimizer):
        while run.continues(size):
            progress = run.steps / args.total_timesteps
            optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - progress if args.anneal_lr else 1)
            alpha = actor_critic_share(args, progress)
            learner.train()
            for _ in range(args.validate_every):
                # 1. Put the labels in order, and then learn from them.
                batch = training.rows(torch.randint(len(training.labels), [args.batch_size]), run.device)
                if (places := fixed_places.get(args.label_order)) is None:
                    with torch.no_grad():
                        sequence, _, _ = learner.unroll(batch.features, lambda _, logits: sample_softmax(logits))
                    places = own_places(sequence, learner.stop)
                losses = update(learner, optimizer, args, batch, places, alpha)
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
                run.save("best_ranking.pt", {"agent": weights})


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
import contextlib
import importlib.util
import os
import random
import signal
import sys
import time
import zipfile
import zlib

import filelock
import tyro
from torch.utils.tensorboard import SummaryWriter

SCRIPT = "actor_critic_multilabel"  # written into checkpoints, so that a renamed copy still opens them
PROGRESS = ("steps", "train_seconds", "eval_returns", "metrics", "eval_step", "recent_returns")  # what a Run saves


class Args(Hyperparameters, extra="forbid", allow_inf_nan=False):
    seed: Annotated[int, Field(ge=0, le=2**62)] = 1  # The same seed gives the same run on a CPU.
    run_dir: str | Path | None = None  # The folder to write; by default a new one under runs/.
    resume: str | Path | None = None  # Continue this run folder with its saved settings.
    init_from: str | Path | None = None  # Start a new run from the agent of this run folder or .pt file.
    play: str | None = None  # Evaluate this run folder or .pt file instead of training.
    predict: str | None = None  # With --play: print this file's predicted labels as CSV.
    ignore_columns: list[str] = []  # Columns of --data to leave out, such as identifiers.
    ignore_row_numbers: bool = True  # Leave out the row numbers that pandas saves as "Unnamed: 0".
    eval_episodes: ClassVar[int] = 1  # an evaluation is one greedy pass over the examples
    eval_greedy: ClassVar[bool] = True
    eval_every: NonNegativeInt = 25_600  # Steps between evaluations; 0 evaluates only at the end.
    stop_return: float | None = None  # Stop at the first evaluation whose validation example-F1 reaches this.
    checkpoint_every: NonNegativeFloat = 60.0  # Seconds between checkpoints.
    device: str = "auto"  # cpu, cuda, cuda:N, mps, or auto, which takes a GPU only for layers of 512 or wider.
    num_threads: Annotated[int, Field(ge=1, le=1024)] = 1  # CPU threads for PyTorch. More slow runs side by side.

    def model_post_init(self, context: Any) -> None:  # so that the run opens from any folder
        vars(self).update({name: os.path.abspath(path) for name, path in self if name.endswith("data") and path})

    @property
    def env_id(self) -> str:
        return Path(self.data).name if self.data else "synthetic-labels"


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


def read_task(args: Args) -> Splits:
    if args.data:
        arrays, columns = extra("labels").read_examples(Path(args.data), args.labels, args.num_labels,
                                                        args.ignore_columns, args.ignore_row_numbers)
    else:
        print("The examples are synthetic. Give --data FILE for real ones.")
        arrays = synthetic_examples(args.seed)
        columns = {"features": [f"x{i}" for i in range(20)], "labels": [*"abcdefgh"]}
    given = Examples(*extra("labels").read_columns(Path(args.test_data), **columns)) if args.test_data else None
    training, validation, test = split_examples(Examples(*arrays), given, args.folds, args.validation_fold)
    print(f"{len(training.labels)} examples for training, {len(validation.labels)} for validation and "
          f"{len(test.labels)} for testing. Features: {len(columns['features'])}. Labels: {len(columns['labels'])}, "
          f"from {columns['labels'][0]} to {columns['labels'][-1]}.")
    if gaps := int(arrays[0].isnan().sum()):
        print(f"Missing values in the features of {args.env_id}: {gaps}. They are filled in from the training rows.")
    return Splits(training, validation, test, columns)


def require_same_columns(found: dict[str, list[str]], known: dict[str, list[str]]) -> None:
    require(found == known or extra("labels").same_columns(found, known),
            "--data has other columns than this model's. To play it on a new file, use --test-data or --predict.")


def evaluate(agent: Agent, task: Splits) -> tuple[list[float], dict[str, float]]:
    """The return is the validation fold's example-F1, so only that chooses best.pt. The metrics are the test's."""
    return [agent.scores(task.validation)["example_f1"]], agent.scores(task.test)


def plain(value: Any, array: Callable = torch.tensor) -> Any:
    """The value in a form that loads without pickle. A space becomes its kind and its parts."""
    if isinstance(value, gym.Space) and value.is_np_flattenable and not isinstance(value, spaces.Text | spaces.OneOf):
        parts = {name: x for name, x in vars(value).items() if name in ("low", "high", "n", "nvec", "start", "dtype")}
        return repr(value).partition("(")[0], plain(getattr(value, "spaces", parts))
    if isinstance(value, dict):
        return {plain(key): plain(item, array) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, array) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return array(value.copy()) if isinstance(value, np.ndarray) else value.item()
    require(isinstance(value, int | float | str | Tensor | Path | np.dtype | None), f"Cannot save a {type(value)}.")
    return str(value) if isinstance(value, Path | np.dtype) else value


def rebuild_space(kind: str, parts: Any) -> gym.Space:
    if kind in ("Dict", "Tuple"):
        return (spaces.Dict([(key, rebuild_space(*part)) for key, part in parts.items()]) if kind == "Dict"
                else spaces.Tuple(rebuild_space(*part) for part in parts))
    given = {name: part.numpy() if isinstance(part, Tensor) else part for name, part in parts.items()}
    return spaces.MultiBinary(given["n"]) if kind == "MultiBinary" else getattr(spaces, kind)(**given)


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
    saved = saved if saved["format"] == 2 else extra("upgrade").upgrade(saved)
    return saved | {"spaces": [rebuild_space(*space) for space in saved["spaces"]]}


def saved_args(saved: dict[str, Any], given: dict[str, Any]) -> Args:
    """A checkpoint's settings, under the flags that the user gave. A file of data may have moved."""
    for name in {*Hyperparameters.model_fields, "seed"} & given.keys() - {"total_timesteps", "data", "test_data"}:
        require(not given.get("resume") or given[name] == saved.get(name), f"--{name} cannot change.".replace("_", "-"))
    return Args.model_validate(saved | dict.fromkeys(["run_dir", "resume", "init_from", "play"]) | given)


@seeded(0)
def load_agent(path: str | Path | dict[str, Any]) -> Agent:
    """The agent of a run folder or of a .pt file, on the CPU and in eval() mode."""
    saved = path if isinstance(path, dict) else read_checkpoint(path)
    agent = Agent(Args(**saved["args"]), *saved["spaces"]).eval()
    agent.load_state_dict(saved["agent"])
    conduct = [np.append(agent.value(obs), agent.act(obs)) for obs in saved.get("examples", ())]
    require(np.allclose(conduct, saved.setdefault("conduct", conduct), 1e-3, 1e-3, equal_nan=True),
            "This script does not act as the run did, so it has other networks. Use the copy that trained it.")
    return agent


class DataStamp:
    """A checksum of what --data held, which a checkpoint keeps. A file may move before --resume, but not change."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.checksum = zlib.crc32(b"".join(np.asarray(array).tobytes() for array in arrays))

    def state_dict(self) -> dict[str, int]:
        return {"checksum": self.checksum}

    def load_state_dict(self, state: dict[str, int]) -> None:
        require(state["checksum"] in (self.checksum, None), "--data does not hold the data that this run began with.")


class Run:
    """All that surrounds the learning: the run folder, logs, evaluation, checkpoints and signals."""

    def __init__(self, stack: contextlib.ExitStack, flags: dict[str, Any], env: Any, callback: Any) -> None:
        resume, name = flags.get("resume"), f"runs/{SCRIPT}_{time.strftime('%Y%m%d-%H%M%S')}_{os.urandom(2).hex()}"
        self.stack, self.callback, self.folder = stack, callback, Path(resume or flags.get("run_dir") or name)
        if resume and self.folder.exists():
            self.lock_folder()  # first: what another process could still change is not worth reading
        origin = read_checkpoint(source) if (source := resume or flags.get("init_from")) else {"args": {}}
        inherited = {name: x for name, x in origin["args"].items() if name in ("norm_obs", "norm_reward", "layer_norm")}
        self.args = args = saved_args(origin["args"], flags) if resume else Args(**inherited | flags)
        self.saved, self.status, self.signalled_at, self.next_log = origin if resume else {}, "finished", math.inf, 0
        self.steps, self.train_seconds, self.eval_step, self.recent_returns = 0, 0.0, 0, list[float]()
        vars(self).update({x: origin[x] for x in PROGRESS} if resume and load_agent(origin) else {})  # it may refuse
        if not resume or any(getattr(args, key) != origin["args"].get(key) for key in ("eval_episodes", "eval_greedy")):
            self.eval_returns, self.metrics = list[float](), dict[str, float]()
        is_wide = max(args.hidden_sizes, default=0) >= 512 and torch.cuda.is_available()
        self.device = args.device if args.device != "auto" else "cuda" if is_wide else "cpu"
        self.compiled = extra("compiling").compiler(dict(args)) if dict(args).get("compile") else lambda update: update
        guards = {*flags} - {"total_timesteps", "seed", "run_dir"} and extra("guards", flags.get("eval_envs", 1) > 1)
        self.guarded = guards.guard(dict(args)) if guards else lambda make: make  # they refuse sooner and more clearly
        stack.enter_context(seeded(args.seed + self.steps, args.num_threads))
        self.open_task(args, env, origin)
        new = self.agent.to(self.device, torch.float if self.device == "mps" else None).state_dict()
        self.agent.load_state_dict(origin.get("agent", new) | {x: new[x] for x in new if "scaler" in x and not resume})

    def open_task(self, args: Args, env: Callable | None, origin: dict[str, Any]) -> None:
        require(not args.predict, "--predict goes with --play, not with training.")
        self.task = training, validation, _, columns = read_task(args)
        self.stamp = DataStamp([*training, *validation] if args.data else [])
        features = spaces.Box(-np.inf, np.inf, training.features.shape[1:])
        self.agent = Agent(args, features, spaces.MultiBinary(training.labels.shape[1]))
        self.agent.adapt_to(training)
        self.agent.columns = torch.tensor(list(json.dumps(columns).encode()), dtype=torch.uint8)
        if "agent" in origin:
            require_same_columns(columns, json.loads(bytes(origin["agent"]["columns"].tolist())))

    def lock_folder(self) -> None:
        try:
            self.stack.enter_context(filelock.FileLock(self.folder / ".lock", blocking=False))
        except OSError as error:
            raise UsageError(f"Cannot lock {self.folder}. Is it a file, or is another process in it? {error}") from None

    @contextlib.contextmanager
    def training(self, **parts: Any) -> Iterator[None]:
        """Surrounds the loop. The agent and `parts` (anything with a state_dict) are saved, and restored on resume."""
        args, self.parts, status = self.args, {"data": self.stamp} | parts, "failed"
        for name in self.parts if self.saved else ():
            self.parts[name].load_state_dict(self.saved.pop(name))
        if not self.saved:
            self.lock_folder()
            require(not {"checkpoint.pt", "best.pt", "config.json", "result.json"} & {*os.listdir(self.folder)},
                    f"{self.folder} holds a run. Choose another, or use --resume.")
        for number in (2, 15, *(x for x in signal.Signals if "USR" in x.name and not signal.getsignal(x))):  # INT, TERM
            with contextlib.suppress(ValueError):  # only the main thread can catch signals; Slurm warns with a USR
                self.stack.callback(signal.signal, number, signal.signal(number, self.note_signal))
        self.save()
        versions = {"python": sys.version} | {x.__name__: str(x.__version__) for x in (torch, gym, np, tyro)}
        about = {"script": SCRIPT, "file": Path(extra.__code__.co_filename).name, "versions": versions}
        write_atomically(self.folder / "config.json", args.model_dump() | about)
        (self.folder / "result.json").unlink(missing_ok=True)
        self.events = self.stack.enter_context(SummaryWriter(self.folder, purge_step=self.steps + 1, max_queue=1000))
        self.clock = self.shown_at = time.monotonic()
        try:
            yield
            self.save()
            status = self.status
        except (KeyboardInterrupt, SystemExit) as end:
            require(self.signalled_at < math.inf or type(end) is not SystemExit, "Something called exit.", RuntimeError)
            self.save()
            status = "interrupted"
            print(f'Saved. Continue with: python {sys.argv[0]} --resume "{self.folder}"')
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
        modes = {module: module.training for module in self.agent.modules()}
        self.eval_returns, self.metrics = evaluate(self.agent.eval(), self.task)
        self.eval_step, mean, best = self.steps, float(np.mean(self.eval_returns or math.nan)), -math.inf
        self.write_scalars(self.metrics | {"return": mean, "train_seconds": self.train_seconds}, "eval/")
        print(f"step {self.steps:>9,} {self.train_seconds:6.0f} s  return {mean:.3f}{listed(self.metrics)}", flush=True)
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
                "spaces": [self.agent.observation_space, self.agent.action_space], "agent": self.agent.state_dict()}
        head |= only or {name: part.state_dict() for name, part in self.parts.items()}
        load_agent(head := head | {"examples": [self.agent.observation_space.sample() for _ in range(4)]})
        write_atomically(self.folder / file, head | {name: getattr(self, name) for name in PROGRESS})


def train(args: Args, callback: Callable | None = None) -> dict[str, Any]:
    """Trains on this script's task, and returns the contents of result.json."""
    flags = plain(args.model_dump(exclude_unset=True), np.ndarray.tolist)
    with contextlib.ExitStack() as stack:
        learn(run := Run(stack, flags, None, callback), run.args)
    return run.result


def listed(metrics: dict[str, float]) -> str:
    return "".join(f"  {name} {value:.3g}" for name, value in metrics.items())


def play(path: str, flags: dict[str, Any]) -> None:
    args = saved_args(read_checkpoint(path)["args"] | {"device": "cpu"}, flags)
    torch.set_num_threads(args.num_threads)
    columns = columns_of(agent := load_agent(path).to(args.device.replace("auto", "cpu")))
    if args.predict:
        examples = Examples(*extra("labels").read_columns(Path(args.predict), columns["features"]))
        extra("labels").print_labels(columns["labels"], agent.predict(filled(examples, agent.shift).features))
    elif args.test_data and args.data and not Path(args.data).exists():
        test = Examples(*extra("labels").read_columns(Path(args.test_data), **columns))
        print(f"On the test examples:{listed(agent.scores(filled(test, agent.shift)))}")
    else:
        require_same_columns((task := read_task(args)).columns, columns)
        returns, metrics = evaluate(agent, task)
        print(f"Validation example-F1 {returns[0]:.3f}. On the test examples:{listed(metrics)}")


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
