"""The contract: no tensor is left on the wrong device. fixtures/pretend_gpu.py shows that without a GPU."""

import os
import subprocess
import sys

import pytest
from exemptions import A3C
from kit import NAMES, ROOT, edited_copy

pytestmark = [pytest.mark.slow, pytest.mark.learning]
MOVABLE = sorted(set(NAMES) - A3C)


def mistakes_of(*scripts):
    paths = os.pathsep.join(str(ROOT / folder) for folder in (".", "tests", "algos"))
    return subprocess.run([sys.executable, ROOT / "tests/fixtures/pretend_gpu.py", *scripts], text=True, check=True,
                          env=os.environ | {"PYTHONPATH": paths}, stdout=subprocess.PIPE).stdout


@pytest.mark.parametrize("half", [0, 1])
def test_every_script_trains_on_another_device(half):
    assert mistakes_of(*MOVABLE[half::2]) == ""


def test_that_shows_a_tensor_left_on_the_cpu():
    edited_copy("dqn", "args.batch_size, run.device", "args.batch_size")
    assert "two devices" in mistakes_of("dqn.py")
