"""The lines that docs/constraints.md shows do turn PPO into PPO-Lagrangian."""

import re
from pathlib import Path

import gymnasium as gym
import pytest
from kit import ROOT

from benchmarks.report.runs import read_scalars
from benchmarks.scripts import find_script, load_script

PAGE = (ROOT / "docs/constraints.md").read_text()


@pytest.fixture
def lagrangian():
    source = find_script("ppo_continuous").read_text()
    for block in re.findall(r"(?s)```diff\n(.*?)```", PAGE):
        old, new = ("".join(line[1:] for line in block.splitlines(True) if line[0] != other) for other in "+-")
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    Path("lagrangian.py").write_text(source)
    return load_script(Path("lagrangian.py").resolve())


@pytest.mark.slow
@pytest.mark.learning
def test_the_cost_comes_under_its_limit(lagrangian):
    Path("throttle.py").write_text(re.findall(r"(?s)```python\n(.*?)```", PAGE)[0])
    result = lagrangian.train(lagrangian.Args(env_id="throttle.py:Throttle", total_timesteps=25_000, num_steps=32,
                                              num_envs=8, update_epochs=2, hidden_sizes=[8], run_dir="run"))
    cost = read_scalars(Path("run"))["losses/cost"][1]
    assert cost.max() > 0.4 and cost[-8:].mean() < 0.26 and 0.3 < result["eval_returns"][0] / 4 <= 0.5


class CostAtTheEnd(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("Pendulum-v1", max_episode_steps=4))

    def step(self, action):
        *outcome, _ = self.env.step(action)
        return *outcome, {"cost": 0.7 if outcome[3] else 0}


@pytest.mark.parametrize("way", ["plain", "subprocess", "SameStep", "Disabled"])
def test_the_cost_of_an_episodes_last_step_arrives(lagrangian, way):
    def make():
        return CostAtTheEnd() if way.islower() else gym.vector.SyncVectorEnv([CostAtTheEnd] * 2, autoreset_mode=way)

    lagrangian.train(lagrangian.Args(total_timesteps=16, num_envs=2, num_steps=8, async_envs=way == "subprocess",
                                     eval_episodes=0, run_dir="run"), env=make)
    assert read_scalars(Path("run"))["losses/cost"][1] == pytest.approx([0.7 / 4])
