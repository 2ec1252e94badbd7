"""A new script, or a rename, must not slip out of the tests that name a group."""

from groups import MARKS


def test_it_is_in_the_groups_whose_mark_it_has(script):
    marks = {mark for mark in MARKS if mark in script.defaults or hasattr(script.module, mark)}
    assert marks == {mark for mark, group in MARKS.items() if script.name in group}
