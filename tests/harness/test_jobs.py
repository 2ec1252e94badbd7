"""What passes between the harness and a run, shown on stand-ins for scripts."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from kit import ROOT, plainrl, read, wait_until

from benchmarks.run import slurm
from benchmarks.run.jobs import Job

FINISHER = """
import json, pathlib, sys
folder = pathlib.Path(sys.argv[-1])
print("γ ±")
result = {"status": sys.argv[1], "steps": 8, "train_seconds": 1, "eval_returns": [], "words": sys.argv[1:]}
(folder / "result.json").write_text(json.dumps(result))
(folder / "checkpoint.pt").touch()
"""
# It is slow to save, and then writes down the signals that it has had.
LISTENER = """
import json, os, pathlib, signal, time
heard = []
signal.signal(signal.SIGTERM, lambda number, _: heard.append(number))
pathlib.Path("partial").write_text(str(os.getpid()))
os.rename("partial", "pid")
for _ in range(1000):
    time.sleep(0.02 * (not heard))
pathlib.Path("saving").touch()
time.sleep(1.5)
pathlib.Path("heard.json").write_text(json.dumps(heard))
"""
# The harness as on Windows, where terminate() kills and no signal can be aimed at a thread.
WINDOWS = """
import multiprocessing.process, signal
multiprocessing.process.BaseProcess.terminate = multiprocessing.process.BaseProcess.kill
multiprocessing.get_all_start_methods = lambda: ["spawn"]
del signal.pthread_kill
if __name__ == "__main__":
    from benchmarks import cli
    cli.main()
"""
RUN = ["run", "stub.py", "--seeds", "1", "--out", "out"]
FOLDER = Path("out/stub/seed1")


@pytest.fixture(autouse=True)
def checkout_is_importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def start_as_on_windows(*words, **variables):
    Path("main.py").write_text(WINDOWS)
    return subprocess.Popen([sys.executable, "main.py", *words], env=os.environ | variables)


@pytest.mark.parametrize("status", ["finished", "stopped"])
@pytest.mark.slow
def test_a_run_that_ends_without_evaluation_has_succeeded(status):
    Path("stub.py").write_text(FINISHER, encoding="utf-8")
    code, out, _ = plainrl(*RUN, "--", status)
    assert code == 0 and f"{status} after 8 steps" in out
    assert "1 already done" in plainrl(*RUN, "--", status).out


def test_a_resume_names_the_environment_again():
    Path("stub.py").write_text(FINISHER, encoding="utf-8")
    assert [plainrl(*RUN, "--env-id", "a.py:make", "--", "interrupted").code for _ in range(2)] == [1, 1]
    words = read(next(Path("out").rglob("result.json")))["words"]
    assert words[1:3] == ["--env-id", "a.py:make"] and words[-2] == "--resume"


@pytest.mark.parametrize(("link", "words"), [(os.symlink, []), (os.link, []),
                                             (os.symlink, ["--slurm", "cluster=local"])])
def test_links_in_a_run_folder_are_not_written_through(link, words):
    Path("stub.py").write_text(FINISHER, encoding="utf-8"), Path("precious").write_text("kept")
    FOLDER.mkdir(parents=True)
    for name in ("job.json", "log.txt", "slurm.json"):
        link(Path("precious").resolve(), FOLDER / name)
    assert plainrl(*RUN, *words, "--", "finished").code == 0 and Path("precious").read_text() == "kept"


def test_a_log_is_utf_8_whatever_the_locale():
    Path("stub.py").write_text(FINISHER, encoding="utf-8")
    assert start_as_on_windows(*RUN, "--", "finished", PYTHONIOENCODING="cp1252").wait() == 0
    assert (FOLDER / "log.txt").read_bytes() == "γ ±\n".encode()


@pytest.mark.parametrize("run_is_signalled_too", [False, True])
def test_a_stopped_harness_leaves_its_run_one_signal_and_time_to_save(run_is_signalled_too):
    Path("stub.py").write_text(LISTENER)
    with start_as_on_windows(*RUN) as harness:
        wait_until(Path("pid").exists)
        if run_is_signalled_too:
            os.kill(read("pid"), signal.SIGTERM)
            wait_until(Path("saving").exists)
        harness.terminate()
    assert harness.returncode == 143 and read("heard.json") == [signal.SIGTERM]


def test_a_job_that_slurm_has_told_to_end_gets_no_second_signal():
    Path("stub.py").write_text(LISTENER)
    job = Job(Path("stub.py").resolve(), [], FOLDER.resolve())
    (submission,) = slurm.submit([job], Path("submitit").resolve(), {"cluster": "local"})
    try:
        wait_until(Path("pid").exists)
        script = psutil.Process(read("pid"))
        script.parent().terminate(), script.terminate()
        wait_until(Path("saving").exists)
        script.parent().send_signal(signal.SIGUSR2)
        wait_until(Path("heard.json").exists)
    finally:
        Path("stub.py").write_text("")  # so that the requeued job ends at once
        wait_until(submission.done)
    assert read("heard.json") == [signal.SIGTERM]
