"""--compile. Most tests replay the recorded graph as it is, which needs no compiler; the slow ones compile it."""

import itertools
import shutil
import types

import pytest
import torch
from groups import COMPILING
from kit import among, assert_refused, checkpoint, edited_copy, only, weights

from benchmarks.scripts import load_script

pytestmark = pytest.mark.skipif(not (shutil.which("g++") or shutil.which("clang++")), reason="no C++ compiler")


@pytest.fixture
def replays(monkeypatch):
    """The calls of each graph that is handed to the compiler."""
    counts = []

    def uncompiled(graph, **_):
        def replay(*tensors):
            counts[index] += 1
            return graph(*tensors)

        index = len(counts)
        counts.append(0)
        return replay

    monkeypatch.setattr(torch, "compile", uncompiled)
    return counts


def assert_like_eager(script):
    script.tiny_run(run_dir="eager")
    script.tiny_run(compile=True)
    script.tiny_run(run_dir="slower", learning_rate=script.defaults["learning_rate"] / 2)
    error, effect = ((weights(folder) - weights("eager")).norm() for folder in ("run", "slower"))
    assert error < 0.01 * effect


@among(COMPILING)
def test_the_graph_does_what_the_update_does_and_a_schedule_records_no_other(script, replays):
    assert_like_eager(script)
    assert len(replays) == 1 + ("policy_frequency" in script.defaults) and min(replays) >= 2


@pytest.mark.slow
@only("ppo_discrete", "sac_continuous")
def test_compiled_updates_agree_with_eager_ones(script):
    assert_like_eager(script)


@only("ppo_discrete", "td3")
def test_a_checkpoint_moves_between_the_modes(script, replays):
    for folder, modes in (("eager", (False, False, False)), ("run", (True, False, True))):
        script.tiny_run(run_dir=folder, compile=modes[0])
        for steps, mode in zip((128, 192), modes[1:], strict=True):
            script.train(script.Args(resume=folder, total_timesteps=steps, compile=mode))
    assert weights() == pytest.approx(weights("eager"), abs=1e-4) and min(replays) > 0
    name = "optimizer" if script.name == "ppo_discrete" else "critic_optimizer"
    assert checkpoint()[name]["param_groups"] == checkpoint("eager")[name]["param_groups"]


@only("dqn")
def test_a_missing_compiler_is_one_line(script, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert_refused(script, "needs a C++ compiler", compile=True)


@only("dqn")
def test_a_python_value_that_changes_is_noticed_and_a_float_argument_is_followed(script, replays):
    weight, scales = torch.nn.Parameter(torch.zeros(())), itertools.count(1.0)
    run = types.SimpleNamespace(args=script.Args(compile=True))
    given = script.compilable(run)(lambda scale: {"loss": (weight + 1) * scale})
    assert [given(scale)["loss"].item() for scale in (1.0, 2.0, 3.0, 4.0)] == [1, 2, 3, 4] and replays == [2]

    hidden = script.compilable(run)(lambda x: {"loss": x * next(scales)})
    with pytest.warns(UserWarning, match="has changed since it was compiled"):
        seen = [hidden(torch.ones(()))["loss"].item() for _ in range(72)]
    assert seen[-4:] == [2, 3, 4, 5]


@only("dqn")
def test_an_update_that_reads_a_tensor_in_python_is_refused_and_the_run_goes_on_uncompiled(script, replays):
    copy = load_script(edited_copy("dqn", "q_loss.backward()", "(q_loss / q_loss.item()).backward()"))
    with pytest.raises(ValueError, match="Python value"):
        copy.train(copy.Args(**script.flags(compile=True)))
    assert copy.train(copy.Args(resume="run", compile=False))["status"] == "finished"


@only("dqn")
@pytest.mark.parametrize(("budget", "mentions"), [(10**6, 1), (80, 0)])
def test_only_a_long_eager_run_hears_of_the_flag_and_only_once(script, monkeypatch, capsys, budget, mentions):
    run = types.SimpleNamespace(args=script.Args(total_timesteps=budget), steps=0)
    update = script.compilable(run)(dict)
    monkeypatch.setattr(script.module, "time", types.SimpleNamespace(monotonic=itertools.count().__next__))
    for run.steps in range(1, 80):
        update()
    assert capsys.readouterr().out.count("--compile") == mentions
