"""The market"""

import math
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from .above import Market, performance, split_days
from .errors import require
from .flags import Args
from .pictures import figure_pixels, new_figure, shown
from .run import Run
from .stepping import Envs


class Backtest(gym.Env):
    """Trades the validation days and then the test days, each from cash.

    Only validation pays, so the test days have no say in best.pt. The metrics and the picture are of the test days.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012

    def __init__(self, args: Args) -> None:
        _, validation, test = split_days(args)
        self.validation, self.test = (Market(args, days, len(days)) for days in (validation, test))
        self.observation_space, self.action_space = self.test.observation_space, self.test.action_space
        self.spec = EnvSpec("Backtest", max_episode_steps=len(validation) + len(test))
        self.title, self.dates = f"{args.env_id}: test days", args.prices.dates[test.start:]
        self.periods_per_year = len(test) / ((self.dates[-1] - self.dates[0]) / np.timedelta64(1, "D") / 365.25)
        self.baselines = {name: Market(args, test, len(test)) for name in ("buy_and_hold", "uniform")}
        for name, market in self.baselines.items():
            market.reset()
            equal = np.append(0, np.ones(len(market.held) - 1))
            for day in test:
                market.step(equal if name == "uniform" or day == test.start else market.held)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict[str, Any]]:
        self.market, self.picture = self.validation, cast(Any, None)
        self.test.reset()
        return self.validation.reset()

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict[str, Any]]:
        obs, growth, _, ended, _ = self.market.step(action)
        if self.market is self.validation:
            self.market = self.test if ended else self.validation
            return self.market.observe(), growth, False, False, {}
        return obs, 0.0, False, ended, {"episode_metrics": self.metrics()} if ended else {}

    def metrics(self) -> dict[str, float]:
        markets = {"": self.test} | {f"{name}_": market for name, market in self.baselines.items()}
        metrics = {prefix + name: value for prefix, market in markets.items()
                   for name, value in performance(market.growths, market.trades, self.periods_per_year).items()}
        best = max(metrics[f"{name}_final_value"] for name in self.baselines)
        return metrics | {"value_over_best_baseline": metrics["final_value"] / best,
                          "value_over_uniform": metrics["final_value"] / metrics["uniform_final_value"]}

    def figure(self) -> Any:
        figure = new_figure(6.4, 4)
        axes, days = figure.subplots(), self.dates if self.dates.dtype.kind == "M" else range(len(self.dates))
        for name, market in ({"agent": self.test} | self.baselines).items():
            wealth = np.exp(np.cumsum([0, *market.growths]))
            axes.plot(days[:len(wealth)], wealth, label=name.replace("_", " "))
        axes.set(title=self.title.replace("$", r"\$"), ylabel="Wealth", yscale="log")
        decades = np.ptp(np.log10(axes.get_ylim()))
        axes.yaxis.set(major_formatter="{x:g}", minor_formatter="{x:g}" if decades < 1 else "")
        axes.legend(frameon=False, loc="upper left")
        return figure

    def render(self) -> Any:
        """Redrawn 30 times over the test days, as a plot is slow to draw."""
        left = len(self.test.days) - len(self.test.growths)
        if self.picture is None or (self.test.growths and left % math.ceil(len(self.test.days) / 30) == 0):
            self.picture = figure_pixels(self.figure())
        return self.picture


def make_env(args: Args, render_mode: str | None = None) -> gym.Env:
    require(args.data or set(args.assets) <= {"*"}, "--assets goes with --data.")
    require(args.window >= 3, f"--window must be at least 3, not {args.window}.")
    require(args.cost < 0.5, f"--cost must be below 0.5, not {args.cost}: a trade could cost all the wealth.")
    counts = [len(days) for days in split_days(args)]
    require(min(counts) >= 10, f"{args.env_id} has too few rows: its {len(args.prices.closes)} give {counts} days for "
            "training, validation and testing, and each needs 10. Add rows, or change --window, --validation-fraction "
            "or --test-fraction.")
    return shown(Backtest(args), render_mode)


def start_envs(run: "Run") -> Envs:
    args = run.args
    if not args.data:
        print("The market is synthetic. Give --data FILE for real prices.")
    return Envs(run, [Market(args, split_days(args)[0], args.episode_days) for _ in range(args.num_envs)])
