"""--compile. Most tests replay the recorded graph as it is, which needs no compiler; the slow ones compile it."""

import cProfile
import shutil
import signal
from functools import partial

import pytest
import torch
from groups import COMPILING
from kit import among, assert_refused, checkpoint, edited_copy, only, trusting, weights

from algos.plainrl_extras.compiling import compiled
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
    monkeypatch.setattr(torch._inductor, "compile", lambda graph, *_: graph)  # a policy's
    return counts


def assert_like_eager(script):
    script.tiny_run(run_dir="eager")
    script.tiny_run(compile=True)
    script.tiny_run(run_dir="slower", learning_rate=script.defaults["learning_rate"] / 2)
    error, effect = ((weights(folder) - weights("eager")).norm() for folder in ("run", "slower"))
    assert error < 0.01 * effect


@among(COMPILING, slow=COMPILING - {"ppo_discrete", "td3"})
def test_the_graph_does_what_the_update_does_and_a_schedule_records_no_other(script, replays):
    assert_like_eager(script)
    assert len(replays) == 1 + ("policy_frequency" in script.defaults) and min(replays) >= 2


@pytest.mark.slow
@only("ppo_discrete")
def test_compiled_updates_agree_with_eager_ones(script):
    assert_like_eager(script)


@among({"ppo_discrete", "td3"}, slow={"td3"})
def test_a_checkpoint_moves_between_the_modes(script, replays):
    for folder, modes in (("eager", (False, False, False)), ("run", (True, False, True))):
        script.tiny_run(run_dir=folder, compile=modes[0])
        for steps, mode in zip((128, 192), modes[1:], strict=True):
            script.resume(folder, total_timesteps=steps, compile=mode)
    assert weights() == pytest.approx(weights("eager"), abs=1e-4) and min(replays) > 0
    name = "optimizer" if script.name == "ppo_discrete" else "critic_optimizer"
    assert checkpoint()[name]["param_groups"] == checkpoint("eager")[name]["param_groups"]


@only("ppo_discrete")
def test_a_compiled_run_can_be_profiled(script, replays):
    with cProfile.Profile() as profile:
        script.tiny_run(compile=True)
    later = [entry for entry in profile.getstats() if getattr(entry.code, "co_name", "") == "replay"]
    assert later[0].callcount == sum(replays) > 0


@only("dqn")
def test_a_missing_compiler_is_one_line(script, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert_refused(script, "needs a C++ compiler", compile=True)


@only("dqn")
def test_an_update_that_reads_a_tensor_in_python_is_refused_and_the_run_goes_on_uncompiled(script, replays):
    copy = load_script(edited_copy("dqn", "q_loss.backward()", "(q_loss / q_loss.item()).backward()"))
    with pytest.raises(ValueError, match="Python value"):
        copy.train(copy.Args(**script.flags(compile=True)))
    assert copy.train(copy.Args(resume="run", compile=False, **trusting()))["status"] == "finished"


@only("dqn")
def test_bfloat16_needs_the_compiler(script):
    assert_refused(script, "--bfloat16 needs --compile", bfloat16=True)


@pytest.mark.parametrize(("columns", "bfloat16", "expected"),
                         [(256, True, 256), (256, False, 256.25), (8, True, 256.25)])
def test_bfloat16_rounds_only_wide_products(replays, columns, bfloat16, expected):
    """1 + 2⁻¹⁰ is 1 in eight bits of precision."""
    update = compiled(partial(lambda x, weight: {"loss": (x @ weight)[0, 0]}), bfloat16)
    *_, last = (update(torch.full((256, 256), 1 + 2**-10), torch.ones(256, columns))["loss"] for _ in range(3))
    assert (last.item(), last.dtype, replays) == (expected, torch.float32, [1])


def test_a_convolution_in_bfloat16_learns_as_in_float32(replays):
    def update(net, optimizer, x):
        optimizer.zero_grad()
        (net(x) - 5).square().mean().backward()
        optimizer.step()
        return {}

    def learned(wrap):
        torch.manual_seed(0)
        net = torch.nn.Conv2d(2, 3, 2)
        step = wrap(partial(update, net, torch.optim.Adam(net.parameters(), 0.01, betas=(0.0, 0.9))))
        for x in torch.rand(10, 4, 2, 5, 5):
            step(x)
        return net.weight.detach()

    error = learned(partial(compiled, bfloat16=True)) - learned(lambda step: step)
    assert 1e-6 < error.abs().max() < 1e-3  # each weight moves by 0.1


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no timer signals")
def test_a_signal_may_come_in_the_middle_of_a_compiled_update():
    update = compiled(partial(lambda x: {"loss": x.sum()}))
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


def test_a_python_value_that_changes_is_never_stale_and_a_float_argument_is_followed(replays):
    given = compiled(partial(lambda x, scale: {"loss": x * scale}))
    assert [given(torch.ones(()), scale)["loss"].item() for scale in (1.0, 2.0, 3.0, 4.0)] == [1, 2, 3, 4]
    assert replays == [2]

    def hidden(x):
        return {"loss": x * settings["scale"]}

    settings, seen, update = {}, [], compiled(partial(hidden))
    with pytest.warns(UserWarning, match="goes on uncompiled"):
        for settings["scale"] in [1, 1, 1, 1, 5, 6]:
            seen.append(update(torch.ones(()))["loss"].item())
    assert seen == [1, 1, 1, 1, 5, 6] and replays == [2, 2]


def actions_while_learning(wrap):
    torch.manual_seed(0)
    net, actions = torch.nn.Linear(3, 2), []
    policy = wrap(lambda obs: net(obs).tanh() + net.bias * torch.randn(4, 2))
    for obs in torch.rand(5, 3, 4):
        with torch.inference_mode():
            actions.append(policy(obs.T))
        net.bias.data.add_(1)
    return torch.stack(actions)


@pytest.mark.parametrize("mode", ["replays", pytest.param("", marks=pytest.mark.slow)])
def test_a_compiled_policy_follows_its_weights_and_draws_the_same_noise(mode, request):
    if mode:
        request.getfixturevalue(mode)
    policies = []
    actions = actions_while_learning(lambda policy: policies.append(compiled(policy)) or policies[0])
    torch.testing.assert_close(actions, actions_while_learning(lambda policy: policy))
    assert policies[0].replay and policies[0].is_replayable


@pytest.mark.parametrize(("policy", "reason"), [
    (lambda x, steps: x * len(steps), "a Python value"), (lambda x, _: x * x.item(), "one graph")])
def test_a_policy_that_no_graph_can_follow_goes_on_uncompiled(replays, policy, reason):
    def act(x):
        return policy(x, steps)

    steps, fast = [], compiled(act)
    with pytest.warns(UserWarning, match=reason), torch.inference_mode():
        for x in torch.arange(1.0, 7):
            steps += [x] * int(x > 4)
            assert fast(x) == act(x)
