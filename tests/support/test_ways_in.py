"""Functions, factories, vector environments, runs without evaluation, warm starts and callbacks."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import odd_envs
import pytest
import torch
from envs import Toy
from kit import checkpoint, only, read, weights
from odd_envs import Cue, OpensOnce, counters

from benchmarks.report.runs import read_scalars

ODD = odd_envs.__file__


def train_on(script, env, callback=None, **flags):
    settings = script.flags(env_id=script.defaults["env_id"]) | flags
    return script.train(script.Args(**settings), env=env, callback=callback)


def boxed(script):
    return {"box": "discrete" not in script.kinds}


@only("ppo_discrete", "a3c_continuous")
def test_a_function_gets_the_kwargs_and_its_wrappers_apply(script):
    options = {"pay": 50.0, "max_episode_steps": 4} | boxed(script)
    result = script.tiny_run(env_id=f"{ODD}:doubled", env_kwargs=options, eval_episodes=8)
    assert {total % 100 for total in result["eval_returns"]} == {0} and max(result["eval_returns"]) >= 100
    assert set(read_scalars(Path("run"))["charts/episodic_length"][1]) == {4}


@only("vpg")
@pytest.mark.parametrize(("name", "limit"), [("with_own_limit", 7), ("passing_on", 250)])
def test_a_function_that_takes_the_time_limit_can_raise_it(script, name, limit):
    script.tiny_run(env_id=f"{ODD}:{name}", env_kwargs={"max_episode_steps": limit}, total_timesteps=512)
    assert set(read_scalars(Path("run"))["charts/episodic_length"][1]) == {limit}


@only("ppo_discrete")
@pytest.mark.parametrize("words", [["--play", "run"], ["--resume", "run", "--total-timesteps", "128"]])
def test_a_function_that_only_a_checkpoint_names_is_not_called(script, words):
    script.tiny_run(env_id=f"{ODD}:doubled")
    Path("called").unlink()
    code, _, err = script.cli(*words)
    assert code == 2 and f"--env-id {ODD}:doubled" in err and not Path("called").exists()
    assert script.cli(*words, "--env-id", f"{ODD}:doubled").code == 0 and Path("called").exists()


@only("ppo_continuous", "a3c_continuous")
def test_a_class_with_no_file_reaches_other_processes_and_a_resume_takes_it_again(script, real_workers):
    class Local(Cue):
        def __init__(self):
            super().__init__(box=True)

    extra = script.own_flags(async_envs=True)
    assert train_on(script, Local, **extra)["env_id"] == "<env>"
    with pytest.raises(ValueError, match="env= again"):
        script.resume(total_timesteps=96)
    assert script.train(script.Args(resume="run", total_timesteps=96), env=lambda: Local())["steps"] == 96
    assert script.reopen("--play", "run", "--env-id", f"{ODD}:Cue", "--env-kwargs", '{"box": true}').code == 0


@only("ppo_discrete", "mappo")
@pytest.mark.parametrize("num_envs", [1, 2])
def test_one_object_handed_out_twice_is_refused(script, num_envs):
    env = script.env()
    with pytest.raises(ValueError, match="same object twice"):
        train_on(script, lambda: env.unwrapped, num_envs=num_envs)
    assert not Path("run").exists()


@only("ppo_discrete")
def test_a_registered_id_may_not_share_an_object(script, monkeypatch):
    env = Cue()
    monkeypatch.setitem(gym.registry, "Shared-v0", gym.envs.registration.EnvSpec("Shared-v0", lambda **_: env))
    assert "same object twice" in script.cli(*script.words(env_id="Shared-v0")).err
    with pytest.raises(ValueError, match="same object twice"):
        train_on(script, lambda: gym.vector.SyncVectorEnv([lambda: env] * 2, autoreset_mode="SameStep"))


@only("ppo_discrete", "sac_continuous")
def test_a_simulator_that_opens_once(script, monkeypatch):
    flags = {"num_envs": 1, "env_kwargs": boxed(script)}
    with pytest.raises(ValueError, match=r"licence is in use.*--eval-episodes 0"):
        train_on(script, OpensOnce, **flags)
    assert not Path("run").exists() and not OpensOnce.is_open
    monkeypatch.setattr(OpensOnce, "opened", 0)
    result = train_on(script, OpensOnce, eval_episodes=0, eval_every=16, **flags)
    assert (result["status"], result["eval_returns"], OpensOnce.opened, OpensOnce.is_open) == ("finished", [], 1, False)
    assert not Path("run/best.pt").exists()
    code, out, _ = script.reopen("--play", "run", "--env-id", f"{ODD}:OpensOnce", "--env-kwargs",
                              json.dumps(boxed(script)))
    assert code == 0 and "over 20 episodes" in out


@only("ppo_discrete")
@pytest.mark.parametrize(("goal", "status", "steps"), [(3.0, "solved", 320), (3.1, "finished", 640)])
def test_without_evaluation_the_last_hundred_episodes_decide(script, goal, status, steps):
    result = train_on(script, lambda: counters([3] * 4), eval_episodes=0, stop_return=goal, total_timesteps=640)
    assert (result["status"], result["steps"]) == (status, steps)  # 100 episodes need 300 steps, in rollouts of 32
    assert script.train(script.Args(resume="run"), env=lambda: counters([3] * 4))["steps"] == steps


@only("sac_continuous")
def test_a_vector_gives_each_slots_true_last_observation(script):
    train_on(script, lambda: counters([2, 3, 8], box=True), total_timesteps=48, num_envs=7)
    obs, _, reward, next_obs, terminated, truncated = (x.view(16, 3) for x in checkpoint()["buffer"]["columns"])
    lengths = torch.tensor([2, 3, 8])
    assert torch.equal(obs, torch.arange(16.0)[:, None] % lengths) and torch.equal(next_obs, obs + 1)
    assert torch.equal(truncated, (next_obs == lengths).float()) and reward.all() and not terminated.any()
    assert read("run/config.json")["num_envs"] == 3


@only("ppo_discrete")
def test_a_vector_keeps_masks_and_metrics_and_its_evaluation_favours_no_short_episode(script):
    result = script.tiny_run(env_id=f"{ODD}:counters", eval_episodes=6)
    assert sorted(result["eval_returns"]) == [2, 2, 2, 8, 8, 8] and result["metrics"] == {"count": 5}
    steps, counts = read_scalars(Path("run"))["charts/count"]
    assert (steps[:4].tolist(), counts[:4].tolist()) == ([4, 8, 12, 16], [2, 2, 2, 5])
    assert "5.00" in script.reopen("--play", "run", "--env-id", f"{ODD}:counters").out
    assert script.reopen("--resume", "run", "--env-id", f"{ODD}:counters", "--total-timesteps", 96).code == 0


@only("ppo_continuous")
def test_a_vector_of_like_environments_learns_as_they_do_apart(script):
    train_on(script, lambda: counters([3, 3], box=True), run_dir="vector")
    train_on(script, lambda: odd_envs.Counter(3, box=True), run_dir="apart")
    assert torch.equal(weights("vector"), weights("apart"))


@only("sac_continuous")
def test_a_vectors_slots_cannot_restart_at_random(script):
    with pytest.raises(ValueError, match="--restart-probability"):
        train_on(script, lambda: counters(box=True), restart_probability=0.1)
    assert not Path("run").exists()


@only("ppo_discrete")
def test_sampled_evaluation_meets_the_rewards_that_the_greedy_one_does_not(script):
    def actions(*words):
        Path("log.txt").unlink()
        assert script.reopen("--play", "run", "--eval-episodes", 30, *words).code == 0
        return set(np.loadtxt("log.txt", usecols=2))

    script.tiny_run(options={"log": "log.txt", "observations": "discrete"}, learning_rate=1e-9)
    saved = checkpoint()
    saved["agent"]["actor.logits.4.bias"] += torch.tensor([0.5, 0, 0])
    torch.save(saved, "run/checkpoint.pt")
    assert actions() == {-1} and actions("--no-eval-greedy") == {-1, 0, 1}


@only("td3")
def test_a_warm_start_is_a_new_run_whose_targets_are_the_agents_copies(script):
    script.tiny_run(run_dir="first")
    script.tiny_run(init_from="first/best.pt", learning_rate=1e-12, gamma=0.5, seed=9, total_timesteps=32)
    first, second = checkpoint("first"), checkpoint()
    for name in ("actor", "critics"):
        for key, weight in second[f"target_{name}"].items():
            torch.testing.assert_close(weight, first["agent"][f"{name}.{key}"])
    assert (second["steps"], second["buffer"]["added"], second["args"]["gamma"]) == (32, 32, 0.5)
    Path("first/best.pt").unlink()
    assert script.reopen("--resume", "run", "--total-timesteps", 64).code == 0
    assert "size mismatch" in script.cli(*script.words(init_from="first", run_dir="wide", hidden_sizes=[9])).err


@only("bc", "actor_critic_multilabel")
def test_a_warm_start_forgets_the_validation_scores_of_other_data(script):
    script.tiny_run(run_dir="first")
    saved = checkpoint("first")
    for name, unbeatable in {"validation_loss": -1e9, "best_f1": 9.0}.items():
        saved["agent"].get(name, torch.zeros(())).fill_(unbeatable)
    torch.save(saved, "first/checkpoint.pt")
    script.tiny_run(init_from="first")
    actor = next(name for name in saved["agent"] if name.startswith("actor") and name.endswith("weight"))
    assert not torch.equal(checkpoint()["agent"][actor], saved["agent"][actor])


@only("ppo_discrete")
@pytest.mark.parametrize("verdict", [False, np.False_, torch.tensor(False)])
def test_a_callback_sees_each_evaluation_and_can_stop_the_run(script, verdict):
    seen = []

    def watch(run):
        seen.append((run.steps, len(run.eval_returns)))
        return verdict if run.steps == 32 else 0

    result = train_on(script, Cue, watch, eval_every=16)
    assert seen == [(16, 2), (32, 2)] and (result["status"], checkpoint()["steps"]) == ("stopped", 32)
    assert script.train(script.Args(resume="run"), env=Cue)["status"] == "finished"


@only("dqn")
def test_a_callbacks_random_numbers_vary_and_change_no_weight(script):
    def toy():
        return Toy("discrete")

    draws = []
    train_on(script, toy, eval_every=16, run_dir="alone")
    train_on(script, toy, lambda run: draws.append((np.random.rand(), torch.rand(()).item())), eval_every=16)
    assert len({x for pair in draws for x in pair}) == 8 and torch.equal(weights("alone"), weights())


@only("ppo_continuous", "a3c_continuous")
def test_a_simulator_that_opens_once_on_the_machine_is_refused_before_its_first_evaluation(script, real_workers):
    extra = script.own_flags(async_envs=True)
    with pytest.raises(ValueError, match="--eval-episodes 0"):
        script.tiny_run(env_id=f"{ODD}:TakesAPort", env_kwargs={"box": True}, num_envs=1, total_timesteps=10**6,
                        **extra)


@only("ppo_discrete")
def test_a_resume_drops_an_evaluation_of_another_kind(script):
    greedy = script.tiny_run()["eval_returns"]
    assert script.resume(eval_greedy=False)["eval_returns"] not in (greedy, [])
    assert script.resume(eval_episodes=0)["eval_returns"] == []
