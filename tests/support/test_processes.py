"""A3C's workers and distributed PPO's ranks, as real processes."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from exemptions import A3C, PIXELS
from kit import (
    ENDLESS,
    ENVS,
    among,
    assert_all_end,
    assert_resumes,
    checkpoint,
    only,
    read,
    wait_for_steps,
    wait_until,
    weights,
)

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def torchrun(*words, ranks=2, port=None):
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(ranks), "--master-addr", "127.0.0.1",
            "--master-port", port or free_port(), *map(str, words)]


@contextlib.contextmanager
def started(command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True,
                          env=os.environ | LOOPBACK) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(command):
    with started(command) as process:
        output, _ = process.communicate(timeout=120)
    assert process.returncode == 0, output
    return output


def one_weight(value):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, value)
    return layer


@only("a3c_continuous")
def test_shared_adam_follows_torchs_whichever_worker_steps(script):
    shared, local, reference = one_weight(0.0), one_weight(9.0), one_weight(0.0)
    ours, theirs = script.SharedAdam(shared, 2), torch.optim.Adam(reference.parameters(), 0.1)
    for step, gradient in enumerate([1.0, 1.0, 2.0, 3.0, -5.0]):
        local.weight.grad, reference.weight.grad = torch.tensor([[gradient]]), torch.tensor([[gradient]])
        ours.step(shared, local, 0.1, worker=step % 2)
        theirs.step()
        assert shared.weight.item() == pytest.approx(reference.weight.item(), abs=1e-6)
        assert step != 1 or shared.weight.item() == pytest.approx(-0.2)  # a private count would give -0.234
    assert local.weight.item() == 9 and ours.updates.tolist() == [3, 2]


@only("a3c_continuous")
def test_only_a_mean_outside_the_bounds_is_penalised(script):
    assert script.overshoot_penalty(torch.tensor([-3.0, -1.0, 0.5, 2.0])) == (4 + 1) / 4


@among(A3C, slow=PIXELS)
def test_workers_share_one_optimiser_and_normaliser_which_survive_a_resume(script, real_workers):
    script.tiny_run(num_workers=2, total_timesteps=320)
    script.resume(total_timesteps=640)
    saved = checkpoint()
    assert saved["optimizer"]["updates"].sum() == 40 and saved["optimizer"]["v"].sum() > 0
    assert saved["agent"]["normalizer.count"] == saved["steps"] == 640


@only("a3c_continuous")
def test_workers_draw_different_experience(script, real_workers):
    script.tiny_run(options={"log": "log.txt"}, num_workers=2, eval_episodes=0)
    steps = np.loadtxt("log.txt", usecols=(0, 2))
    workers = set(steps[:, 0]) - {os.getpid()}
    first, second = (steps[steps[:, 0] == pid, 1][:16] for pid in workers)
    assert not np.allclose(first, second)


@only("a3c_atari")
def test_greedy_and_epsilon_workers(script):
    args, logits = script.Args(num_workers=3, greedy_workers=1, epsilon_workers=1, epsilon=0.3), torch.tensor([1.0, 0])
    shares = [script.worker_policy(args, index)(logits.expand(20_000, 2)).float().mean() for index in range(3)]
    assert shares == pytest.approx([0, 0.15, 1 / (1 + np.e)], abs=0.01)


@pytest.mark.slow
@only("a3c_continuous")
@pytest.mark.parametrize("victim", ["worker", "parent", "group"])
def test_a_dead_a3c_process_ends_the_run_which_resumes(script, victim):
    with started([sys.executable, script.path, *script.words(**ENDLESS, num_workers=2)]) as process:
        wait_until(lambda: Path("run/checkpoint.pt").exists() and checkpoint()["optimizer"]["updates"].all())
        children = psutil.Process(process.pid).children()
        workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
        {"worker": workers[0].kill, "parent": process.kill,
         "group": lambda: os.killpg(process.pid, signal.SIGINT)}[victim]()
        output, _ = process.communicate(timeout=20)
    assert_all_end(children)
    assert len(workers) == 2 and ("--resume" in output) == (victim != "parent") and "Traceback" not in output
    assert process.returncode == {"worker": 1, "parent": -9, "group": 130}[victim]
    assert_resumes(script)


def test_one_rank_is_ppo_continuous(copies):
    copies("ppo_continuous").tiny_run(run_dir="plain")
    copies("ppo_distributed").tiny_run()
    assert torch.equal(weights("plain"), weights())


@only("ppo_distributed")
def test_action_repeat_sums_rewards_and_stops_with_the_episode(script):
    script.tiny_run(options={"log": "log.txt"}, action_repeat=3, num_envs=1, total_timesteps=8, eval_episodes=1)
    actions = np.loadtxt("log.txt", usecols=2)[:20].reshape(4, 5)
    assert (np.diff(actions) == 0).tolist() == [[True, True, False, True]] * 4
    single, held = (script.env(script.Args(**script.flags(action_repeat=n))) for n in (1, 3))
    single.reset(seed=0), held.reset(seed=0)
    action = single.action_space.sample()
    assert held.step(action)[1] == pytest.approx(sum(single.step(action)[1] for _ in range(3)))


RANK_PROGRAM = """
import atexit, sys, torch, weakref, ppo_distributed as ppo

atexit.register(lambda: print(f"The group outlives the program: {group() is not None}"))
train_state, rank = {}, int(ppo.os.environ["RANK"])
ppo.learn = lambda run, args, learn=ppo.learn: learn(run, args) or train_state.update(run.agent.state_dict())
ppo.main()
group = weakref.ref(torch.distributed.group.WORLD)

torch.manual_seed(0)
net, x = torch.nn.Linear(3, 2), torch.randn(8, 3)
net(x.chunk(2)[rank]).square().mean().backward()
ppo.average_gradients(net.parameters())
normalizer = ppo.Normalizer(1)
normalizer.update(ppo.joined(torch.full([4, 2, 1], 10.0 * rank)).flatten(0, 1))
seen = {"agent": train_state, "gradient": net.weight.grad, "moments": [normalizer.mean, normalizer.var]}
torch.save(seen, f"{rank}.pt")
"""


@pytest.mark.slow
@only("ppo_distributed")
def test_two_ranks_act_as_one_and_resume_as_another_number(script):
    Path("ranks.py").write_text(f"import sys; sys.path.append({str(script.path.parent)!r})\n{RANK_PROGRAM}")
    output = finish(torchrun("ranks.py", *script.words(options={"log": "log.txt"}, total_timesteps=128)))
    assert output.count("The group outlives the program: False") == 2  # or its threads may abort the exit
    first, second = checkpoint("0.pt"), checkpoint("1.pt")
    torch.manual_seed(0)
    net, x = torch.nn.Linear(3, 2), torch.randn(8, 3)
    net(x).square().mean().backward()
    for rank in (first, second):
        torch.testing.assert_close(rank["gradient"], net.weight.grad)
        assert [moment.item() for moment in rank["moments"]] == [5, 25]
        assert all(torch.equal(rank["agent"][name], saved) for name, saved in checkpoint()["agent"].items())
    steps = np.loadtxt("log.txt", usecols=(0, 2))
    assert not np.allclose(*(steps[steps[:, 0] == pid, 1][:16] for pid in set(steps[:, 0])))
    assert len(steps) == 128 + 2 * 5 and checkpoint()["agent"]["normalizer.count"] == 128
    assert output.count("Finished at step") == len(list(Path("run").glob("events*"))) == 1
    assert script.resume(total_timesteps=144)["steps"] == 144


@pytest.mark.slow
@only("ppo_distributed")
def test_two_nodes_continue_a_run_that_only_the_first_can_see(script, monkeypatch):
    script.tiny_run()
    port = free_port()

    def node(rank):
        return torchrun("--nnodes", 2, "--node-rank", rank, script.path, ranks=1, port=port)

    with started([*node(0), "--resume", "run", "--total-timesteps", "128", "--env-id", f"{ENVS}:Toy"]) as first:
        Path("elsewhere").mkdir()
        monkeypatch.chdir("elsewhere")
        finish(node(1))
        assert first.wait(60) == 0
    assert read("../run/result.json")["steps"] == 128 and not list(Path().iterdir())


@pytest.mark.slow
@only("ppo_distributed")
@pytest.mark.parametrize("victim", ["1", "parent"])
def test_a_dead_rank_or_launcher_ends_the_run_which_resumes(script, victim):
    with started(torchrun(script.path, *script.words(**ENDLESS))) as process:
        wait_for_steps()
        ranks = {child.environ()["RANK"]: child for child in psutil.Process(process.pid).children()}
        (ranks | {"parent": process})[victim].kill()
        output, _ = process.communicate(timeout=30)
    assert_all_end(ranks.values())
    assert len(ranks) == 2 and process.returncode != 0
    # A rank may lose its connections before it notices that the launcher is gone.
    assert any(words in output for words in (["Interrupted at", "Another rank"] if victim == "parent" else ["SIGKILL"]))
    assert_resumes(script)
