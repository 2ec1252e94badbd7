"""Sizes that cannot work are refused at once."""

import resource
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces
from kit import only


@pytest.mark.parametrize(("name", "flag", "value"), [
    ("sac_continuous", "--num-envs", "1e7"), ("ppo_discrete", "--hidden-sizes", "1e6 1e6"), ("dqn", "--batch-size", "1e10"),
    ("ppo_discrete", "--num-threads", "1e10"), ("ppo_discrete", "--num-steps", "1e11"), ("a3c_continuous", "--num-workers", "1e5"),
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
    assert code == 2 and "memory ran out" in err and not list(Path().iterdir())


@only("dqn")
def test_a_resume_maps_the_buffer_and_copies_it_piece_by_piece(script):
    """Its memory is then the buffer's own, plus one piece: each mapping is let go before the next."""
    script.tiny_run()
    with mock.patch("torch.load", wraps=torch.load) as load:
        script.resume()
    assert all(call.kwargs["mmap"] for call in load.call_args_list)

    big = spaces.Box(0, 255, (2**23,), np.uint8)
    source, target = (script.ReplayBuffer(10, big, spaces.Discrete(2)) for _ in range(2))
    source.added, source.columns[3][:, -1] = 9, np.arange(10)
    state = mock.MagicMock(**{"__getitem__.side_effect": source.state_dict().__getitem__})
    target.load_state_dict(state)
    assert target.columns[3][:9, -1].tolist() == list(range(9)) and state.__getitem__.call_count >= 5


@only("sac_continuous")
@pytest.mark.parametrize(("kind", "asked"), [("cpu", False), ("mps", False), ("cuda", True)])
def test_only_cuda_is_asked_for_a_copy_that_does_not_block(script, kind, asked):
    buffer = script.ReplayBuffer(4, spaces.Box(0, 1), spaces.Box(0, 1))
    buffer.added = 4
    with mock.patch.object(torch.Tensor, "to") as to:
        buffer.sample(2, torch.device(kind))
    assert {call.kwargs["non_blocking"] for call in to.call_args_list} == {asked}
