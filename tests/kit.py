"""What the tests share: tiny runs of a script's copy, in this process or in their own."""

import contextlib
import functools
import io
import json
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch
from envs import Toy
from exemptions import IMITATORS, OWN_PROBLEM, PIXELS, TEAMS

from benchmarks import cli
from benchmarks.check.subject import SoloAgent, Subject
from benchmarks.run.jobs import flag_words
from benchmarks.run.local import start_script
from benchmarks.run.record import as_arrays, play_episode
from benchmarks.run.tiny import tiny_settings
from benchmarks.scripts import all_scripts, copy_script, default_flags, find_script, load_script

ROOT = Path(__file__).parent.parent
ENVS = ROOT / "tests/fixtures/envs.py"


def only(*names):
    """Narrows the `script` fixture to some scripts."""
    return pytest.mark.parametrize("script", names, indirect=True)


def exempt(*groups):
    """Leaves some groups of exemptions.py out of the `script` fixture."""
    return only(*[path.stem for path in all_scripts() if not any(path.stem in group for group in groups)])


def among(group):
    """Narrows the `script` fixture to a set of scripts, such as one of groups.py."""
    return only(*sorted(group))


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


def toy_demos(folder, actions="discrete", observations="box"):
    file, env = folder / f"{actions}_{observations}.npz", Toy(actions, observations)
    if not file.exists():
        env.action_space.seed(0)
        episodes = [play_episode(env, lambda obs, info: env.action_space.sample(), seed, 5)[0] for seed in range(8)]
        np.savez(file, **as_arrays(episodes))
    return str(file)


class Script:
    def __init__(self, name, folder):
        self.name, self.path = name, copy_script(find_script(name), folder)
        self.module = load_script(self.path)
        self.defaults = default_flags(self.module)
        self.module.START_METHOD = "forkserver"  # seconds quicker for each worker; `process` leaves it as it is
        self.toy = "ToyTeam" if name in TEAMS else "Toy"

    @functools.cached_property
    def kinds(self):
        subject = Subject(self.path, self.path.parent)
        subject.module = self.module
        return [] if self.name in OWN_PROBLEM else subject.kinds

    def __getattr__(self, name):
        return getattr(self.module, name)

    def toy_options(self, **options):
        return {"actions": self.kinds[0]} | ({"observations": "pixels"} if self.name in PIXELS else {}) | options

    def flags(self, env=None, options=None, **flags):
        """A tiny run on a test environment, or on the script's own problem."""
        tiny = tiny_settings(self.defaults) | {"run_dir": "run"}
        if self.name in OWN_PROBLEM:
            assert not (env or options)
            return tiny | ({"validation_fraction": 0.002} if "signal" in self.defaults else {}) | flags
        options = self.toy_options(**options or {})
        task = {} if "env_id" in flags else {"env_id": f"{ENVS}:{env or self.toy}", "env_kwargs": options}
        if self.name in IMITATORS and flags.get("env_id") != self.defaults["env_id"]:
            task["demos"] = toy_demos(self.path.parent, options["actions"], options.get("observations", "box"))
        return tiny | task | flags

    def solo(self, path):
        """The loaded agent, where a team of one stands for its member."""
        agent = self.load_agent(path)
        return SoloAgent(agent) if self.name in TEAMS else agent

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
    saved = checkpoint(path)
    return torch.cat([x.flatten().double() for part in ("agent", "learner") for x in saved.get(part, {}).values()])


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
