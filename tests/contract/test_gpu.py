"""The contract on a real GPU. Without one these tests are skipped, and test_devices.py stands in for them."""

import functools

import pytest
import torch
from exemptions import A3C
from groups import COMPILING
from kit import among, exempt, only, read, weights
from odd_envs import Ladders

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")


@among(COMPILING)
def test_cuda_graphs_learn_what_eager_updates_do(script):
    for folder, flags in {"eager": {}, "run": {"compile": True},
                          "slower": {"learning_rate": script.defaults["learning_rate"] / 2}}.items():
        script.tiny_run(run_dir=folder, device="cuda", **flags)
    error, effect = ((weights(folder).cpu() - weights("eager").cpu()).norm() for folder in ("run", "slower"))
    assert error < 0.05 * effect


@exempt(A3C)
def test_a_run_moves_between_the_devices(script):
    for kind in script.kinds or [None]:
        script.tiny_run(options=kind and {"actions": kind}, device="cuda", run_dir=str(kind))
        for steps, device in (128, "cpu"), (192, "cuda"):
            before = weights(str(kind)).cpu()
            assert script.resume(str(kind), total_timesteps=steps, device=device)["status"] == "finished"
            assert not torch.equal(weights(str(kind)).cpu(), before)
        assert [script.reopen("--play", str(kind), "--device", x).code for x in ("cpu", "cuda")] == [0, 0]


@only("dpo", "grpo", "distill")
@pytest.mark.parametrize("rank", [0, 2])
def test_a_hugging_face_model_takes_the_gpu_and_opens_on_the_cpu(script, rank):
    from texts import tiny_model, write_rows
    flags = script.own_flags(teacher=tiny_model(folder="teacher"), model=tiny_model(), data=write_rows())
    allocations = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    script.tiny_run(max_new_tokens=5, learning_rate=1e-2, lora_rank=rank, **flags)
    script.resume(total_timesteps=128)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > allocations + 1000
    assert read("run/result.json")["steps"] == 128 and isinstance(script.load_agent("run").act("a n1"), str)


@only("ppo_discrete", "sac_continuous")
def test_a_simulator_may_keep_its_tensors_on_the_gpu(script):
    for mode in script.gym.vector.AutoresetMode:
        make = functools.partial(Ladders, mode, script.name == "sac_continuous", device=torch.device("cuda"), count=2)
        flags = script.flags(env_id="", device="cuda", run_dir=mode.value)
        assert script.train(script.Args(**flags), make)["status"] == "finished"
