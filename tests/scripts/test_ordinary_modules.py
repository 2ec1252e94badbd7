"""The networks are ordinary modules: a user can hook a layer, or swap one in."""

import contextlib
from unittest import mock

import torch
from kit import checkpoint, only
from torch import nn


@contextlib.contextmanager
def edited_agent(script, edit):
    build = script.Agent.__init__
    with mock.patch.object(script.Agent, "__init__", lambda agent, *args: build(agent, *args) or edit(agent)):
        yield


def hooked_calls(script, layers_of):
    """For each layer, whether gradients were on, for all the calls that its hook saw."""
    seen = {}

    def hook(agent):
        for i, layer in enumerate(layers_of(agent)):
            seen.setdefault(i, set())
            layer.register_forward_hook(lambda *_, i=i: seen[i].add(torch.is_grad_enabled()))

    with edited_agent(script, hook):
        script.tiny_run(eval_episodes=0)
    return list(seen.values())


@only("ppo_discrete")
def test_hooks_fire_on_every_layer_of_the_actor_as_it_acts_and_as_it_learns(script):
    assert hooked_calls(script, lambda agent: agent.actor.modules()) == [{False, True}] * 7


@only("ppo_discrete")
def test_a_layer_under_spectral_norm_keeps_learning(script):
    """It makes its weight in a hook, so a call that skips hooks would use a stale one."""
    first = []
    with edited_agent(script, lambda agent: first.append(
            nn.utils.spectral_norm(agent.actor.logits[0]).weight_orig.detach().clone())):
        script.tiny_run()
    assert (checkpoint()["agent"]["actor.logits.0.weight_orig"] - first[0]).abs().min() > 0


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, obs):
        return obs + self.layer(obs)


@only("ppo_discrete")
def test_a_users_own_module_serves_as_the_actors_network(script):
    with edited_agent(script, lambda agent: setattr(agent.actor, "logits", Residual())):
        script.tiny_run(options={"reward_scale": 10}, total_timesteps=512, learning_rate=0.1)
        assert script.load_agent("run").act([0.0, 0, 0]) == 1  # the action that pays most
