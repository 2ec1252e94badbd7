"""What the tests share: tiny runs of a script's copy, in this process or in their own."""

import contextlib
import io
import json
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
import torch

from benchmarks import cli
from benchmarks.jobs import flag_words
from benchmarks.local import start_script
from benchmarks.scripts import all_scripts, copy_script, default_flags, find_script, load_script
from benchmarks.subject import Subject

ENVS = Path(__file__).with_name("envs.py")
ROOT = Path(__file__).parent.parent
TINY = {"total_timesteps": 64, "num_envs": 2, "num_steps": 8, "update_epochs": 2, "num_minibatches": 2,
        "learning_starts": 16, "train_frequency": 4, "updates_per_step": 0.25, "batch_size": 8, "buffer_size": 1000,
        "target_network_frequency": 16, "hidden_sizes": [8, 8], "lstm_size": 8, "eval_every": 0, "eval_episodes": 2}


def only(*names):
    """Narrows the `script` fixture to some scripts."""
    return pytest.mark.parametrize("script", names, indirect=True)


def having(text):
    """Narrows the `script` fixture to the scripts whose source holds some text, such as a definition."""
    names = [path.stem for path in all_scripts() if text in path.read_text()]
    assert names, text
    return only(*names)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def capture(main):
    out, err, code = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as end:
            code = end.code
    return Outcome(code, out.getvalue(), err.getvalue())


def plainrl(*words):
    return capture(lambda: cli.main([str(word) for word in words]))


class Script:
    def __init__(self, name, folder):
        self.name, self.path = name, copy_script(find_script(name), folder)
        self.module = load_script(self.path)
        self.defaults = default_flags(self.module)
        self.kinds = Subject(self.path, folder).kinds

    def __getattr__(self, name):
        return getattr(self.module, name)

    def flags(self, env="Toy", options=None, **flags):
        tiny = {name: value for name, value in TINY.items() if name in self.defaults}
        task = {"env_id": f"{ENVS}:{env}", "env_kwargs": {"actions": self.kinds[0]} | (options or {})}
        return tiny | (task if "env_id" not in flags else {}) | {"run_dir": "run"} | flags

    def tiny_run(self, *args, **flags):
        return self.module.train(self.module.Args(**self.flags(*args, **flags)))

    def words(self, *args, **flags):
        def text(value):
            return " ".join(map(str, value)) if isinstance(value, list) else (
                json.dumps(value) if isinstance(value, dict) else str(value))

        return [word for name, value in self.flags(*args, **flags).items() if value is not None
                for word in flag_words(name.replace("_", "-"), text(value))]

    def cli(self, *words):
        with mock.patch.object(sys, "argv", [str(self.path), *map(str, words)]):
            return capture(self.module.main)

    @contextlib.contextmanager
    def process(self, *words):
        process = start_script(self.path, list(words), Path("log.txt").resolve())
        try:
            yield process
        finally:
            process.kill()
            process.join()


def checkpoint(path="run"):
    return torch.load(Path(path, "checkpoint.pt") if Path(path).is_dir() else path, weights_only=True)


def weights(path="run"):
    return torch.cat([tensor.flatten().double() for tensor in checkpoint(path)["agent"].values()])


def read(path):
    return json.loads(Path(path).read_text())


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def wait_for_steps(folder="run", steps=64):
    wait_until(lambda: Path(folder, "checkpoint.pt").exists() and checkpoint(folder)["steps"] >= steps)


def edited_copy(name, old, new, folder="."):
    path = copy_script(find_script(name), Path(folder)).resolve()
    source = path.read_text()
    assert old in source, f"{name}.py no longer contains {old}"
    path.write_text(source.replace(old, new))
    return path
