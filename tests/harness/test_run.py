"""plainrl list, copy, run and smoke."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from kit import ENVS, ROOT, checkpoint, edited_copy, plainrl, read, wait_for_steps, wait_until

from benchmarks.run import slurm
from benchmarks.run.jobs import parse_grid, sweep
from benchmarks.scripts import all_scripts, find_script

SHORT = ["--num-envs", "2", "--num-steps", "8", "--eval-episodes", "1", "--total-timesteps", "64"]
SLOW = ["--env-id", f"{ENVS}:Toy", "--env-kwargs", '{"actions": "box", "pause": 0.002}', "--checkpoint-every", "0",
        *SHORT[:-1], "800"]


@pytest.fixture(autouse=True)
def checkout_is_importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def test_list():
    code, out, _ = plainrl("list")
    assert code == 0 and [line.split()[0] for line in out.splitlines()] == [path.stem for path in all_scripts()]
    assert "dqn Trains DQN on a task with discrete actions." in " ".join(out.split())


def test_help_survives_a_narrow_pipe():
    done = subprocess.run([sys.executable, "-m", "benchmarks", "--help"], capture_output=True,
                          env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0 and rb"scripts \xd7 environments" in done.stdout


def test_copy_overwrites_nothing():
    assert plainrl("copy", "dqn", "mine").code == 0
    assert Path("mine/dqn.py").read_bytes() == find_script("dqn").read_bytes()
    Path("mine/dqn.py").write_text("edited")
    code, _, err = plainrl("copy", "dqn", "mine")
    assert code == 2 and "exists" in err and Path("mine/dqn.py").read_text() == "edited"


@pytest.mark.parametrize(("words", "complaint"), [
    (["nothing"], "no script nothing"), (["vpg", "--grid", "gamma"], "FLAG=VALUE"), (["vpg", "vpg"], "would share"),
    (["vpg", "--", "--seed=3"], "sets --seed"), (["vpg", "--seeds", "0"], "at least 1"),
    (["vpg", "--grid", "gamma=1", "--", "--gamma", "1"], "both"), (["vpg", "--slurm", "gpu"], "NAME=VALUE"),
    (["vpg", "--slurm", "cluster=local", "colour=red"], "colour"),
    (["vpg", "--slurm", "cluster=local", "timeout_min=soon"], "timeout_min"),
    (["vpg", "--slurm", "slurm_use_srun=maybe"], "cannot read slurm_use_srun")])
def test_bad_sweeps_are_refused(words, complaint):
    code, _, err = plainrl("run", "--out", "out", *words)
    assert code == 2 and complaint in err and not list(Path().rglob("seed*"))


def test_grid_values():
    grid = parse_grid(["hidden_sizes=8 8,4", "anneal-lr=false", 'env-kwargs={"a": 1, "b": 2}'])
    first, second = sweep([Path("a.py")], [], range(1), grid, [], Path())
    assert first.flags[:-2] == ["--hidden-sizes", "8", "8", "--no-anneal-lr", "--env-kwargs", '{"a": 1, "b": 2}']
    assert second.flags[:3] == ["--hidden-sizes", "4", "--no-anneal-lr"]


def test_a_repeated_grid_flag_keeps_all_its_values():
    assert parse_grid(["gamma=0.9", "gamma=0.5"]) == {"gamma": ["0.9", "0.5"]}


def test_a_sweep_runs_every_combination_then_skips_or_extends_them():
    mine = edited_copy("vpg", "standardize(advantage)", "advantage", "mine")
    command = ["run", "vpg", mine, "--env-id", "CartPole-v1", "Pendulum-v1", "--seeds", "1", "--first-seed", "4",
               "--grid", "gamma=0.5,0.9", "--out", "out", "--", *SHORT]
    assert plainrl(*command).code == 0
    configs = [read(path) for path in Path("out").rglob("config.json")]
    assert sorted((config["env_id"], config["gamma"], config["seed"]) for config in configs) == [
        (env_id, gamma, 4) for env_id in ("CartPole-v1", "Pendulum-v1") for gamma in (0.5, 0.5, 0.9, 0.9)]
    assert "0 to run, 8 already done" in plainrl(*command).out
    assert plainrl(*command[:-1], "96").code == 0
    assert {read(path)["steps"] for path in Path("out").rglob("result.json")} == {96}
    code, out, _ = plainrl(*command[:-1], "96", "--gae-lambda", "0")
    assert code == 1 and "--gae-lambda cannot change" in out
    code, _, err = plainrl(*command[:-2])
    assert code == 2 and "was started with --total-timesteps" in err
    assert "mine/vpg gamma=0.5" in plainrl("report", "out").out
    mine.write_text(mine.read_text() + "# edited\n")
    assert "another version of vpg.py" in plainrl(*command).err


def test_a_failed_run_is_reported_and_does_not_stop_the_others():
    crash = edited_copy("a2c", "    optimizer = ", "    os.kill(os.getpid(), 9)\n    optimizer = ")
    code, out, _ = plainrl("run", "ppo_continuous", crash, "dqn", "vpg", "--env-id", "CartPole-v1", "--seeds", "1",
                           "--workers", "1", "--out", "out", "--", *SHORT)
    assert code == 1 and "3 of 4 runs failed" in out
    assert all(cause in out for cause in ("needs a Box", "Killed by SIGKILL", "--num-steps"))
    assert read("out/CartPole-v1/vpg/seed1/result.json")["status"] == "finished"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_sweep_saves_its_runs_and_resumes(number):
    command, folder = ["run", "a2c", "--seeds", "1", "--out", "out", "--", *SLOW], Path("out/a2c/seed1")
    with subprocess.Popen([sys.executable, "-m", "benchmarks", *command], start_new_session=True) as process:
        wait_for_steps(folder)
        os.killpg(process.pid, number) if number == signal.SIGINT else process.kill()
    assert process.returncode == (130 if number == signal.SIGINT else -9)
    wait_until((folder / "result.json").exists)
    assert read(folder / "result.json")["status"] == "interrupted"
    assert plainrl(*command).code == 0
    assert read(folder / "config.json")["resume"] and read(folder / "result.json")["status"] == "finished"


@pytest.mark.slow
def test_smoke_runs_every_script():
    code, out, _ = plainrl("smoke")
    assert code == 0 and out.count("finished") + out.count("solved") == len(all_scripts())


def test_smoke_tells_a_sound_script_from_a_broken_one():
    code, out, _ = plainrl("smoke", "vpg")
    assert code == 0 and "finished" in out
    assert plainrl("smoke", edited_copy("vpg", "value_loss.backward()", "value_loss.backwards()")).code == 1


@pytest.mark.slow
def test_submitit_runs_a_sweep_and_reports_failures():
    code, out, _ = plainrl("run", "vpg", "ppo_continuous", "--env-id", "CartPole-v1", "--seeds", "1", "--out", "out",
                           "--slurm", "cluster=local", "--", *SHORT)
    assert code == 1 and "vpg/seed1: finished" in out and "needs a Box" in out


@pytest.mark.slow
def test_a_preempted_job_resumes_from_its_checkpoint():
    (job,) = sweep([find_script("a2c")], [], range(1), {}, SLOW, Path("out"))
    (submission,) = slurm.submit([job], Path("submitit").resolve(), {"cluster": "local"})
    try:
        wait_for_steps(job.folder)
        for task in psutil.Process(int(submission.job_id)).children(recursive=True):
            task.send_signal(signal.SIGUSR2)  # as Slurm does, to every process of the job
        wait_until(submission.done)
    finally:
        submission.cancel(check=False)
    assert submission.result() == 0 and "Interrupted at step" in job.log.read_text()
    assert read(job.folder / "config.json")["resume"] and job.is_done()
    assert checkpoint(job.folder)["optimizer"]["state"][0]["step"] >= 48


def test_slurm_parameters_reach_sbatch_with_their_types(monkeypatch):
    Path("bin").mkdir()
    for name in ("srun", "sbatch", "squeue", "sacct"):
        Path("bin", name).write_text("#!/bin/sh\n" + 'cp "$1" batch.sh; echo job 1' * (name == "sbatch"))
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{os.environ['PATH']}")
    plainrl("run", "vpg", "--seeds", "1", "--out", "out", "--slurm", "mem_gb=1.5", "name=7", "slurm_account=007",
            'slurm_setup=["module purge", "export A=1"]', "slurm_setup=[ -d x ] || true", "slurm_use_srun=False",
            "slurm_exclusive=false", "slurm_constraint=[a|b]", 'slurm_additional_parameters={"nice": 5}')
    batch = Path("batch.sh").read_text()
    for text in ("--mem=1536MB", "--job-name=7", "--account=007", "--constraint='[a|b]'", "--nice=5",
                 "\nmodule purge\nexport A=1\n[ -d x ] || true\n"):
        assert text in batch
    assert "srun " not in batch and "--exclusive" not in batch
