"""What stood above the scripts' lines in a release is still there, and is called as it was. Never regenerate it."""

import ast
import inspect
import json
import operator

from kit import ROOT, read

RELEASED = read(ROOT / "tests/fixtures/api_0.1.json")


def takes_the_same_calls(function, old):
    """By place, by name, and with the optional arguments left out."""
    signature, names = inspect.signature(function), [each.arg for each in old.args]
    keywords = [each.arg for each in old.kwonlyargs] + ["more"] * bool(old.kwarg)
    try:
        signature.bind(*names[:len(names) - len(old.defaults)])
        signature.bind(*names, *["more"] * bool(old.vararg), **dict.fromkeys(keywords))
        return list(signature.bind(**dict.fromkeys(names)).arguments) == names == [*signature.parameters][:len(names)]
    except TypeError:
        return False


def test_functions_and_classes_take_the_same_arguments(script):
    broken = []
    for call in [call for call, scripts in RELEASED["calls"].items() if script.name in scripts.split()]:
        name, _, parameters = call.partition("(")
        function = operator.attrgetter(name)(script.module)
        broken += [] if takes_the_same_calls(function, ast.parse(f"def f({parameters}: ...").body[0].args) else [call]
    assert not broken


def test_flags_keep_their_defaults(script):
    released, present = RELEASED["flags"].get(script.name, {}), json.loads(json.dumps(script.defaults))
    assert {name: present.get(name, "missing") for name in released} == released


def test_no_script_is_gone():
    assert all((ROOT / f"algos/{name}.py").is_file() for name in RELEASED["flags"])
