"""Frames, lives and scores in the pixel scripts, on the real Atari emulator and a stand-in for Mario."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from kit import checkpoint, only, plainrl, weights

from benchmarks.report.runs import read_scalars
from benchmarks.run.smoke import with_their_extras
from benchmarks.scripts import find_script


@only("ppo_atari")
def test_learning_sees_bytes_lives_and_clipped_rewards(script):
    with mock.patch.object(script.module, "generalized_advantages", wraps=script.generalized_advantages) as gae, \
            mock.patch.object(script.module, "minibatches", wraps=script.minibatches) as batches:
        script.tiny_run("ThreeLives")
    reward, _, _, terminated, *_ = gae.call_args_list[-4].args
    assert reward[:, 0].tolist() == [1, 0] * 4 and terminated[:, 0].tolist() == [0, 1] * 4
    assert batches.call_args.args[0][0].dtype == torch.uint8


@only("ppo_atari", "a3c_atari")
def test_the_log_has_whole_games_and_true_scores(script):
    assert script.tiny_run("ThreeLives")["eval_returns"] == [15, 15]
    scalars = read_scalars(Path("run"))
    assert set(scalars["charts/episodic_return"][1]) == {15} and set(scalars["charts/episodic_length"][1]) == {6}


@only("ppo_atari")
def test_breakout_serves_after_a_lost_life_and_its_twin_shows_the_same_game(script):
    def game(**options):
        env = script.env(script.Args(), **options)
        env.reset(seed=1)
        for length in range(1, 1000):
            if env.step(0)[2]:
                return length, [info["lives"] for *_, info in env.unwrapped.latest]
        raise AssertionError("the game waits for FIRE")

    (length, _), (shown_length, lives) = game(), game(render_mode="rgb_array")
    assert length == shown_length > 100 and lives[0] == lives[1]


@pytest.mark.slow
@only("ppo_atari", "a3c_atari")
def test_sticky_actions_reach_the_emulator(script):
    for chance in (0.0, 0.9):
        script.tiny_run(env_id="ALE/Pong-v5", env_kwargs={"max_episode_steps": 3}, sticky_actions=chance,
                        eval_episodes=0, run_dir=str(chance))
    assert not torch.equal(weights("0.0"), weights("0.9"))


@only("a3c_mario")
def test_mario_reports_progress_and_stops_at_the_flag(script):
    result = script.tiny_run(stop_at_flag=True, world=2, stage=3, frame_skip=2, total_timesteps=20_000, eval_every=480)
    assert (result["status"], result["env_id"]) == ("solved", "SuperMarioBros-2-3-v0")
    assert result["metrics"] == {"distance": 23, "solved": 1} and checkpoint()["steps"] < 15_000
    means = {round(4 + 19 * flags / games, 3) for games in range(1, 17) for flags in range(games + 1)}  # of 4s and 23s
    assert {4} < {round(float(mean), 3) for mean in read_scalars(Path("run"))["charts/distance"][1]} <= means
    assert "'distance': 23" in script.reopen("--play", "run").out


@only("a3c_mario")
def test_marios_moves_and_frames(script):
    assert [script.env(script.Args(moves=moves)).action_space.n for moves in script.MOVES] == [2, 5, 7, 12]
    env = script.env(script.Args(frame_skip=3))
    env.reset()
    rewards, frames = zip(*[(reward, obs) for obs, reward, *_ in (env.step(1), env.step(1))], strict=True)
    assert rewards == (3, 3) and np.diff(frames[-1].sum(axis=(1, 2), dtype=int)).astype(bool).tolist() == [0, 1, 1]


@only("a3c_mario")
def test_without_the_game_mario_says_what_it_needs_in_one_line(script, monkeypatch):
    monkeypatch.setitem(sys.modules, "gym_super_mario_bros", None)
    code, _, err = script.cli()
    assert code == 2 and "Python 3.13" in err and len(err.splitlines()) == 1
    assert "skip a3c_mario-1-1" in plainrl("regress", "a3c_mario", "--full").out
    assert [path.stem for path in with_their_extras([script.path, find_script("vpg")])] == ["vpg"]
