"""The examples, and the manual's Python, run as they are printed."""

import contextlib
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from kit import ROOT, read

from benchmarks.publish import symptoms
from benchmarks.run.local import start_script
from examples import learned_reward, minigrid_wrapped, sums, swarm

EXAMPLES = [Path(example.__file__) for example in (minigrid_wrapped, swarm)]  # test_simulators.py has the others
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
TINY = ["--num-steps", "4", "--total-timesteps", "320"]  # whole rollouts, of 16 environments or of 20


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


QUOTING = {ROOT / "README.md", *(ROOT / f"docs/algorithms/{name}.md" for name in symptoms.FAILURES)}
PROGRAMS = [page for page in PAGES if page not in QUOTING and blocks(page, "python")]


def commands(text, example):
    lines = text.replace("\\\n", "").splitlines()
    found = [shlex.split(line, comments=True) for line in lines if line.strip().startswith("python algos/")]
    return found if f"examples/{example.name}" in text else []


def in_the_manual(example):
    return [command for page in PAGES for block in blocks(page, "bash") for command in commands(block, example)]


def run(command):
    """In a process of its own, as the swarm opens only once. Returns the last line printed."""
    shutil.copytree(ROOT / "examples", "examples", dirs_exist_ok=True)
    log = Path("log.txt").resolve()
    process = start_script(ROOT / command[1], command[2:], log)
    process.join(300)
    process.kill()
    assert process.exitcode == 0, log.read_text()
    return log.read_text().splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_examples_commands_run(example):
    own, printed = commands(example.read_text(), example), in_the_manual(example)
    assert own and all(command in printed for command in own)
    for command in printed:
        command = [*command[:2], "--eval-episodes", "2", *command[2:]]  # a later one wins
        if "--play" in command:
            assert run(command).startswith("Mean return")
        else:
            assert run(command + TINY).startswith("Finished at step 320")
        if "--video" in command:
            assert Path(command[command.index("--video") + 1]).stat().st_size


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_reaches_its_goal(example):
    command = commands(example.read_text(), example)[0]
    run(command)
    assert read(Path(command[command.index("--run-dir") + 1], "result.json"))["status"] == "solved"


def test_minigrids_codes_arrive_as_one_hots():
    obs, _ = minigrid_wrapped.make().reset(seed=0)
    assert obs.dtype == np.float32 and set(obs.flat) == {0, 1} and (obs.sum(axis=-1) == 3).all()


def test_the_swarm_opens_once_restarts_in_the_same_step_and_defeats_chance(monkeypatch):
    monkeypatch.setattr(swarm.Swarm, "has_opened", False)
    env, totals, returns = swarm.Swarm(), np.zeros(20), []
    with pytest.raises(RuntimeError, match="only once"):
        swarm.Swarm()
    assert env.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP
    env.reset(seed=1)
    env.action_space.seed(1)
    for _ in range(500):
        obs, reward, terminated, truncated, info = env.step(env.action_space.sample())
        ended, totals = terminated | truncated, totals + reward
        assert obs in env.observation_space and ((obs != info["final_obs"]).any(axis=1) == ended).all()
        returns += list(totals[ended])
        totals[ended] = 0
    assert len(returns) >= 100 and np.mean(returns) < 10


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*A Box observation space")  # check_env, of CartPole's unbounded speeds
@pytest.mark.parametrize("page", PROGRAMS, ids=lambda page: page.stem)
def test_the_manuals_python_runs(page, copies, monkeypatch):
    """With a tenth of the steps. wandb is no requirement, so a stand-in takes its place."""
    def offline_only(mode, **_):
        assert mode == "offline"
        return contextlib.nullcontext()

    def shortened(flag):
        return f"{flag[1]}={max(512, int(flag[2]) // 10)}"

    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(init=offline_only))
    monkeypatch.setitem(sys.modules, "ppo_discrete", copies("ppo_discrete").module)
    monkeypatch.setitem(sys.modules, "algos.a3c_continuous", copies("a3c_continuous").module)
    for block in blocks(page, "python"):
        exec(re.sub(r"(total_timesteps|eval_every)=([\d_]+)", shortened, block), {"__name__": "__main__"})
    statuses = {read(path)["status"] for path in Path().glob("runs/*/result.json")}
    assert statuses <= {"finished", "stopped"} and ("stopped" in statuses) == ("callback=still" in page.read_text())


def test_a_learned_reward_pays_for_the_rewired_pendulum(copies):
    copies("airl").tiny_run(env_id="Pendulum-v1", state_only=True, eval_episodes=0)
    env, plain = learned_reward.make("run"), gymnasium.make("Pendulum-v1")
    (start, _), _, torque = env.reset(seed=0), plain.reset(seed=0), np.float32([1.5])
    (obs, reward, *_, info), (expected_obs, true_reward, *_) = env.step(torque), plain.step(-torque)
    assert obs == pytest.approx(expected_obs) and info["episode_metrics"] == {"true_return": true_reward}
    assert reward == copies("airl").load_agent("run").reward(start, -torque)


def test_the_sums_suit_both_language_scripts(copies):
    runpy.run_path(sums.__file__, run_name="__main__")
    row = [*copies("dpo").read_rows(copies("dpo").Args(data="sums.jsonl"), list).values()][40]
    assert (row["prompt"][1]["content"], row["chosen"]) == ("What is 2 + 9?", "11")
    assert [sums.score(completion=text, **row) for text in (" 11", "2 + 9 = 11.", "11 or 12", "")] == [1, 0.5, 0, 0]
