"""The exercises of the scripts' chapters: each edit fits its script, and the checker says what the answer quotes."""

import re

import pytest
from kit import NAMES, ROOT, edited_copy

from benchmarks.check.check import Report, examine

EXERCISE = re.compile(r"```diff\n +- (.*)\n +\+ (.*)\n +```\n\n +<details><summary>Answer</summary>(.*)</details>")
VERDICT = re.compile(r"The first check to fail is “(.*?)”, with the words “(.*)”\.$")


def chapter(name):
    return (ROOT / f"docs/algorithms/{name}.md").read_text()


PREDICTIONS = [pytest.param(name, old, new, *verdict.groups(), id=f"{name}-{number}") for name in NAMES
               for number, (old, new, answer) in enumerate(EXERCISE.findall(chapter(name)), 1)
               if (verdict := VERDICT.search(answer))]


class FirstFailure(BaseException):
    """Not an Exception, which the checker would report as the script's."""


class ImpatientReport(Report):
    def add(self, verdict, name, finding):
        if verdict == "FAIL":
            raise FirstFailure(name, finding)


@pytest.mark.parametrize("name", NAMES)
def test_each_edit_fits_one_line_of_its_script_and_has_a_verdict(name):
    exercises, source = EXERCISE.findall(chapter(name)), (ROOT / f"algos/{name}.py").read_text()
    assert len(exercises) == chapter(name).count("<details>") > 0
    for old, new, answer in exercises:
        assert source.count(old) == 1 and compile(source.replace(old, new), name, "exec")
        assert VERDICT.search(answer) or re.search(r"The test that catches it is test_\w+\.$", answer)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "old", "new", "check", "words"), PREDICTIONS)
def test_the_checker_says_what_the_answer_quotes(name, old, new, check, words):
    with pytest.raises(FirstFailure) as failure:
        examine(edited_copy(name, old, new), 1, [], ImpatientReport())
    assert failure.value.args[0] == check and words in failure.value.args[1]
