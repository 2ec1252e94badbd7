"""plainrl tune, on a stand-in script whose return is known: -(x - 3)², plus 1 with --bonus."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from kit import ENVS, ROOT, plainrl, read, wait_until
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from benchmarks.tune.space import as_words, parse_space

PARABOLA = '''
import json, pathlib, time, types, pydantic, tyro

class Args(pydantic.BaseModel):
    x: float = 0.0
    bonus: bool = False
    seed: int = 1
    run_dir: str = ""
    resume: str = ""
    eval_every: int = 1
    total_timesteps: int = 10

def train(args, callback=None):
    folder, score = pathlib.Path(args.run_dir or args.resume), args.bonus - (args.x - 3) ** 2
    (folder / "checkpoint.pt").touch()
    while args.seed == 1002 and pathlib.Path("hold").exists():
        time.sleep(0.01)
    if args.seed == 1001 and pathlib.Path("full").exists():
        raise OSError(28, "No space left on device")
    if args.x > 8:
        raise FloatingPointError("The loss is not finite")
    run = types.SimpleNamespace(args=args, eval_returns=[score], status="finished")
    for run.steps in range(1, 11):
        if callback and callback(run) is False:
            run.status = "stopped"
            break
    (folder / "result.json").write_text(json.dumps({"status": run.status, "steps": run.steps, "train_seconds": 0,
                                                    "eval_returns": [score], "resumed": bool(args.resume)}))

def main():
    train(tyro.cli(Args))

load_agent = None
if __name__ == "__main__":
    main()
'''
SEARCH = ["tune", "parabola.py", "--search", "x=0:10", "bonus=true,false", "--out", "out", "--workers", "1",
          "--seeds", "2"]


@pytest.fixture(autouse=True)
def parabola():
    Path("parabola.py").write_text(PARABOLA)


def test_ranges_and_choices():
    defaults = {"rate": 0.1, "num_envs": 4, "gamma": 0.9, "sizes": (8,), "env_id": "A", "env_kwargs": {}}
    words = ["rate=log:1e-5:1e-2", "num_envs=1:8", "gamma=0.9,0.99", "sizes=8 8,4", "env-id=a.py:B",
             'env-kwargs={"g": 1}']
    assert list(parse_space(words, defaults).values()) == [
        FloatDistribution(1e-5, 1e-2, log=True), IntDistribution(1, 8), CategoricalDistribution(["0.9", "0.99"]),
        *map(CategoricalDistribution, (["8 8", "4"], ["a.py:B"], ['{"g": 1}']))]
    assert as_words({"rate": 1 / 3, "sizes": "8 8", "joint": "false"}) == [
        "--rate", "0.33333", "--sizes", "8", "8", "--no-joint"]


@pytest.mark.slow
def test_a_search_prunes_survives_divergence_and_confirms_its_best():
    code, out, _ = plainrl(*SEARCH, "--trials", 24)
    *_, x, bonus = out.splitlines()[-1].split()
    assert code == 0 and abs(float(x) - 3) < 0.7 and bonus == "--bonus", out
    assert "FAILED: FloatingPointError" in out and "| defaults " in out and Path("out/search.png").stat().st_size
    results = [read(file) for file in Path("out/trials").glob("*/result.json")]
    assert {result["steps"] for result in results if result["status"] == "stopped"} == {3}
    seeds = [{read(file)["flags"][-1] for file in Path("out", part).rglob("job.json")}
             for part in ("trials", "confirm")]
    assert seeds[1] == {"1", "2"} and len(seeds[0] - seeds[1]) == 24
    again = plainrl(*SEARCH, "--trials", 24).out
    assert again.startswith("0 trials to run, 24 already done") and again.splitlines()[-1] == out.splitlines()[-1]
    assert "another script, --search or flags" in plainrl(*SEARCH, "--", "--total-timesteps", 5).err


@pytest.mark.slow
def test_a_killed_search_resumes_its_trial():
    Path("hold").touch()
    with subprocess.Popen([sys.executable, "-m", "benchmarks", *SEARCH, "--trials", "4"],
                          env={"PYTHONPATH": str(ROOT)}) as search:
        wait_until(Path("out/trials/2/checkpoint.pt").exists)
        refusal = plainrl(*SEARCH).err
        search.kill()
    flags = read("out/trials/2/job.json")["flags"]
    Path("hold").unlink()
    code, out, _ = plainrl(*SEARCH, "--trials", 4)
    assert "Another search" in refusal and code == 0 and out.startswith("2 trials to run, 2 already done")
    assert read("out/trials/2/job.json")["flags"] == flags and read("out/trials/2/result.json")["resumed"]


def test_a_study_outlives_its_checkpoints():
    first = plainrl(*SEARCH, "--trials", 3).out
    results = {file: file.read_bytes() for file in Path("out").rglob("result.json")}
    for file in Path("out").rglob("*.pt"):
        file.unlink()
    assert "another script, --search or flags" in plainrl(*SEARCH, "--", "--total-timesteps", 5).err
    again = plainrl(*SEARCH, "--trials", 3).out
    assert again.startswith("0 trials to run, 3 already done") and again.splitlines()[-1] == first.splitlines()[-1]
    assert results == {file: file.read_bytes() for file in Path("out").rglob("result.json")}


def test_a_full_disk_stops_the_search_and_costs_no_trial():
    Path("full").touch()
    code, _, err = plainrl(*SEARCH, "--trials", 3)
    assert code == 2 and "No space left" in err
    Path("full").unlink()
    with Path("out/study.log").open("a") as journal:
        journal.write('{"op_code": 5, "wor')
    code, out, _ = plainrl(*SEARCH, "--trials", 3)
    assert code == 0 and out.startswith("2 trials to run, 1 already done") and "No space" not in out
    assert read("out/trials/1/result.json")["resumed"]


def test_a_mistaken_flag_ends_the_search_and_can_be_mended():
    code, _, err = plainrl(*SEARCH, "--", "--colour", "red")
    assert code == 2 and "refuses every trial" in err and "--colour" in err
    assert plainrl(*SEARCH, "--trials", 2).code == 0


@pytest.mark.parametrize(("words", "cause"), [
    ("y=1,2", "no --y"), ("x=5:1", "--search x=5:1"), ("x=log:0:1", "--search x=log"), ("x=exp:1:2", "LOW:HIGH"),
    ("bonus=0:1", "takes a number"), ("x", "--search takes"), ("seed=1,2", "sets --seed"),
    ("bonus=true,false -- --no-bonus", "Give it once"), ("x=1,2 -- --eval-episodes=0", "by its evaluations")])
def test_a_bad_search_names_its_cause(words, cause):
    code, _, err = plainrl("tune", "parabola.py", "--out", "out", "--search", *words.split())
    assert code == 2 and cause in err and not Path("out").exists()


@pytest.mark.slow
def test_a_real_script_reports_its_evaluations():
    code, out, _ = plainrl("tune", "a2c", "--search", "gamma=0.5:1", "--trials", 2, "--seeds", 1, "--out", "out", "--",
                           "--env-id", f"{ENVS}:Toy", "--env-kwargs", '{"actions": "box"}', "--total-timesteps", 256,
                           "--eval-every", 128, "--num-envs", 2, "--num-steps", 8)
    assert code == 0 and "a2c.py --env-id" in out.splitlines()[-1]
    assert Path("out/study.log").read_text().count('"intermediate_value"') == 4


def test_a_stored_study_goes_on_after_the_script_has_changed():
    """Never regenerate study_1."""
    shutil.copytree(ROOT / "tests/fixtures/study_1", "out")
    Path("vpg.py").write_text((ROOT / "algos/vpg.py").read_text() + "# edited\n")
    search = "tune vpg.py --search gamma=0.9,0.99 learning-rate=log:1e-4:1e-2 --finalists 1 --seeds 1 --trials 3"
    flags = "--out out -- --total-timesteps 64 --num-envs 2 --num-steps 8 --hidden-sizes 4 --eval-episodes 2"
    assert "--accept-edits" in plainrl(*search.split(), *flags.split()).err
    code, out, _ = plainrl(*search.split(), "--accept-edits", *flags.split())
    assert code == 0 and "1 trials to run, 2 already done" in out
