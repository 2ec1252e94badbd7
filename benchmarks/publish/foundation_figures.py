"""The figures of the foundations that need no script: bandits, the two rooms, and estimators."""

import numpy as np
from matplotlib.figure import Figure

from ..report.plots import COLORS, new_figure

REWARDS, NEXT_ROOMS = np.array([[1.0, 0], [3, 0]]), np.array([[0, 1], [1, 0]])  # [room, stay or go]


def exploration() -> Figure:
    (figure, axes), random, bandits = new_figure(), np.random.default_rng(0), np.arange(2000)
    means = random.normal(size=(len(bandits), 10))
    for epsilon, color in zip((0.1, 0.01, 0), COLORS, strict=False):
        (estimates, counts), shares = np.zeros((2, *means.shape)), []
        for _ in bandits[:1000]:
            arms = np.where(random.random(len(bandits)) < epsilon, random.integers(10, size=len(bandits)),
                            estimates.argmax(axis=1))
            counts[bandits, arms] += 1
            error = random.normal(means[bandits, arms]) - estimates[bandits, arms]
            estimates[bandits, arms] += error / counts[bandits, arms]
            shares.append((arms == means.argmax(axis=1)).mean())
        axes.plot(shares, color=color, label=f"ε = {epsilon}")
    axes.set(xlabel="Steps", ylabel="Share of best actions", ylim=(0, 1))
    axes.legend(frameon=False, ncols=3, loc="upper left")
    return figure


def two_rooms() -> Figure:
    figure, axes = new_figure(height=1.9)
    for room, (name, side) in enumerate((("A", -1), ("B", 1))):
        axes.text(side, 0, name, size=18, ha="center", va="center",
                  bbox={"boxstyle": "circle,pad=0.6", "facecolor": "white", "edgecolor": COLORS[0]})
        for start, end, bend in (((0.78 * side, -0.2 * side), (-0.78 * side, -0.2 * side), 0.2),
                                 ((1.2 * side, 0.25), (1.2 * side, -0.25), 1.6 * side)):
            axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "connectionstyle": f"arc3,rad={-bend}"})
        axes.text(0, -0.75 * side, f"go: {REWARDS[room, 1]:g}", ha="center", va="center")
        axes.text(1.85 * side, 0, f"stay: {REWARDS[room, 0]:g}", ha="center", va="center")
    axes.set(xlim=(-2.3, 2.3), ylim=(-1, 1))
    axes.axis("off")
    return figure


def contraction() -> Figure:
    figure, axes = new_figure()
    for gamma, color in zip((0.5, 0.9, 0.99), COLORS, strict=False):
        tables, best = [np.zeros(2)], np.array([3 * gamma, 3]) / (1 - gamma)
        for _ in range(40):
            tables.append((REWARDS + gamma * tables[-1][NEXT_ROOMS]).max(axis=1))
        axes.semilogy(np.abs(tables - best).max(axis=1), color=color, label=f"γ = {gamma}")
    axes.set(xlabel="Sweeps", ylabel="Largest error", ylim=(1e-4, 1e3))
    axes.legend(frameon=False, loc="lower right")
    return figure


def monte_carlo() -> Figure:
    (figure, axes), random, counts = new_figure(), np.random.default_rng(0), np.arange(1, 1001)
    rooms, returns = np.zeros((20, len(counts)), int), np.zeros((20, len(counts)))
    for t in range(30):
        actions = random.integers(2, size=rooms.shape)
        returns, rooms = returns + 0.5**t * REWARDS[rooms, actions], NEXT_ROOMS[rooms, actions]
    error = returns.std() / np.sqrt(counts)
    axes.fill_between(counts, 1.5 - 2 * error, 1.5 + 2 * error, color="0.88")
    axes.semilogx(counts, (returns.cumsum(axis=1) / counts).T, color=COLORS[0], linewidth=0.7)
    axes.set(xlabel="Episodes", ylabel="Estimate of V(A)")
    return figure


def reinforce() -> Figure:
    (figure, axes), random, chances = new_figure(), np.random.default_rng(0), []
    weights = np.zeros(20)
    for _ in range(100):
        chances.append(1 / (1 + np.exp(-weights)))
        takes_first = random.random(len(weights)) < chances[-1]
        weights += 0.2 * (1 + 2 * takes_first) * (takes_first - chances[-1])
    axes.plot(chances, color=COLORS[0], linewidth=0.7)
    axes.set(xlabel="Updates, from one action each", ylabel="Probability of the better arm", ylim=(0, 1))
    return figure


def ratio_variance() -> Figure:
    (figure, axes), lengths = new_figure(), np.arange(1, 101)
    for chance, color in zip((0.8, 0.6, 0.55), COLORS, strict=False):
        square = 2 * (chance**2 + (1 - chance) ** 2)
        axes.semilogy(lengths, square**lengths - 1, color=color, label=f"π takes the first action with {chance}")
    axes.set(xlabel="Steps in the episode", ylabel="Variance of the ratio", ylim=(1e-2, 1e6))
    axes.legend(frameon=False, loc="upper right")
    return figure


def two_estimates() -> Figure:
    (figure, axes), z = new_figure(), np.random.default_rng(0).normal(size=200_000)
    estimates = {"Reparameterised": -2 * (z - 1), "Log-derivative": -((z - 1) ** 2) * z}
    for (name, estimate), color in zip(estimates.items(), COLORS, strict=False):
        axes.hist(estimate, np.arange(-20, 41), histtype="step", log=True, color=color, label=name, linewidth=1.5,
                  weights=np.full(len(z), 1 / len(z)))
    axes.axvline(2, color="0.4", linestyle="--", label="The true slope")
    axes.set(xlabel="Estimate from one sample", ylabel="Share of the samples", ylim=(1e-4, 1))
    axes.legend(frameon=False)
    return figure


def temperatures() -> Figure:
    (figure, (left, right)), actions = new_figure(columns=2), np.linspace(-1, 1, 400)
    q = np.exp(-30 * (actions + 0.5) ** 2) + 0.8 * np.exp(-30 * (actions - 0.45) ** 2)
    left.plot(actions, q, color="0.3")
    for alpha, color in zip((0.05, 0.3, 2), COLORS, strict=False):
        right.plot(actions, np.exp(q / alpha) / np.exp(q / alpha).mean() / 2, color=color, label=f"α = {alpha}")
    left.set(xlabel="Action", ylabel="Q")
    right.set(xlabel="Action", ylabel="Density of the best policy")
    right.legend(frameon=False)
    return figure


FIGURES = (exploration, two_rooms, contraction, monte_carlo, reinforce, ratio_variance, two_estimates, temperatures)
