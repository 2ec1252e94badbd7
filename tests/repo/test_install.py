"""The project, installed outside its checkout. The libraries come from this environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from kit import ROOT, read


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_scripts_and_command(origin):
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "site", "*.egg-info"))
    pip, offline = [sys.executable, "-m", "pip"], ["--no-deps", "--no-build-isolation"]
    if origin == "wheel":
        run(*pip, "wheel", *offline, "./source")
        (package,) = Path().glob("plainrl-*.whl")
    else:
        for words in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", *words, cwd="source")
        package = f"git+{Path('source').resolve().as_uri()}"
    run(*pip, "install", *offline, "--target", "installed", package)
    shutil.rmtree("source")
    env = os.environ | {"PYTHONPATH": str(Path("installed").resolve())}
    run(sys.executable, "-m", "plainrl.algos.ppo_discrete", "--total-timesteps", 2048, "--run-dir", "run",
        "--eval-envs", 2, env=env)  # that flag needs the extras
    assert read("run/result.json")["status"] == "finished"
    assert "finished" in run("installed/bin/plainrl", "smoke", "vpg", env=env)
    assert {"tasks.toml", "vpg-cartpole.json"} <= {path.name for path in Path("installed/plainrl").rglob("*")}
