"""--compile. Most tests replay the recorded graph as it is, which needs no compiler; the slow ones compile it."""

import itertools
import shutil
import signal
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


@only("dqn")
def test_bfloat16_needs_the_compiler(script):
    assert_refused(script, "--bfloat16 needs --compile", bfloat16=True)


@only("dqn")
@pytest.mark.parametrize(("columns", "bfloat16", "expected"),
                         [(256, True, 256), (256, False, 256.25), (8, True, 256.25)])
def test_bfloat16_rounds_only_wide_products(script, replays, columns, bfloat16, expected):
    """1 + 2⁻¹⁰ is 1 in eight bits of precision."""
    run = types.SimpleNamespace(args=script.Args(compile=True, bfloat16=bfloat16))
    update = script.compilable(run)(lambda x, weight: {"loss": (x @ weight)[0, 0]})
    *_, last = (update(torch.full((256, 256), 1 + 2**-10), torch.ones(256, columns))["loss"] for _ in range(3))
    assert (last.item(), last.dtype, replays) == (expected, torch.float32, [1])


@only("dqn")
def test_a_convolution_in_bfloat16_learns_as_in_float32(script, replays):
    def learned(**flags):
        torch.manual_seed(0)
        net = torch.nn.Conv2d(2, 3, 2)
        optimizer = torch.optim.Adam(net.parameters(), 0.01, betas=(0.0, 0.9))

        def update(x):
            optimizer.zero_grad()
            (net(x) - 5).square().mean().backward()
            optimizer.step()
            return {}

        update = script.compilable(types.SimpleNamespace(args=script.Args(**flags), steps=0), optimizer)(update)
        for x in torch.rand(10, 4, 2, 5, 5):
            update(x)
        return net.weight.detach()

    assert 1e-6 < (learned(compile=True, bfloat16=True) - learned()).abs().max() < 1e-3  # each weight moves by 0.1


@pytest.mark.slow
@only("dqn")
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no timer signals")
def test_a_signal_may_come_in_the_middle_of_a_compiled_update(script):
    update = script.compilable(types.SimpleNamespace(args=script.Args(compile=True)))(lambda x: {"loss": x.sum()})
    for _ in range(80):
        update(torch.ones(3))
    handled = []
    former = signal.signal(signal.SIGPROF, lambda *given: handled.append(next(x for x in given)))
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    try:
        while len(handled) < 200:
            assert update(torch.ones(3))["loss"] == 3
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, former)
