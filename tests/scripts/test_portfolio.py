"""The market's accounts, and that no decision sees the future."""

import math
from pathlib import Path
from unittest import mock

import imageio.v3
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kit import only, weights

both = only("ppo_portfolio", "ddpg_portfolio")
undrawn = pytest.mark.usefixtures("undrawn")


def write_prices(closes, file="prices.csv"):
    dates = np.datetime64("2020-01-01") + np.arange(len(closes))
    rows = [",".join(map(str, [date, *row])) for date, row in zip(dates, closes, strict=True)]
    Path(file).write_text("\n".join([",".join(["Date", *"ABCDE"[:len(closes[0])]]), *rows]))
    return {"data": file, "window": 3, "validation_fraction": 0.2, "test_fraction": 0.2}


def random_closes(days=103):
    return np.exp(np.random.default_rng(0).normal(0, 0.02, (days, 3)).cumsum(axis=0))


@only("ppo_portfolio")
def test_trades_cost_and_drift_does_not(script):
    prices = script.Prices(np.arange(6), np.array([[1, 1], [1, 1], [1, 1], [3, 1], [3, 1], [3, 1]]))
    market = script.Market(prices, 3, 0.01, range(2, 5), 3)
    market.reset()
    obs, bought, *_ = market.step([0, 0.5, 0.5])
    assert obs["weights"].tolist() == [0, 0.75, 0.25] and obs["prices"][0] == pytest.approx([1 / 3, 1 / 3, 1])
    held, rebalanced = market.step(obs["weights"])[1], market.step([0, 0.5, 0.5])
    assert (bought, held, rebalanced[1]) == pytest.approx((math.log(0.99 * 2), 0, math.log(1 - 0.01 * 0.5)))
    assert rebalanced[2:4] == (False, True)


def test_the_order_of_the_assets_and_the_size_of_their_moves_do_not_matter(copies):
    script = copies("ppo_portfolio")
    scorer, prices, held = script.Scorer(4, [8]), torch.rand(3, 4) + 0.5, torch.tensor([0.1, 0.2, 0.3, 0.4])

    def scores(prices, held):
        return scorer(script.asset_features(torch.cat([prices.flatten(), held]), 3))

    @given(st.permutations([1, 2, 3]), st.floats(0.5, 3))
    def holds(order, power):
        order = torch.tensor([0, *order])
        torch.testing.assert_close(scores(prices[order[1:] - 1] ** power, held[order]), scores(prices, held)[order])

    holds()


@both
def test_baselines_and_the_plot(script):
    closes = random_closes()
    metrics = script.tiny_run(**write_prices(closes), cost=0.0)["metrics"]
    test = closes[-21:]
    gains = (test[1:] / test[:-1]).mean(axis=1) - 1
    assert metrics["buy_and_hold_final_value"] == pytest.approx((test[-1] / test[0]).mean())
    assert metrics["buy_and_hold_turnover"] == pytest.approx(1 / 20)
    assert metrics["uniform_final_value"] == pytest.approx(np.prod(1 + gains))
    assert metrics["uniform_sharpe"] == pytest.approx(gains.mean() / gains.std(ddof=1) * math.sqrt(365.25))
    assert {"final_value", "sharpe", "max_drawdown", "turnover"} < set(metrics)
    assert imageio.v3.imread("run/wealth.png").std() > 0


@both
@undrawn
@pytest.mark.slow
@pytest.mark.learning
def test_changing_future_prices_changes_no_weight_and_no_earlier_decision(script):
    def decisions(changed_from):
        closes = random_closes()
        closes[changed_from:] *= [1, 2, 0.5]
        flags = write_prices(closes, f"{changed_from}.csv") | {"run_dir": str(changed_from)}
        returns = script.tiny_run(**flags, total_timesteps=640, eval_episodes=1, **few_updates)["eval_returns"]
        agent, env = script.load_agent(str(changed_from)), script.env(script.Args(**flags))
        obs, actions = env.reset()[0], []
        for _ in range(40):  # days 62 to 101
            actions.append(agent.act(obs))
            obs = env.step(actions[-1])[0]
        return weights(str(changed_from)), np.array(actions), returns

    few_updates = script.own_flags(num_steps=32, update_epochs=1, updates_per_step=0.02, batch_size=256,
                                   validate_every=0)
    trained, actions, returns = decisions(103)
    for day in (63, 90):
        other_trained, other_actions, other_returns = decisions(day)
        assert torch.equal(trained, other_trained) and (other_returns == returns) == (day > 82)
        assert (actions != other_actions).any(axis=1).argmax() == day - 62


@both
@undrawn
def test_the_data_may_move_before_a_resume_but_not_change(script):
    script.tiny_run(**write_prices(random_closes()))
    Path("prices.csv").rename("moved.csv")
    assert "no file" in script.reopen("--resume", "run").err
    write_prices(random_closes()[::-1], "other.csv")
    assert "began with" in script.reopen("--resume", "run", "--data", "other.csv").err
    assert script.reopen("--resume", "run", "--data", "moved.csv", "--total-timesteps", 96).code == 0
    assert "too few rows" in script.cli(*script.words(**write_prices(random_closes(30)), run_dir="short")).err


@both
@undrawn
def test_synthetic_prices_that_another_processor_rounds_otherwise_still_resume(script):
    def last_bit_changed(*args):
        prices = generate(*args)
        return prices._replace(closes=np.nextafter(prices.closes, np.inf))

    generate = script.synthetic_prices
    script.finished_run()
    with mock.patch.object(script.module, "synthetic_prices", side_effect=last_bit_changed) as other:
        assert script.resume(total_timesteps=96)["steps"] == 96
    assert other.called


@both
@undrawn
def test_a_resume_cannot_go_from_a_file_to_the_synthetic_market_or_back(script):
    flags = write_prices(script.synthetic_prices(0, 5).closes[:2000]) | {"validation_fraction": 0.01}
    for folder, first, then in [("file", flags["data"], None), ("synthetic", None, flags["data"])]:
        script.tiny_run(**flags | {"data": first, "test_fraction": 0.01}, run_dir=folder, eval_episodes=0)
        with pytest.raises(ValueError, match="began with"):
            script.resume(folder, data=then)


@only("ppo_portfolio")
@undrawn
def test_a_synthetic_market_says_so(script):
    assert "is synthetic" in script.cli(*script.words()).out


@both
@undrawn
def test_only_a_lead_on_the_validation_days_earns_trust(script):
    """One asset gains 1% a day throughout, or only outside the validation days. The agent is made to hold it."""
    def trust(gains):
        prices = np.exp(np.cumsum(np.column_stack([gains, np.zeros(103)]), axis=0)) * (1 + 0.001 * np.eye(103, 2))
        args = script.Args(validation_fraction=0.3)
        prices = script.Prices(np.arange(103), prices)
        market = script.Market(prices, args.window, args.cost, days := script.split_days(prices, args)[1], len(days))
        agent = script.Agent(args, market.observation_space, market.action_space)
        scorer = getattr(agent, "scorer", None) or agent.actor
        scorer.register_forward_hook(lambda *_: torch.tensor([[0.0, 30, 0]]))
        script.validate(agent, market)
        return agent.caution.trust.item(), agent.act(market.reset()[0])

    held_out = np.isin(np.arange(103) - 1, range(60, 85))  # the 83 decisions are 41, 25 and 17
    assert trust(np.full(103, 0.01))[0] > 0.99
    unearned, weights = trust(np.where(held_out, -0.01, 0.01))
    assert unearned == 0 and weights.tolist() == [0, 0.5, 0.5]


@both
@pytest.mark.parametrize("gain", [-0.01, 0.01])
def test_the_learned_policy_is_reported_even_if_it_is_not_trusted(script, gain, capsys):
    """It is made to hold the one asset that moves, through 17 test days, for no cost."""
    prices = script.Prices(np.arange(103).astype("datetime64[D]"), np.exp(np.outer(np.arange(103), [gain, 0])))
    args = script.Args(cost=0)
    env = script.Backtest(prices, args)
    agent = script.Agent(args, env.observation_space, env.action_space)
    (getattr(agent, "scorer", None) or agent.actor).register_forward_hook(lambda *_: torch.tensor([[0.0, 30, 0]]))
    env, ended = script.Backtest(prices, args, agent=agent), False
    obs, _ = env.reset()
    while not ended:
        obs, _, _, ended, info = env.step(agent.act(obs))
    assert info["episode_metrics"]["policy_final_value"] == pytest.approx(np.exp(17 * gain))
    assert info["episode_metrics"]["value_over_uniform"] == pytest.approx(1) and agent.caution.trust == 0
    assert ("loses" in capsys.readouterr().out) == (gain < 0)
