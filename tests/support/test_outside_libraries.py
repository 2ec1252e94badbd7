"""ALE's and PettingZoo's other ways to name an environment, and platforms that the tests can only imitate."""

import io
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from envs import ToyTeam
from kit import ENVS, only, read


@only("ppo_atari")
@pytest.mark.parametrize("env_id", ["ale_py:ALE/Breakout-v5", "BreakoutNoFrameskip-v4", "ale_py:Breakout-v4"])
def test_an_atari_game_is_preprocessed_under_any_id(script, env_id):
    with script.env(script.Args(env_id=env_id)) as env:
        assert env.reset(seed=0)[0].shape == (4, 84, 84)


@only("ppo_atari")
@pytest.mark.slow
def test_a_game_may_keep_its_raw_frames(script):
    script.tiny_run(env_id="ale_py:ALE/Breakout-v5", env_kwargs={"max_episode_steps": 3}, detect_atari=False)
    assert script.load_agent("run").observation_space.shape == (210, 160, 3)
    assert script.reopen("--resume", "run", "--total-timesteps", 80).code == 0


@only("mappo")
def test_pettingzoo_modules_ids_and_functions(script):
    Path("my_team.py").write_text(f"""import runpy, pettingzoo
def raw_env(): pass
def parallel_env(): return runpy.run_path({str(ENVS)!r})["ToyTeam"](actions="discrete")
pettingzoo.register("parallel", "mine/team-v0", parallel_env)
""")
    for number, env_id in enumerate(["my_team", "my_team:mine/team-v0", "my_team.py:parallel_env",
                                     "mpe/simple_spread-v4"]):
        assert script.tiny_run(env_id=env_id, run_dir=str(number))["status"] == "finished"
        assert script.cli("--play", number).code == (2 if "my_team" in env_id else 0)
        assert script.cli("--play", number, "--env-id", env_id).code == 0


@only("maddpg")
def test_an_agent_that_possible_agents_lacks_is_named(script):
    class Crowded(ToyTeam):
        def step(self, actions):
            outcome = super().step(actions)
            self.agents = ["solo", "stranger"]
            return outcome

    with pytest.raises(ValueError, match="'stranger' is missing from possible_agents"):
        script.train(script.Args(**script.flags(env_id="Mine")), env=lambda: Crowded(actions="box"))


@only("ppo_distributed")
@pytest.mark.parametrize(("device", "backend"), [("cpu", "gloo"), ("cuda", "cpu:gloo,cuda:nccl")])
def test_nccl_is_not_asked_for_on_the_cpu(script, monkeypatch, device, backend):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    with mock.patch("torch.distributed.init_process_group", side_effect=InterruptedError) as join, \
            mock.patch("threading.Thread"), pytest.raises(InterruptedError):
        script.tiny_run(device=device)
    assert join.call_args.args == (backend,)


@only("a3c_mario")
def test_mario_is_shown_in_a_window(script):
    script.tiny_run()
    with mock.patch("pygame.display.flip") as flip:
        assert script.reopen("--play", "run", "--render", "--env-kwargs", '{"max_episode_steps": 2}').code == 0
    assert flip.called


@only("ppo_discrete")
def test_help_survives_a_pipe_without_greek(script, monkeypatch):
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    monkeypatch.setattr(sys, "argv", ["vpg.py", "--help"])
    with pytest.raises(SystemExit, match="0"):
        script.main()
    pipe.flush()
    assert b"the discount" in pipe.buffer.getvalue()


@only("ppo_discrete")
def test_the_resume_command_has_quotes_that_cmd_takes(script, capsys):
    def interrupt(run):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        script.train(script.Args(**script.flags(run_dir="my run")), callback=interrupt)
    assert '--resume "my run"' in capsys.readouterr().out and read("my run/result.json")["status"] == "interrupted"


@only("actor_critic_multilabel")
def test_a_predicted_labels_name_is_never_a_formula(script):
    names = ["=1+1", "-x", "@a", "b"]
    rows = [f"{i},{i % 2},{i // 2 % 2},1,0" for i in range(90)]
    Path("data.csv").write_text("\n".join(["size," + ",".join(names), *rows]))
    script.tiny_run(data="data.csv", num_labels=4)
    assert script.reopen("--play", "run", "--predict", "data.csv").out.splitlines()[0] == "'=1+1,'-x,'@a,b"
