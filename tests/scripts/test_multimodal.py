"""ppo_multimodal: images with vectors, actions of several kinds, and keys that only the critic reads."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from kit import only
from torch.distributions import Categorical, Normal

OBSERVATIONS = spaces.Dict([("wrist", spaces.Box(0, 255, (37, 50, 3), np.uint8)), ("gear", spaces.Discrete(3, start=1)),
                            ("depth", spaces.Box(0, 255, (36, 36), np.uint8)),
                            ("secret", spaces.Box(-1, 1, (3,), np.float64))])
ACTIONS = spaces.Tuple([spaces.Box(2, 5, (2, 1)), spaces.Dict(grip=spaces.Discrete(2, start=-1),
                                                              keys=spaces.MultiDiscrete([3, 2], start=[0, 4]))])


class Robot(gym.Env):
    max_episode_steps = 4

    def __init__(self, actions=ACTIONS):
        self.observation_space, self.action_space = OBSERVATIONS, actions

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), np.random.random(), False, False, {}


def trained(script, env=Robot, **flags):
    script.train(script.Args(**script.flags(env_id="", **flags)), env=env)
    return script.load_agent("run")


@only("ppo_multimodal")
def test_a_row_holds_images_as_bytes_and_gives_every_key_back(script):
    senses, batch = script.Senses(OBSERVATIONS, norm_obs=False), [OBSERVATIONS.sample() for _ in range(2)]
    rows = senses.pack(batch, list(OBSERVATIONS))
    assert (rows.dtype, rows.shape) == (torch.uint8, (2, 37 * 50 * 3 + 36 * 36 + 8 * 6))
    obs = {key: x[1].numpy() for key, x in senses(rows).items()}
    assert np.allclose(255 * obs["wrist"].transpose(1, 2, 0), batch[1]["wrist"])
    assert np.allclose(255 * obs["depth"][0], batch[1]["depth"]) and np.allclose(obs["secret"], batch[1]["secret"])
    assert obs["gear"].tolist() == np.eye(3)[batch[1]["gear"] - 1].tolist()


@only("ppo_multimodal")
def test_the_parts_log_probabilities_and_entropies_add_up(script):
    output = torch.randn(6, 3 + 2 + 2)
    policy = script.MixedPolicy(lambda _: output, [3, 2], 2, initial_std=0.5)
    action = policy(None)
    parts = [(Categorical(logits=output[:, :3]), action[:, 0]), (Categorical(logits=output[:, 3:5]), action[:, 1]),
             (Normal(output[:, 5], 0.5), action[:, 2]), (Normal(output[:, 6], 0.5), action[:, 3])]
    torch.testing.assert_close(policy.log_prob_and_entropy(None, action),
                               (sum(part.log_prob(x) for part, x in parts), sum(part.entropy() for part, _ in parts)))


@only("ppo_multimodal")
@pytest.mark.parametrize("key", ["secret", "wrist"])
def test_the_actor_acts_without_the_critics_keys_and_the_critic_reads_them(script, key):
    agent, obs = trained(script, critic_keys=[key]), OBSERVATIONS.sample()
    other, blind = obs | {key: OBSERVATIONS[key].sample()}, {name: x for name, x in obs.items() if name != key}
    assert agent.act(blind) in ACTIONS and str(agent.act(obs)) == str(agent.act(other)) == str(agent.act(blind))
    assert agent.value(obs) != agent.value(other)
    assert str(agent.act(obs)) != str(agent.act(obs | {"depth": OBSERVATIONS["depth"].sample()}))


@only("ppo_multimodal")
def test_what_it_cannot_take_is_named(script):
    with pytest.raises(ValueError, match=r"--critic-keys takes some of.*secret"):
        trained(script, critic_keys=["secrets"])
    with pytest.raises(ValueError, match="channels last"):
        script.Agent(script.Args(), spaces.Dict(camera=spaces.Box(0, 255, (3, 64, 64), np.uint8)), ACTIONS)


@only("ppo_discrete", "sac_continuous", "ppo_atari")
def test_other_scripts_name_this_one(script, capsys):
    with pytest.raises(ValueError, match=r"ppo_multimodal\.py"):
        trained(script)
    if script.name == "ppo_discrete":
        trained(script, lambda: gym.wrappers.TimeLimit(Robot(spaces.Discrete(2)), 4))
        assert "ppo_multimodal.py" in capsys.readouterr().out
