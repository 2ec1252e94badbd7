"""The figures of the manual's foundations, each computed by the scripts' own functions."""

import contextlib
import io
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from matplotlib.figure import Figure

from ..report.plots import COLORS, new_figure
from ..scripts import find_script, load_script
from .foundation_figures import FIGURES


def cliff_paths() -> Figure:
    script, (figure, axes) = load_script(find_script("q_learning")), new_figure(height=2.6)
    for sarsa, name, color in zip((False, True), ("Q-learning", "SARSA"), COLORS, strict=False):
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            script.train(script.Args(sarsa=sarsa, total_timesteps=100_000, eval_episodes=0, run_dir=folder))
            agent, env = script.load_agent(folder), gym.make("CliffWalking-v1")
        path = [env.reset(seed=0)[0]]
        while path[-1] != 47 and len(path) < 48:
            path.append(env.step(agent.act(path[-1]))[0])
        axes.plot(np.mod(path, 12) + 0.08 * sarsa, np.floor_divide(path, 12), "o-", color=color,
                  label=f"{name}: {len(path) - 1} steps")
    axes.fill_between([0.5, 10.5], 2.5, 3.5, color="0.85")
    for x, text in ((0, "start"), (5.5, "the cliff"), (11, "goal")):
        axes.text(x, 3.35 if x % 11 == 0 else 3.1, text, ha="center")
    axes.set(xlim=(-0.5, 11.5), ylim=(3.5, -0.5))
    axes.axis("off")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def divergence() -> Figure:
    """Two states with the values w and 2w. The first leads to the second, which ends the episode. Nothing pays."""
    script, (figure, axes) = load_script(find_script("dqn")), new_figure()
    features, next_features, terminated = torch.tensor([[1.0, 2], [2, 0], [0, 1]])
    for name, visits, color in (("Replaying the first step", [1, 0], COLORS[1]), ("Replaying both", [1, 1], COLORS[0])):
        weights = [torch.tensor(1.0)]
        for _ in range(40):
            w = weights[-1]
            error = script.q_target(torch.zeros(2), terminated, w * next_features, 0.9) - w * features
            weights.append(w + 0.05 * (torch.tensor(visits) * error * features).sum())
        axes.plot(weights, label=name, color=color)
    axes.set(xlabel="Updates", ylabel="w, whose right value is 0")
    axes.legend(frameon=False)
    return figure


def bias_and_variance() -> Figure:
    """Twenty steps, each of which pays noise of variance 1. The critic is right but for the next state, by 3."""
    script, (figure, axes) = load_script(find_script("vpg")), new_figure()
    reward = torch.randn(20, 20_000, generator=torch.Generator().manual_seed(0))
    value, terminated = torch.zeros(2, *reward.shape)
    value[1], terminated[-1] = 3, 1
    lambdas = np.linspace(0, 1, 41)
    estimates = torch.stack([script.generalized_advantages(reward, value, value.roll(-1, 0), terminated,
                                                           0 * terminated, 1.0, x)[0] for x in lambdas])
    bias, variance = estimates.mean(dim=1).square(), estimates.var(dim=1)
    for name, curve, color in zip(("Squared bias", "Variance", "Their sum"), (bias, variance, bias + variance), COLORS,
                                  strict=False):
        axes.plot(lambdas, curve, label=name, color=color)
    axes.set(xlabel="λ", ylabel="Error of the first advantage")
    axes.legend(frameon=False)
    return figure


def clipping() -> Figure:
    script, (figure, panels) = load_script(find_script("ppo_discrete")), new_figure(columns=2)
    ratios = torch.linspace(0.5, 1.5, 101)
    for axes, advantage in zip(panels, (1, -1), strict=True):
        axes.plot(ratios, ratios * advantage, "--", color="0.6", label="ρ A")
        axes.plot(ratios, [-script.clipped_surrogate_loss(ratio.log(), torch.tensor(advantage), 0.2)
                           for ratio in ratios], color=COLORS[0], label="PPO's objective")
        axes.set(xlabel="ρ", title=f"A = {advantage}")
    panels[0].legend(frameon=False)
    return figure


def plot_course(folder: Path) -> None:
    for draw in (cliff_paths, divergence, bias_and_variance, clipping, *FIGURES):
        draw().savefig(folder / f"{draw.__name__}.png", dpi=110)
