"""Known-answer experiments for what only one algorithm has."""

from typing import Any

import numpy as np
import torch

from .diagnosis import Diagnosis, Unchecked, compare, either
from .probe_envs import Drift, Senses, Television, Unreachable, Wander, Zigzag, side
from .subject import Subject
from .watched import watched_run


def on_policy_values(subject: Subject) -> str:
    """When every action is random, the second step earns 0.5 on average and 1 at best."""
    values = [subject.train(Zigzag, 300, sarsa=sarsa, start_e=1.0, end_e=1.0, learning_rate=0.1).value(0)
              for sarsa in (False, True)]
    return compare("V without and with --sarsa", values, (1.9, 1.45), 0.2, {
        "SARSA's target takes the best next action, and not the one that is taken": (1.9, 1.9),
        "Q-learning's target takes the next action that is taken, and not the best": (1.45, 1.45),
        "the two targets are swapped": (1.45, 1.9),
    }, "the next state is valued by another action")


def priorities(subject: Subject) -> str:
    calls = watched_run(subject, "discrete", prioritized=True)[0].calls["importance_weights"]
    if not calls:
        raise Unchecked("training does not call importance_weights")
    if all(len(call["priority"].unique()) == 1 for call in calls):
        raise Diagnosis("every step that is drawn has the same priority: they are not set after an update")
    if not calls[0]["beta"] < calls[-1]["beta"] <= 1:
        raise Diagnosis(f"β goes from {calls[0]['beta']:.2f} to {calls[-1]['beta']:.2f}, expected a rise toward 1")
    return "priorities follow the updates, and β rises"


def joint_batch(subject: Subject) -> str:
    watch = watched_run(subject, "box", batch_size=16)[0]
    if not (sizes := {call["x"].shape[-2] for call in watch.calls["renormalized"]}):
        raise Diagnosis("the critics never use a batch's own statistics: no pass is made with learning=True")
    if sizes != {32}:
        raise Diagnosis(f"the critics take statistics of {min(sizes)} rows, expected 2 × 16: " + either(
            "(s, a) and (s', a') pass through apart", "the actor's update moves the statistics"))
    return "the critics' statistics come only from (s, a) and (s', a') together"


def fixed_lengths(subject: Subject) -> str:
    agent = subject.train(Wander, 8, {"actions": "box"}, learning_rate=0.05).agent
    for name, weight in agent.named_parameters():
        if weight.ndim == 2 and (error := (weight.norm(dim=1) - 1).abs().max().item()) > 1e-3:
            raise Diagnosis(f"a unit of {name} has weights whose length is {error:.2g} away from 1: " + either(
                "they are not rescaled after each step", "the columns are rescaled, and not the rows"))
    return "every unit's incoming weights have length 1 after training"


def shared_statistics(subject: Subject) -> str:
    watch = watched_run(subject, "box", batch_size=16)[0]
    if not (networks := {name: x for name, x in watch.networks.items() if name in ("agent", "target_critics")}):
        raise Unchecked("training has no `agent` and no `target_critics`")
    for name, network in networks.items():
        critics = getattr(network, "critics", network)
        if 32 not in {logits.shape[1] for logits in watch.outputs[critics]}:
            raise Diagnosis(f"the critics of {name} never get 2 × 16 rows: (s, a) and (s', a') pass through apart")
        if any((x == 1).all() for key, x in critics.named_buffers() if key.endswith(".var")):
            raise Diagnosis(f"the critics of {name} never use a batch's statistics: no pass is made with learning=True")
    return "both the critics and their targets take statistics of (s, a) and (s', a') together"


def hindsight(subject: Subject) -> str:
    trained = subject.train(Unreachable, 150, hindsight_fraction=0.8, norm_obs=False, exploration_noise=1.0,
                            noise_theta=1.0)
    env: Any = trained.env
    sides = [side(trained.agent.act(env.observe(state, goal))) for goal in (-1, 1) for state in (0, 1)]
    return compare("sides taken for goals that only hindsight has set", sides, (0, 0, 1, 1), 0, {}, either(
        "no goal is swapped", "the reward is not that of the new goal", "the goal is read from before the step"))


def several_senses(subject: Subject) -> str:
    trained = subject.train(Senses, 120, learning_rate=3e-3, critic_keys=["prize"])
    env: Any = trained.env
    actions = [trained.agent.act(env.observe(state)) for state in range(4)]
    compare("the choice that a vector asks for", [choice for choice, _ in actions], (0, 1, 0, 1), 0, {},
            either("the choice is not learned", "the actor does not read the vectors"))
    compare("the side that an image asks for", [side(number) for _, number in actions], (0, 0, 1, 1), 0, {},
            either("the number is not learned", "the actor does not read the image"))
    return compare("what a prize adds to V", [trained.value(4) - trained.value(0)], [1], 0.3, {
        "the critic does not read its own keys": [0]}, "the critic has not learned")


def novelty(subject: Subject) -> str:
    trained = subject.train(Television, 60, curiosity_coef=1.0, norm_obs=False)
    share = float(np.mean([side(trained.action(0, greedy=False)) for _ in range(300)]))
    return compare("share of actions that lead to new states", [share], [1], 0.15, {
        "new states are shunned: the bonus has the wrong sign": [0],
    }, either("the bonus does not reach the advantage", "the predictor does not learn", "it scores s, and not s'"))


def learned_model(subject: Subject) -> str:
    agent = subject.train(Drift, 100, norm_obs=False, norm_reward=False, learning_starts=1000, alpha=1.0).agent
    if not hasattr(getattr(agent, "model", None), "step"):
        raise Unchecked("the agent has no `model` with a `step`")
    with torch.no_grad():
        step = agent.model.step(torch.full([2000, 1], 0.5), torch.full([2000, 1], 0.6))
    seen = [x.item() for x in (step.next_obs.mean(), step.next_obs.std(), step.reward.mean(), step.terminated.mean())]
    return compare("the model's s', its deviation, r and chance of an end", seen, (0.8, 0.1, 0.6, 0), 0.06, {
        "the predicted change is taken for the next observation": (0.3, 0.1, 0.6, 0),
        "the model gives its mean, and does not sample": (0.8, 0, 0.6, 0),
        "a time limit is learned as a termination": (0.8, 0.1, 0.6, 1),
    }, either("the model's predictions are not put back into their units", "the model does not learn"))
