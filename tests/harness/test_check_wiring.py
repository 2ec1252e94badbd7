"""The checker's wiring experiments: each names its fault, and none objects to a sound edit."""

import sys

import pytest
from kit import edited_copy, plainrl

from benchmarks.check.experiments import WIRING

BONUS = "- args.ent_coef * entropy.mean()"
LOOP = "        while run.continues(size):"
# Script, text, its faulty replacement, the experiment that fails, and words of the diagnosis.
FAULTS = [
    ("sac_continuous", "(policy_loss + alpha_loss)", "policy_loss", "gradient-flow",
     "no gradient reaches agent.log_alpha in"),
    ("ppo_continuous", "Adam(agent.parameters()", "Adam(agent.actor.parameters()", "gradient-flow",
     "no step uses the gradient of agent.critic."),
    ("dqn", "target_network.load_state_dict(agent.q.state_dict())", "pass", "target-updates", "target_network.0.bias"),
    ("ppo_discrete", "log_prob - old_log_prob", "log_prob - log_prob.detach()", "old-policy", "recomputed"),
    ("ppo_snake", BONUS, "+ args.ent_coef * entropy.mean()", "entropy-sign", "flipped"),
    ("dqn", "else epsilon)", "else 1 - epsilon)", "random-actions", "chance of greed"),
    ("ddpg", " + noise_std * noise", "", "action-noise", "does not explore"),
    ("sac_continuous", "policy_loss + alpha_loss", "policy_loss - alpha_loss", "alpha-tuning",
     "expected a rise"),
    ("sac_continuous", "(target_critics=target_critics,", "(", "resume", "not get back: target_critics."),
    ("a2c", "    with run.training(optimizer=optimizer) as envs:\n" + LOOP,
     f"    turns = 0\n    with run.training(optimizer=optimizer) as envs:\n{LOOP}\n            turns += 1"
     "\n            agent.critic[-1].bias.data += 0.01 * turns", "resume", "not get back: turns."),
    ("td3", "args.policy_noise, args.noise_clip)", "args.noise_clip, args.policy_noise)", "flag-arguments",
     "smoothed_action gets args.noise_clip as `std`, expected args.policy_noise"),
    ("vpg", "truncated, args.gamma)", "terminated, args.gamma)", "episode-ends",
     "the `truncated` that rewards_to_go gets"),
    ("td3", "next_action).amin(dim=0)", "next_action).amax(dim=0)", "target-values", "higher of the two"),
    ("a2c", "with torch.no_grad():", "if True:", "advantages", "carry a gradient"),
    ("a2c", "clip_gradient(network.parameters(), args.max_grad_norm)", "pass", "flag-effects", "--max-grad-norm"),
    ("naf", "(1 - run.steps / args", "(1 + run.steps / args", "schedules", "expected a fall"),
    ("vpg", "range(args.critic_updates)", "range(args.critic_updates - 1)", "update-counts", "ask for 35 updates"),
    ("dqn", "target_network_frequency < burst", "target_network_frequency > burst", "target-copies", "copied at"),
    ("naf", "run.steps < args.learning_starts", "run.steps > args.learning_starts", "warm-up", "not random"),
    ("sac_continuous", "noise = ornstein_uhlenbeck(noise, args.noise_theta)", "pass", "sampling", "same action"),
    ("dqn", "range(args.train_frequency)", "range(args.train_frequency - 1)", "gradient-flow", "turns for ever"),
]
RARER_FAULTS = [
    ("td3", "actor_optimizer.zero_grad()", "critic_optimizer.zero_grad()", "fresh-gradients", "steps of agent.actor."),
    ("acktr", "agent.zero_grad()", "pass", "fresh-gradients", "`zero_grad` is missing"),
    ("ppo_snake", "optimizer.step()", "optimizer.zero_grad(); optimizer.step()", "gradient-flow", "no step uses"),
    ("ppo_continuous", BONUS, "", "entropy-sign", "missing"),
    ("ppo_snake", BONUS, f"{BONUS}.detach()", "entropy-sign", "detached"),
    ("dqn", "else epsilon)", "else 0.0)", "random-actions", "does not explore"),
    ("dqn", "(args.start_e, args.end_e,", "(args.end_e, args.start_e,", "random-actions", "backward"),
    ("td3", "polyak_update(target_critics, agent.critics, args.tau)", "pass", "target-updates", "frozen"),
    ("td3", "(target_actor(next", "(agent.actor(next", "target-updates", "target_actor is never evaluated"),
    ("ppo_continuous", "log_prob - old_log_prob", "log_prob", "old-policy", "before the first step"),
    ("dqn", "greedy_value(agent.q(next_obs) if args.double_q else next_q, next_q)",
     "greedy_value(next_q, agent.q(next_obs))", "target-values", "swapped"),
    ("vpg", "rewards_to_go(reward, next_value", "rewards_to_go(reward, value", "advantages", "both"),
    ("acktr", "1 - run.steps / args.total_timesteps if", "1 if", "schedules", "nothing is annealed"),
    ("a2c", "continues(size)", "continues(args.num_envs)", "update-counts", "step 144"),
    ("ppo_lstm", "] > args.target_kl", "] < args.target_kl", "update-counts", "stops early"),
    ("sac_continuous", "args.target_entropy * action.shape[-1]", "args.target_entropy", "alpha-tuning",
     "scale it"),
    ("ddpg", "run.steps < args.learning_starts", "run.steps <= args.learning_starts", "warm-up", "too long"),
]
EVERY_OTHER = "if optimizer.turns % 2"
# Script, and texts with their replacements.
SOUND = {
    "another network": ("dqn", {"nn.ReLU())": "nn.Dropout(0.3))"}),
    "a wide network": ("sac_continuous", {"*args.hidden_sizes, 2 *": "256, 256, 256, 2 *"}),
    "dropout in a policy": ("ppo_discrete", {"(layer, nn.Tanh())": "(layer, nn.GELU(), nn.Dropout(0.1))"}),
    "a cosine ε": ("dqn", {"linear_schedule(args.start_e, args.end_e, progress / args.exploration_fraction)":
                           "args.end_e + (args.start_e - args.end_e) * (1 + np.cos(np.pi * progress)) / 2"}),
    "a cosine rate after a ramp": ("ppo_continuous", {"(1 - run.steps / args.total_timesteps)": (
        "min(1, (run.steps + 1) / 1e4) * (1 + np.cos(np.pi * run.steps / args.total_timesteps)) / 2")}),
    "an auxiliary loss": ("ppo_snake", {"loss.backward()": "loss.backward(retain_graph=True); value_loss.backward()"}),
    "a penalty on Q": ("td3", {"q_loss.backward()":
                               "(q_loss + 1e-4 * agent.critics(*batch[:2]).square().mean()).backward()"}),
    "gradient accumulation": ("a2c", {
        "optimizer.zero_grad()": 'optimizer.turns = getattr(optimizer, "turns", 0) + 1\n'
                                 f"    {EVERY_OTHER}: optimizer.zero_grad()",
        "optimizer.step()": f"{EVERY_OTHER} == 0: optimizer.step()"}),
    "an actor's loss that also reaches the critic": (
        "sac_continuous", {"inputs=[*agent.actor.parameters(), agent.log_alpha]": ""}),
    "a Gaussian of fixed width": (
        "ppo_continuous", {"    optimizer = ": "    agent.actor.log_std.requires_grad_(False)\n    optimizer = "}),
}


@pytest.mark.parametrize(("name", "old", "new", "experiment", "words"), [
    pytest.param(*fault, id=f"{fault[0]}-{fault[4]}", marks=[pytest.mark.slow] * (fault not in FAULTS[::3]))
    for fault in FAULTS + RARER_FAULTS])
def test_a_wiring_fault_is_diagnosed(name, old, new, experiment, words):
    code, out, _ = plainrl("check", edited_copy(name, old, new), "--only", experiment)
    assert code == 1 and words in out, out


@pytest.mark.slow
@pytest.mark.parametrize("edit", SOUND)
def test_a_sound_edit_raises_no_alarm(edit):
    name, changes = SOUND[edit]
    for old, new in changes.items():
        copy = edited_copy(name, old, new, folder=str(len(old)))
        name = str(copy)
    code, out, _ = plainrl("check", copy, "--only", "mathematics", *(experiment.name for experiment in WIRING))
    assert code == 0 and out.startswith("ok "), out


@pytest.mark.slow
def test_a_missing_zero_grad_is_not_blamed_on_the_critics_target():
    code, out, _ = plainrl("check", edited_copy("ppo_discrete", "optimizer.zero_grad()", "pass"))
    assert code == 1 and "failed: fresh gradients" in out and "critic's target" not in out, out


def test_a_worker_is_watched_on_a_problem_of_its_own():
    code, out, _ = plainrl("check", edited_copy("a3c_mario", "agent.zero_grad()", "pass"), "--only", "fresh-gradients")
    assert code == 1 and "`zero_grad` is missing" in out, out


def test_without_the_game_only_the_mathematics_is_checked(monkeypatch):
    monkeypatch.setitem(sys.modules, "gym_super_mario_bros", None)
    code, out, _ = plainrl("check", "a3c_mario")
    assert code == 0 and "ok   mathematics" in out and "unchecked: Mario needs" in out and out.count("ok ") == 1, out
