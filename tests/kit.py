"""What the tests share: tiny runs of a script's copy, in this process or in their own."""

import contextlib
import io
import json
import multiprocessing
import re
import shutil
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import psutil
import pydantic
import pytest
import torch
from envs import Toy
from exemptions import APPLIED, IMITATORS, OFFLINE, OWN_PROBLEM, PIXELS, TABULAR, TEAMS
from groups import BOUNDED, DISCRETE

from benchmarks import cli
from benchmarks.check.subject import SoloAgent
from benchmarks.check.workers import workers_as_threads
from benchmarks.run.jobs import flag_words
from benchmarks.run.local import start_script
from benchmarks.run.record import as_arrays, play_episode
from benchmarks.run.tiny import tiny_settings
from benchmarks.scripts import LINE, all_scripts, copy_script, default_flags, find_script, load_script

ROOT = Path(__file__).parent.parent
ENVS = ROOT / "tests/fixtures/envs.py"
NAMES = [path.stem for path in all_scripts()]
ENDLESS = {"total_timesteps": 10**8, "checkpoint_every": 0.05}


def only(*names):
    """Narrows the `script` fixture to some scripts."""
    return pytest.mark.parametrize("script", names, indirect=True)


def exempt(*groups):
    """Leaves some groups of exemptions.py out of the `script` fixture."""
    return only(*[name for name in NAMES if not any(name in group for group in groups)])


def among(group, slow=()):
    """Narrows the `script` fixture to a set, such as one of groups.py. The quick tier leaves out those in `slow`."""
    return only(*[pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in sorted(group)])


def quickly(names, group=NAMES):
    """For what the scripts have in shared text: the quick tier takes `names`, and the slow one the rest of a group."""
    return among(group, slow=set(group) - set(names))


def halves(name):
    """A script's text above its line, and below it."""
    above, _, below = re.split(f"(?m)^(#.*{LINE}.*)\n", find_script(name).read_text(), maxsplit=1)
    return above, below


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
    def __init__(self, name, folder, edited=None):
        self.name, self.path = name, copy_script(find_script(edited or name), folder)
        self.module = load_script(self.path)
        self.defaults = default_flags(self.module)
        self.module.PROCESSES = multiprocessing.get_context("forkserver")  # seconds quicker for each worker
        self.start_process = getattr(self.module.Run, "start_worker", None)  # see the `real_workers` fixture
        workers_as_threads(self.module).__enter__()
        self.toy = "ToyTeam" if name in TEAMS else "Toy"
        self.kinds = [kind for kind, group in [("discrete", DISCRETE), ("box", BOUNDED)] if name in group]

    def __getattr__(self, name):
        return getattr(self.module, name)

    def toy_options(self, **options):
        observations = "pixels" if self.name in PIXELS else "discrete" if self.name in TABULAR else "box"
        return {"actions": self.kinds[0], "observations": observations} | options

    def flags(self, env=None, options=None, **flags):
        """A tiny run on a test environment, or on the script's own problem."""
        tiny = tiny_settings(self.defaults) | {"run_dir": "run"}
        if self.name in OWN_PROBLEM:
            assert not (env or options)
            tiny |= {"reward": "similarity"} if self.name == "grpo" else {}  # so little training matches no answer
            tiny |= {"pretrain_updates": 40} if self.name == "grpo_multiturn" else {}  # or no guess is a digit
            return tiny | ({"validation_fraction": 0.002} if "signal" in self.defaults else {}) | flags
        options = self.toy_options(**options or {})
        task = {} if "env_id" in flags else {"env_id": f"{ENVS}:{env or self.toy}", "env_kwargs": options}
        if self.name in IMITATORS | OFFLINE and flags.get("env_id") != self.defaults["env_id"]:
            task["demos"] = toy_demos(self.path.parent, options["actions"], options.get("observations", "box"))
        if self.name == "td3_her" and flags.get("env_id") != self.defaults["env_id"]:
            task["hindsight_fraction"] = 0.0  # these have no goals, which tests/scripts/test_hindsight.py adds
        return tiny | task | flags

    def env(self, args=None, **options):
        """One environment, as evaluation makes it."""
        args = args or self.Args(**self.flags())
        if self.name == "ppo_snake":
            return self.env_maker(args, None)(**options)
        if self.name in APPLIED:
            agent = self.load_agent("run") if Path("run").exists() else None
            return self.env_maker(args, self.read_task(args), agent)(**options)
        return self.env_maker(args)(**options)

    def solo(self, path):
        """The loaded agent, where a team of one stands for its member."""
        agent = self.load_agent(path)
        return SoloAgent(agent) if self.name in TEAMS else agent

    def tiny_run(self, *args, **flags):
        return self.module.train(self.module.Args(**self.flags(*args, **flags)))

    def resume(self, folder="run", **flags):
        return self.module.train(self.module.Args(resume=folder, **trusting(folder) | flags))

    def reopen(self, flag, path="run", *words):
        """The command line's --play or --resume."""
        return self.cli(flag, path, *[word for name in trusting(path).values() for word in ("--env-id", name)], *words)

    def finished_run(self, folder="run"):
        """Copies in a tiny run, with seed 7 and an evaluation every 32 steps, that is trained once for all tests."""
        kept = self.path.parent / "finished"
        if not (kept / "result.json").exists():
            options = {"noisy": True} if self.kinds else None
            args = self.Args(**self.flags(options=options, seed=7, eval_every=32, run_dir=str(kept)))
            self.called_back_at = []
            self.finished = self.train(args, callback=lambda run: self.called_back_at.append(run.steps))
        shutil.copytree(kept, folder)
        return self.finished

    def own_flags(self, **flags):
        """Those of the flags that this script has."""
        return {name: value for name, value in flags.items() if name in self.defaults}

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


def trusting(path="run"):
    """The flag that a user must give again, if the run's environment is named by code."""
    with contextlib.suppress(Exception):  # the test may have damaged it
        if ":" in (env_id := checkpoint(path)["args"]["env_id"]):
            return {"env_id": env_id}
    return {}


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


def assert_all_end(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    wait_until(lambda: not any(map(alive, processes)), seconds=15)


def assert_refused(script, words, *args, **flags):
    code, _, err = script.cli(*script.words(*args, **flags))
    assert code == 2 and words in err and len(err.splitlines()) == 1, (flags, err)
    with pytest.raises(ValueError) as raised:
        script.tiny_run(*args, **flags)
    assert isinstance(raised.value, pydantic.ValidationError) or " ".join(str(raised.value).split()) in err
    assert not Path("run").exists()


def assert_resumes(script):
    steps = checkpoint()["steps"]
    result = script.resume(total_timesteps=steps + 32)
    assert (result["status"], result["steps"]) == ("finished", steps + 32)


def assert_acts_in(script, **options):
    """Trains, then drives the loaded agent as a user would."""
    folder, options = "_".join(options.values()), script.toy_options(**options)
    script.tiny_run(options=options, run_dir=folder, total_timesteps=32, eval_episodes=0)
    agent, env = script.solo(folder), Toy(**options)
    assert script.name in TEAMS or (agent.observation_space, agent.action_space) == (
        env.observation_space, env.action_space)
    for greedy in (True, False) * 5:
        obs = env.observation_space.sample()
        assert agent.act(obs, greedy=greedy) in env.action_space
        assert script.name == "bc" or type(agent.value(obs)) is float


def edited_copy(name, old, new, folder="."):
    path = copy_script(find_script(name), Path(folder)).resolve()
    source = path.read_text()
    assert old in source, f"{name}.py no longer contains {old}"
    path.write_text(source.replace(old, new))
    return path
