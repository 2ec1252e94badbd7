"""Folders that another process uses, that a write failed in, or that someone else made."""

import errno
import sys
from pathlib import Path
from unittest import mock

import filelock
import pytest
import torch
from kit import checkpoint, only, read
from odd_envs import Cue


def rewrite(**flags):
    saved = checkpoint()
    torch.save(saved | {"args": saved["args"] | flags}, "run/checkpoint.pt")


@only("ppo_discrete")
def test_a_locked_folder_is_not_even_read(script):
    script.tiny_run()
    Path("run/checkpoint.pt").write_text("half")
    with filelock.FileLock("run/.lock"):
        for words in (["--resume", "run"], script.words()):
            code, _, err = script.cli(*words)
            assert code == 2 and "another process" in err


@only("ppo_discrete")
def test_a_resume_holds_the_lock_while_it_starts(script):
    def env():
        refusals.append(script.reopen("--resume", "run").err)
        return Cue()

    refusals = []
    script.train(script.Args(**script.flags(env_id="Mine")), env=Cue)
    script.train(script.Args(resume="run"), env=env)
    assert refusals and all("another process" in err for err in refusals)


@only("ppo_discrete")
def test_a_slow_start_does_not_overwrite_a_run_that_finished_meanwhile(script):
    def env():
        if not Path("run").exists():
            script.tiny_run(seed=5)
        return Cue()

    with pytest.raises(ValueError, match="holds a run"):
        script.train(script.Args(**script.flags(env_id="Mine")), env=env)
    assert read("run/config.json")["seed"] == read("run/result.json")["seed"] == checkpoint()["args"]["seed"] == 5


@only("ppo_discrete")
def test_after_a_failed_first_write_the_same_command_works(script):
    with mock.patch("torch.save", side_effect=OSError(28, "No space left on device")):
        assert script.cli(*script.words()).code == 1
    assert script.reopen("--resume", "run").code == 2
    assert script.cli(*script.words()).code == 0


@only("ppo_discrete")
def test_a_damaged_best_agent_is_replaced(script):
    script.tiny_run()
    Path("run/best.pt").write_text("damaged")
    assert script.reopen("--resume", "run", "--total-timesteps", 96).code == 0
    assert checkpoint("run/best.pt")["steps"] == 96


@only("ppo_portfolio")
def test_no_link_is_written_through(script):
    script.tiny_run()
    names = ["checkpoint.partial", "best.partial", "config.partial", "result.partial", "best.pt",
             "config.json", "result.json", "wealth.png"]
    for name in names:
        Path(f"precious{name}").write_text("mine")
        Path("run", name).unlink(missing_ok=True)
        Path("run", name).symlink_to(Path(f"precious{name}").resolve())
    assert script.reopen("--resume", "run", "--total-timesteps", 96).code == 0
    assert {Path(f"precious{name}").read_text() for name in names} == {"mine"}


@only("ppo_discrete")
def test_a_checkpoint_chooses_no_path_to_write(script):
    script.tiny_run()
    rewrite(video="elsewhere.gif", run_dir="elsewhere", resume="elsewhere", play="elsewhere", init_from="nowhere")
    assert script.reopen("--play", "run").code == script.reopen("--resume", "run", "--total-timesteps", 96).code == 0
    assert [path.name for path in Path().iterdir()] == ["run"]


@only("ppo_discrete")
def test_a_function_and_what_it_imports_are_found_from_another_folder(script, monkeypatch):
    Path("sims").mkdir()
    Path("neighbour.py").write_text("from odd_envs import Cue")
    Path("sims/mine.py").write_text("import neighbour\ndef make(pay=1): return neighbour.Cue(pay=pay)")
    script.tiny_run(env_id="sims/mine.py:make", env_kwargs={"max_episode_steps": 1})
    monkeypatch.chdir("run")
    code, out, _ = script.cli("--play", ".", "--env-id", "../sims/mine.py:make", "--env-kwargs", '{"pay": 7}',
                              "--eval-episodes", 20)
    assert code == 0 and 1 < float(out.split()[2]) <= 7
    sys.modules.pop("neighbour")


@only("ppo_discrete")
def test_a_drive_without_locks_is_refused(script):
    with mock.patch("fcntl.flock", side_effect=OSError(errno.ENOLCK, "No locks available")):
        code, _, err = script.cli(*script.words())
    assert code == 2 and "No locks available" in err and not list(Path("run").glob("*.pt"))


@only("ppo_discrete", "grpo")
@pytest.mark.parametrize("name", ["config.json", "result.json", "best.pt"])
def test_a_file_of_the_users_is_not_written_over(script, name):
    Path("run").mkdir()
    Path("run", name).write_text("mine")
    assert script.cli(*script.words()).code == 2 and Path("run", name).read_text() == "mine"
