"""Known-answer experiments for a learner of rewards. Each returns what it saw, or raises a Diagnosis."""

import math
from typing import Any

import numpy as np
import torch

from ..report.runs import read_scalars
from .diagnosis import Diagnosis, compare, either, show
from .probe_envs import (
    Absorb,
    Arms,
    Bandit,
    Chain,
    Cue,
    Detour,
    FarSign,
    Fork,
    Idle,
    Masked,
    NoisyContexts,
    Peak,
    Zigzag,
    side,
)
from .subject import Subject

FLIPPED = "the policy seeks the worst action: the sign of the advantage, or of the policy loss, is flipped"
BLIND = ("actions are not credited with their own rewards: look for a loss that broadcasts [batch] against "
         "[batch, 1], or a policy that takes no step")
UNSETTLED = "the critic does not settle, as its steps are too large, too small or along old gradients"


def bookkeeping(subject: Subject) -> str:
    tally = subject.workspace / "tally.txt"
    tally.write_text("")
    trained = subject.train(Chain, 8, {"tally": str(tally)})
    counted, reported = sum(map(int, tally.read_text().split())) - 3, trained.result["steps"]  # 3 are the evaluation's
    if counted != reported:
        raise Diagnosis(f"{reported} steps reported, {counted} taken: steps are miscounted, or resets count as steps")
    scalars = read_scalars(trained.folder)
    for tag, right in (("charts/episodic_return", 1), ("charts/episodic_length", 3)):
        logged = sorted(set(scalars[tag][1])) if tag in scalars else []
        if logged != [right]:
            raise Diagnosis(f"{tag} is {show(logged)}, expected {right}: episodes are added up wrongly, or not logged")
    return f"{reported} steps, and every episode logged with return 1 and length 3"


def discounting(subject: Subject) -> str:
    updates = 400 if subject.has("num_workers") and not subject.pixels else 150  # its reward's scale drifts for longer
    trained = subject.train(Chain, updates, gae_lambda=0.0)
    return compare("V", [trained.value(0), trained.value(0, 1), trained.value(0, 1, 2)], (0.81, 0.9, 1), 0.06, {
        "value does not flow back: the targets are frozen, or use V(s) where V(s') belongs": (0, 0, 1),
        "termination is ignored: the target bootstraps past the end of an episode": (2.99, 3.32, 3.69),
        "the discount is not applied": (1, 1, 1),
        "the discount is applied twice": (0.656, 0.81, 1),
        "the critic learns nothing: its loss is unused, or its target is not the return": (0, 0, 0),
        "all states get one value: the value loss broadcasts [batch] against [batch, 1]": (0.833, 0.833, 0.833),
    }, either(
        "the critic's target is not r + γ (1 - terminated) V(s')", UNSETTLED, "`value` is not in the reward's units"))


def time_limits(subject: Subject) -> str:
    # A recurrent critic must also be trained on the longer histories that it bootstraps from.
    p = 0.5 if subject.flags.get("lstm_size") else 1.0
    # Convolutions need targets of about 1 and small steps, or their noise hides the slow climb to 10.
    gently: dict[str, Any] = {"reward_clip": 10.0, "learning_rate": 5e-4, "num_steps": 2, "num_envs": 16}
    # Scaled, these rewards would double the climb, which a critic under LayerNorm makes slowly.
    slow_climb = subject.off_policy or subject.offline or subject.has("q_lambda")
    unscaled: dict[str, Any] = {"norm_reward": False} if slow_climb else {}
    updates, wishes = (500, gently) if subject.pixels else (250, unscaled)
    trained = subject.train(Absorb, updates, {"truncation_probability": p}, **wishes)
    merged, restarted = 1 / (0.1 + 0.9 * p), 10 - 4.5 * p
    noisy = subject.pixels or subject.has("norm_warmup")  # batch statistics jitter too
    return compare("V", [trained.value(0), trained.value(1)], (9, 10), 1.8 if noisy else 0.6, {
        "truncation is treated as termination": (merged - 1, merged),
        "the target bootstraps from the next episode's first observation": (restarted - 1, restarted),
        "the target bootstraps from the observation before the step": (9 * (1 - p) / (1 - 0.9 * p), 10),
        "the script learns from the dummy step of next-step autoreset": (2.31, 2.56),
    }, either("at a time limit, the target is not r + γ V(the episode's last observation)", UNSETTLED))


def fixed_targets(subject: Subject) -> str:
    trained = subject.train(Fork, 150, gae_lambda=0.0)
    return compare("V(G), V(Z)", [trained.value(0, 1), trained.value(0, 2)], (1, 0), 0.12, {
        "the gradient flows into the critic's own target: compute it under no_grad": (0.776, 0.224),
    }, either("a gradient flows into the target", "the target of a last step is not its reward", UNSETTLED))


def discrete_choice(subject: Subject) -> str:
    trained = subject.train(Bandit, 100, {"actions": "discrete"})
    return compare("greedy arms", [float(trained.action(context)) for context in (0, 1)], Bandit.ARMS, 0,
                   {FLIPPED: (1, -1)}, BLIND)


def continuous_choice(subject: Subject) -> str:
    """A wide Gaussian does best with its mean past a nearby bound, which clips it. So this starts narrow."""
    trained = subject.train(Bandit, 200, {"actions": "box"}, initial_std=0.2, norm_obs=False)
    actions = np.array([trained.action(0), trained.action(1)])
    shunned = np.square(actions - Bandit.POINTS).sum(axis=1).mean() > 5  # the middle of the bounds scores 1.9
    return compare("greedy actions", actions.ravel().tolist(), np.ravel(Bandit.POINTS).tolist(), 0.6, {
        "actions are clipped to the bounds, and not scaled onto them": (-0.5, 10, 2, 10),
    }, FLIPPED if shunned else BLIND)


def credit(subject: Subject) -> str:
    """A broadcast loss still points the right way on average. It shows where only a large batch beats the noise."""
    trained = subject.train(NoisyContexts, 30, num_envs=32, num_steps=16)
    right = sum(side(trained.action(context)) == context % 2 for context in range(NoisyContexts.states))
    finding = f"the best action in {right} of 16 noisy contexts, expected 15 or 16"
    if right < 15:
        raise Diagnosis(f"{finding}: {BLIND}")
    return finding


def delayed_reward(subject: Subject) -> str:
    if not side(subject.train(Detour, 100).action(0)):
        raise Diagnosis("it takes 0.3 now, expected the detour worth 0.81: later rewards do not reach earlier actions")
    return "it passes over 0.3 now for a detour worth 0.81"


def later_choice(subject: Subject) -> str:
    """Off-policy, so V is that of the best actions however training explores."""
    trained = subject.train(Zigzag, 150, exploration_noise=0.15, final_exploration_noise=0.15, policy_noise=0.1,
                            end_e=0.05, temperature=0.05)
    finding = compare("V", [trained.value(0), trained.value(0, 1)], (1.9, 1), 0.25, {
        "the target takes the worst next action, or the best action of the state before": (1, 1),
    }, either("the target does not take the best next action", "the policy misses the best action", UNSETTLED))
    steps, returns = read_scalars(trained.folder)["charts/episodic_return"]
    if (latest := returns[steps > 0.9 * steps[-1]].mean()) < 1.6:
        raise Diagnosis(f"the agent knows the best actions, but training's return is {latest:.2f} of 2: " + either(
            "training does not act on the policy", "it explores far more than its flags say"))
    if "box" in subject.kinds[:1]:
        drawn = np.array([trained.action(0, greedy=False) for _ in range(200)])
        if abs(drawn.mean() - trained.action(0)[0]) > 0.2 or not 0 < np.ptp(drawn) < 1.9:
            raise Diagnosis(f"act(greedy=False) gives {drawn.mean():.2f} ± {drawn.std():.2f}, expected a little noise "
                            f"around the greedy {trained.action(0)[0]:.2f}")
    return finding


def entropy_bonus(subject: Subject) -> str:
    """With α = 0.1, the best policy is uniform: Q = γ α H / (1 - γ) with H = 3 ln 2, less a little for tanh's shape."""
    trained = subject.train(Idle, 200, alpha=0.1)
    return compare("Q", [trained.value(0)], [0.9 * 3 * math.log(2)], 0.2, {
        "the log-probability lacks the tanh correction, so a wider Gaussian always seems more random": [9.2],
        "the log-probability is averaged over the action's dimensions, not summed": [0.62],
        "the entropy bonus is missing from the critic's target": [0],
        "the entropy bonus has the wrong sign in the critic's target": [-1.85],
    }, either("log π(a|s) is not the density of the squashed action", "the actor does not seek entropy", UNSETTLED))


def target_smoothing(subject: Subject) -> str:
    """Q = -γ E[(10 ε)²] for ε ~ N(0, 0.2²) clipped at 0.5."""
    trained = subject.train(Peak, 400, {"actions": "box"}, policy_noise=0.2, noise_clip=0.5, exploration_noise=0.3)
    return compare("Q", [trained.value(0)], [-3.52], 1.5, {
        "the target action gets no noise, or noise that is not scaled to the action bounds": [0],
    }, either("the noise on the target action has the wrong size", "the actor misses the peak", UNSETTLED))


def trust_region(subject: Subject) -> str:
    """One update from even odds. PPO's clip ends the gradient at 0.5 × 1.2; a KL of 0.01 allows 0.5704."""
    limit, fault = (0.6, "the probability ratio is not clipped") if subject.has("clip_coef") else (
        0.5704, "the step is not held to its KL limit")
    trained = subject.train(Arms, 1, num_steps=1, num_envs=64, clip_coef=0.2, max_kl=0.01, learning_rate=1e-4,
                            update_epochs=300, vf_coef=0.0, norm_obs=False)
    share = np.mean([trained.action(0, greedy=False) for _ in range(3000)])
    finding = f"the better arm has probability {share:.2f} after one update, expected about {limit:.2f} or less"
    if share > limit + (0.12 if subject.pixels else 0.05):  # for sampling, and Adam's momentum in many weights
        raise Diagnosis(f"{finding}: {fault}")
    return finding


def saved_normalizer(subject: Subject) -> str:
    trained = subject.train(FarSign, 100, {"ramp": subject.off_policy}, norm_obs=True)
    return compare("return", [sum(side(trained.action(state)) == state for state in (0, 1)) / 2], [1], 0, {
        "observation statistics are not saved with the agent, or not used in act": [0.5],
    }, "observations of 1000 ± 1 are not normalised")


def units(subject: Subject) -> str:
    for centre, spread, prize in ((0, 1000, 1e-6), (1000, 1, 1e6)):
        options = {"centre": centre, "spread": spread, "prize": prize, "ramp": subject.off_policy}
        trained = subject.train(FarSign, 100, options)
        seen = [sum(side(trained.action(state)) == state for state in (0, 1)) / 2, trained.value(0) / prize]
        compare(f"return and V, in prizes of {prize:g} for observations of {centre} ± {spread},", seen, (1, 1), 0.3, {},
                either("the update takes steps that are not normalised", "the statistics are never updated",
                       "`value` is not in the reward's units"))
    return "it learns rewards of 1e-6 and 1e6 from observations of about 1000"


def action_masks(subject: Subject) -> str:
    entropy = read_scalars(subject.train(Masked, 2, eval_episodes=5).folder)["losses/entropy"][1][0]
    return compare("entropy over 3 legal actions", [entropy], [math.log(3)], 0.1, {
        "the update does not use the masks that the rollout used": [math.log(2000)],
    }, "masked actions keep some probability")


def memory(subject: Subject) -> str:
    trained = subject.train(Cue, 300 if subject.pixels else 150, history=4, lstm_size=32)
    # DDPG's actor often saturates before it has learned this, so there it is enough that the cue reaches the critic.
    if subject.off_policy and trained.value(0, 2, 3, 4) != trained.value(1, 2, 3, 4):
        return "Q depends on a cue of three steps before"
    return compare("return", [sum(side(trained.action(cue, 2, 3, 4)) == cue for cue in (0, 1)) / 2], [1], 0, {
        "a cue is forgotten within three steps: the memory is not carried from step to step": [0.5],
    }, "the memory does not hold the episode so far")


def forgetting(subject: Subject) -> str:
    trained = subject.train(Cue, 300 if subject.pixels else 100, {"previous": True}, history=2, lstm_size=32)
    steps, returns = read_scalars(trained.folder)["charts/episodic_return"]
    latest = returns[steps > steps[-1] - 300]  # by step, since episodes that end together may share a point
    return compare("return for the previous episode's cue", [latest.mean()], [0.5], 0.12, {
        "the memory is not cleared when an episode starts": [1],
    }, "something of one episode reaches the next")


def shared_learning(subject: Subject) -> str:
    """Two workers make 200 updates between them. Their order is left to chance, so the values are judged loosely."""
    trained = subject.train(Chain, 200, gae_lambda=0.0, num_workers=2)
    counted = int(torch.load(trained.folder / "checkpoint.pt", weights_only=True)["optimizer"]["updates"].sum())
    if counted != 200:
        raise Diagnosis(f"the optimiser counts {counted} of 200 updates: its state is private to each worker")
    return compare("V", [trained.value(0), trained.value(0, 1), trained.value(0, 1, 2)], (0.81, 0.9, 1), 0.2, {
        "the workers' updates do not reach the saved agent: its weights are not in shared memory": (0, 0, 0),
    }, "two workers do not learn what one does")
