"""The checker's wiring experiments: each names its fault, and none objects to a sound edit."""

import sys

import pytest
from kit import edited_copy, plainrl

BONUS = "- args.ent_coef * entropy.mean()"
# Script, text, its faulty replacement, the experiment that fails, and words of the diagnosis.
FAULTS = [
    ("sac_continuous", "if args.autotune:", "if False:", "gradient-flow", "no gradient reaches agent.log_alpha in"),
    ("ppo_continuous", "Adam(agent.parameters()", "Adam(agent.actor.parameters()", "gradient-flow",
     "no step uses the gradient of agent.critic."),
    ("dqn", "target_network.load_state_dict(agent.q.state_dict())", "pass", "target-updates", "target_network.0.bias"),
    ("ppo_discrete", "log_prob - old_log_prob", "log_prob - log_prob.detach()", "old-policy", "recomputed"),
    ("ppo_snake", BONUS, "+ args.ent_coef * entropy.mean()", "entropy-sign", "flipped"),
    ("dqn", "else epsilon)", "else 1 - epsilon)", "random-actions", "chance of greed"),
    ("ddpg", " + noise_std * noise", "", "action-noise", "does not explore"),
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
]
EVERY_OTHER = "if run.steps % (2 * args.num_envs * args.num_steps)"
GRADIENTS = ["gradient-flow", "fresh-gradients"]
# Script, texts and their replacements, and the experiments that might take offence.
SOUND = {
    "another network": ("dqn", {"nn.ReLU(inplace=True))": "nn.LayerNorm(layer.out_features), nn.Dropout(0.3))"},
                        [*GRADIENTS, "target-updates", "random-actions"]),
    "a cosine schedule": ("dqn", {"linear_schedule(args.start_e, args.end_e, progress / args.exploration_fraction)":
                                  "args.end_e + (args.start_e - args.end_e) * (1 + np.cos(np.pi * progress)) / 2"},
                          ["random-actions"]),
    "an auxiliary loss": ("ppo_snake", {"loss.backward()": "loss.backward(retain_graph=True); value_loss.backward()"},
                          [*GRADIENTS, "old-policy"]),
    "gradient accumulation": ("a2c", {"optimizer.zero_grad()": f"{EVERY_OTHER}: optimizer.zero_grad()",
                                      "optimizer.step()": f"{EVERY_OTHER} == 0: optimizer.step()"}, GRADIENTS),
    "an actor's loss that also reaches the critic": ("sac_continuous", {"inputs=actor_parameters": ""}, GRADIENTS),
    "a Gaussian of fixed width": (
        "ppo_continuous", {"    optimizer = ": "    agent.actor.log_std.requires_grad_(False)\n    optimizer = "},
        ["gradient-flow", "entropy-sign"]),
}


@pytest.mark.parametrize(("name", "old", "new", "experiment", "words"), [
    pytest.param(*fault, id=f"{fault[0]}-{fault[4]}", marks=[pytest.mark.slow] * (fault in RARER_FAULTS))
    for fault in FAULTS + RARER_FAULTS])
def test_a_wiring_fault_is_diagnosed(name, old, new, experiment, words):
    code, out, _ = plainrl("check", edited_copy(name, old, new), "--only", experiment)
    assert code == 1 and words in out, out


@pytest.mark.parametrize("edit", SOUND)
def test_a_sound_edit_raises_no_alarm(edit):
    name, changes, experiments = SOUND[edit]
    for old, new in changes.items():
        copy = edited_copy(name, old, new, folder=str(len(old)))
        name = str(copy)
    code, out, _ = plainrl("check", copy, "--only", *experiments)
    assert code == 0 and out.startswith("ok "), out


def test_a_missing_zero_grad_is_not_blamed_on_the_critics_target():
    code, out, _ = plainrl("check", edited_copy("ppo_discrete", "optimizer.zero_grad()", "pass"))
    assert code == 1 and "failed: fresh gradients\n" in out and "critic's target" not in out, out


def test_a_worker_is_watched_on_a_problem_of_its_own():
    code, out, _ = plainrl("check", edited_copy("a3c_mario", "agent.zero_grad()", "pass"), "--only", "fresh-gradients")
    assert code == 1 and "`zero_grad` is missing" in out, out


def test_without_the_game_only_the_mathematics_is_checked(monkeypatch):
    monkeypatch.setitem(sys.modules, "gym_super_mario_bros", None)
    code, out, _ = plainrl("check", "a3c_mario")
    assert code == 0 and "ok   mathematics" in out and "unchecked: Mario needs" in out and out.count("ok ") == 1, out
