"""plainrl copy --exercise, and what the checker says of the copy as it is filled in."""

import inspect
from pathlib import Path

from kit import plainrl, quickly

from benchmarks.check.diagnosis import Unwritten
from benchmarks.check.mathematics import findings
from benchmarks.exercise import as_exercise
from benchmarks.scripts import load_script


@quickly({"ppo_discrete", "sac_continuous", "dqn"})
def test_every_function_keeps_its_docstring_and_is_reported_as_unwritten(script):
    text, names = as_exercise(script.path.read_text())
    Path("mine.py").write_text(text)
    copy = load_script(Path("mine.py"))
    found = dict(findings(copy))
    assert all(isinstance(found[name], Unwritten) for name in names) and names
    assert all(finding is None or isinstance(finding, Unwritten) for finding in found.values())
    assert all(inspect.getdoc(getattr(copy, name)) == inspect.getdoc(getattr(script, name)) for name in names)


def test_the_checker_tells_right_from_wrong_from_unwritten():
    assert "Write q_target, greedy_value, epsilon_greedy, linear_schedule," in plainrl("copy", "dqn", "--exercise").out
    text = Path("dqn.py").read_text()
    for name, body in [("q_target", "reward + gamma * next_value * (1 - terminated)"), ("linear_schedule", "start")]:
        text = text.replace(f'raise NotImplementedError("{name}")', f"return {body}")
    Path("dqn.py").write_text(text)
    code, out, _ = plainrl("check", "dqn.py")
    assert code == 1 and [line.split()[:3] for line in out.splitlines()[:4]] == [
        ["todo", "greedy_value", "not"], ["todo", "epsilon_greedy", "not"],
        ["FAIL", "linear_schedule", "linear_schedule(start=0.9,"], ["ok", "mathematics", "q_target,"]]
    assert "exists already" in plainrl("copy", "dqn", "--exercise").err and Path("dqn.py").read_text() == text
