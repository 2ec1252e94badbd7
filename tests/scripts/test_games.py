"""alphazero: the games' rules, the opponent, a user's game, and a person at the terminal."""

import functools
import io
import random
from pathlib import Path

import pytest
from kit import ROOT, assert_refused, only

pytestmark = only("alphazero")
NIM = (ROOT / "benchmarks/check/nim.py").read_text()


def played(game, moves):
    return functools.reduce(lambda position, move: position.after(int(move)), moves, game())


def test_tic_tac_toe_has_its_known_positions_and_games(script):
    def games(position):
        if (key := position.observation().tobytes()) not in counts:
            ended = position.outcome() is not None
            counts[key] = 1 if ended else sum(games(position.after(move)) for move in position.legal_moves())
        return counts[key]

    counts = {}
    assert (games(script.TicTacToe()), len(counts)) == (255_168, 5478)
    assert script.alpha_beta(script.TicTacToe(), 9)[0] == 0


def test_connect_four_has_its_known_lines_and_positions(script):
    assert len({line for lines in script.lines_through(6, 7, 4) for line in lines}) == 69
    level, sizes = [script.ConnectFour()], []
    for _ in range(5):
        following = [position.after(move) for position in level for move in position.legal_moves()]
        sizes.append(len(level := list({each.observation().tobytes(): each for each in following}.values())))
    assert sizes == [7, 49, 238, 1120, 4263]  # OEIS A212693
    assert [played(script.ConnectFour, moves).outcome() for moves in ("0101010", "0011223", "01122323353", "5566001")
            ] == [-1, -1, -1, None]
    assert 3 not in played(script.ConnectFour, "333333").legal_moves()


def test_alpha_beta_agrees_with_plain_minimax(script):
    def minimax(position, depth):
        if position.outcome() is not None or not depth:
            return position.outcome() or 0
        return max(-minimax(position.after(move), depth - 1) for move in position.legal_moves())

    draw, seen = random.Random(0), set()
    for _ in range(12):
        position = script.ConnectFour()
        while position.outcome() is None:
            before, position = position, position.after(draw.choice(position.legal_moves()))
            if draw.random() < 0.2:
                value, move = script.alpha_beta(before, 3)
                assert round(value) == minimax(before, 3) == -minimax(before.after(move), 2)
                seen.add(round(value))
    assert seen == {-1, 0, 1}


@pytest.mark.parametrize(("moves", "best"), [("0314", 2), ("03148", 5), ("031", 2), ("0384", 5)])
def test_an_untrained_search_takes_a_win_and_blocks_a_loss_on_either_side(script, moves, best):
    agent = script.Agent(script.Args(simulations=400), *script.spaces_of(script.TicTacToe()))
    assert agent.act(played(script.TicTacToe, moves)) == best


def test_a_users_game_trains_with_its_arguments_and_plays_from_another_folder(script, monkeypatch):
    Path("nim.py").write_text(NIM), Path("elsewhere").mkdir()
    result = script.tiny_run(env_id="nim.py:Nim", env_kwargs={"stones": 2}, simulations=16)
    assert result["eval_returns"] == [1, -1]  # whoever begins takes both
    assert result["metrics"] == {"win_rate": 0.5, "draw_rate": 0, "loss_rate": 0.5}
    monkeypatch.chdir("elsewhere")
    assert "over 2 games" in script.cli("--play", "../run", "--env-id", "../nim.py:Nim").out


@pytest.mark.parametrize(("old", "new", "words"), [
    ("def outcome", "def result", "it has no outcome"),
    ("return Nim(self.stones - move - 1)", "self.stones -= move + 1; return self", "must return a new position"),
    ("None if self.stones else -1", "0", "over before it begins")])
def test_what_is_no_game_is_refused(script, old, new, words):
    Path("nim.py").write_text(NIM.replace(old, new))
    assert_refused(script, words, env_id="nim.py:Nim")
    assert_refused(script, "TicTacToe, ConnectFour or file.py:GameClass", env_id="CartPole-v1")


@pytest.mark.parametrize(("old", "new", "words"), [
    ("None if self.stones else -1", "None", "no legal move"), ("else -1", "else -10", "from -1 to 1"),
    ("num_moves = 2", "num_moves = 1", "from 0 to num_moves - 1")])
def test_a_game_that_breaks_the_rules_later_is_named(script, old, new, words):
    Path("nim.py").write_text(NIM.replace(old, new))
    code, _, err = script.cli(*script.words(env_id="nim.py:Nim"))
    assert code == 2 and words in err


@pytest.mark.parametrize(("side", "typed", "words"), [
    ("first", "7\nx\n1\n", "You win."), ("first", "0\n", "You lose."), ("second", "", "You lose."),
    ("first", "", "quit")])
def test_a_person_plays_in_the_terminal(script, monkeypatch, side, typed, words):
    Path("nim.py").write_text(NIM)
    script.tiny_run(env_id="nim.py:Nim", env_kwargs={"stones": 2}, eval_episodes=0)
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    code, out, _ = script.reopen("--play", "run", "--human", side, "--simulations", 20)
    assert code == 0 and words in out.splitlines()[-1] and out.count("not a legal move") == 2 * ("x" in typed)
