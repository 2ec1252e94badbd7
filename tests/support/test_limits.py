"""Sizes that cannot work are refused at once."""

import resource
from pathlib import Path

import psutil
import pytest
from kit import only


@pytest.mark.parametrize(("name", "flag", "value"), [
    ("sac_continuous", "--num-envs", "1e7"), ("ppo_discrete", "--hidden-sizes", "1e6 1e6"),
    ("dqn", "--batch-size", "1e10"), ("ppo_discrete", "--num-threads", "1e10"),
    ("ppo_discrete", "--num-steps", "1e11"), ("a3c_continuous", "--num-workers", "1e5"),
    ("bc", "--batch-size", "1e10"), ("dqn", "--updates-per-step", "inf"), ("ppo_discrete", "--seed", "1e30"),
    ("ppo_discrete", "--num-envs", "5000 --async-envs")])
def test_a_size_past_its_limit(copies, name, flag, value):
    code, _, err = copies(name).cli(flag, *value.split(), "--total-timesteps", "1e15")
    assert code == 2 and flag in err and len(err.splitlines()) == 1 and not list(Path().iterdir())


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="only Linux enforces it")
@pytest.mark.parametrize("words", ["--buffer-size 5e7", "--hidden-sizes 1e4 1e4", "--batch-size 4e6"])
@only("dqn")
def test_a_limit_on_the_address_space_counts(script, words):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, limits[1]))
    try:
        code, _, err = script.cli(*words.split())
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert code == 2 and words.split()[0] in err and not list(Path().iterdir())


@only("ppo_lstm")
def test_any_other_allocation_that_fails_is_one_line(script):
    code, _, err = script.cli("--lstm-size", "1e7")
    assert code == 2 and "allocate memory" in err and not list(Path().iterdir())
