"""The mutation benchmark makes the edits that it names, leaves out idle ones, and counts what the checker catches."""

from itertools import islice
from pathlib import Path

import pytest
from kit import plainrl, read

from benchmarks.mutate import benchmark
from benchmarks.mutate.edits import mutants
from benchmarks.mutate.trial import results, try_mutant
from benchmarks.scripts import LINE, find_script

SOURCE = f'''RATE = 1 - 0.5
def f(obs, n):
    """γ - 1"""
    y = ("γ", -min(obs.detach(), n))
    for t in range(n):
        y += 2 * t
    return y + torch.randn(())
{LINE}
def g(a): return a - 1
'''


def test_the_edits_of_a_small_function():
    (file := Path("small.py")).write_text(SOURCE, encoding="utf-8")
    found = {(mutant.kind, mutant.source().decode().splitlines()[mutant.line - 1].strip()) for mutant in mutants(file)}
    assert found == {
        ("sign", 'y = ("γ", (min(obs.detach(), n)))'), ("sign", "y -= 2 * t"),
        ("min for max", 'y = ("γ", -(max)(obs.detach(), n))'), ("dropped detach", 'y = ("γ", -min((obs), n))'),
        ("swapped arguments", 'y = ("γ", -(min(n, obs.detach())))'), ("dropped statement", "pass"),
        ("wrong variable", 'y = ("γ", -min((next_obs).detach(), n))'),
        ("off by one", "for t in (range(n + 1)):"), ("off by one", "for t in (range(n - 1)):"),
        ("dropped factor or mask", "y += (2)"), ("dropped factor or mask", "y += (t)"),
        ("dropped term", "return (y)"), ("dropped term", "return (torch.randn(()))")}


def test_a_seed_fixes_the_sample_and_the_scripts_take_turns():
    scripts = [find_script("vpg"), find_script("dqn")]
    first, again, other = (list(islice(benchmark.drawn(scripts, seed), 40)) for seed in (1, 1, 2))
    assert first == again != other and len(set(first)) == 40 and [mutant.script for mutant in first] == scripts * 20


@pytest.mark.parametrize(("old", "new", "outcome"), [
    ("advantages + values", "(advantages)", {"crashes": False, "caught_by": None}),
    ("advantage * log_prob", "(log_prob)", {"crashes": False, "caught_by": "policy_gradient_loss"}),
    ("len(reward) - 1", "(len(reward))", {"crashes": True, "caught_by": "generalized_advantages"}),
    ("nn.functional.mse_loss(values, returns)", "(nn.functional.mse_loss(returns, values))", None),
    ("nn.init.zeros_(layer.bias)", "pass", None)])
@pytest.mark.slow
def test_a_mutant_is_left_out_or_survives_or_is_caught(old, new, outcome):
    script = find_script("a2c")
    (mutant,) = [mutant for mutant in mutants(script) if (mutant.old, mutant.new) == (old, new)]
    assert try_mutant(mutant, *results(script, ["discrete"]), only=["mathematics"]) == outcome


def test_the_rates_by_hand():
    sample = [{"kind": kind, "crashes": crashes, "caught_by": by} for kind, crashes, by in [
        ("sign", True, "a"), ("sign", False, None), ("sign", False, "b"), ("off by one", False, "a")]]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in benchmark.rates_table(sample).splitlines()]
    assert rows[2] == ["sign", "2 of 3 (67%)", "1 of 2 (50%)"] and rows[3] == ["min for max", "-", "-"]
    assert rows[-1] == ["**All**", "3 of 4 (75%)", "2 of 3 (67%)"]


@pytest.mark.parametrize(("words", "cause"), [
    ("ppo_snake", "cannot be measured"), ("dqn --record", "takes no SCRIPT"), ("--only luck", "no experiment luck")])
def test_a_bad_command_names_its_cause(words, cause):
    code, _, err = plainrl("mutate", *words.split())
    assert code == 2 and cause in err


@pytest.mark.slow
def test_the_command_measures_and_records(monkeypatch):
    monkeypatch.setattr(benchmark, "RECORD", Path("record.json"))
    benchmark.mutate([find_script("dqn")], 3, seed=1, only=["mathematics"], workers=1, keep=True)
    drawn = [(mutant.line, mutant.new) for mutant in islice(benchmark.drawn([find_script("dqn")], 1), 20)]
    places = [drawn.index((outcome["line"], outcome["new"])) for outcome in read("record.json")["mutants"]]
    assert len(places) == 3 and places == sorted(places)
