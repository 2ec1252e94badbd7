"""plainrl check: every script passes, and classic faults planted in copies are caught and named."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from exemptions import GAMES, LANGUAGE, OWN_PROBLEM
from kit import NAMES, ROOT, edited_copy, only, plainrl

from benchmarks.check import probes
from benchmarks.check.diagnosis import Diagnosis
from benchmarks.check.experiments import EXPERIMENTS

TD_TARGET = "rollout.reward + args.gamma * (1 - rollout.terminated) * agent.state_values(rollout.next_obs)"
# Script, text, its faulty replacement, the experiment that fails, and words of the diagnosis.
FAULTS = [
    ("vpg", "reward[t] + gamma * (1 - terminated[t]) * later", "reward[t] + gamma * later", "discounting",
     "termination is ignored"),
    ("a2c", "(advantage * log_prob)", "(advantage.view(-1, 1) * log_prob.view(-1))", "credit", "broadcasts"),
    ("a2c", "mse_loss(values, returns)", f"mse_loss(values, {TD_TARGET})", "fixed-targets", "flows into"),
    ("a2c_icm", "agent.state_values(rollout.next_obs)", "values", "discounting", "does not flow back"),
    ("a2c_icm", "rewards = rollout.reward + curiosity_reward", "rewards = curiosity_reward", "discounting",
     "learns nothing"),
    ("acktr", "weight -= step_size", "weight += step_size", "discrete-choice", "flipped"),
    ("acktr", " * self.reward_scaler.scale()).item()", ").item()", "discounting", "critic's target"),
    ("trpo", "step = direction * ", "step = -direction * ", "credit", "takes no step"),
    ("trpo", "args.max_kl * remaining", "30 * args.max_kl", "trust-region", "not held to its KL limit"),
    ("ppo_discrete", "next_values, rollout.terminated,", "next_values, rollout.terminated.maximum(rollout.truncated),",
     "time-limits", "truncation is treated as termination"),
    ("ppo_discrete", "ratio.clamp(1 - clip_coef, 1 + clip_coef)", "ratio", "trust-region", "not clipped"),
    ("ppo_discrete", 'mask = [info.get("action_mask")]', "mask = [None]", "action-masks", "mask forbids"),
    ("ppo_continuous", "self.normalizer(self.encode(observations))", "self.encode(observations)",
     "saved-normalizer", "not used in act"),
    ("ppo_continuous", "(1 - unit) / 2 * space.low + (1 + unit) / 2 * space.high", "unit", "continuous-choice",
     "not scaled"),
    ("ppo_lstm", "torch.max(steps.terminated, steps.truncated)", "steps.truncated", "forgetting", "not cleared"),
    ("ppo_lstm", "self.cell(obs, state.chunk(2, dim=-1))", "self.cell(obs)", "memory", "forgotten"),
    ("dqn", "target_network.load_state_dict(agent.q.state_dict())", "pass", "discounting", "frozen"),
    ("dqn", "buffer.add(steps)", "buffer.add(steps._replace(next_obs=envs.obs))", "time-limits",
     "next episode's first observation"),
    ("ddpg", "policy_loss = -agent.critic(", "policy_loss = agent.critic(", "continuous-choice", "flipped"),
    ("ddpg", "torch.where(ended, envs.obs.repeat(1, args.history), steps.next_obs)",
     "extend_history(history, envs.obs)",
     "forgetting", "previous episode"),
    ("ddpg", "target_actor(next_obs))", "target_actor(obs))", "later-choice", "of the state before"),
    ("td3", "smoothed_action(target_actor(next_obs), args.policy_noise, args.noise_clip)",
     "target_actor(next_obs)", "target-smoothing", "no noise"),
    ("sac_continuous", " - log_slope.sum(dim=-1)", "", "entropy-bonus", "tanh correction"),
    ("sac_continuous", "next_q.amin(dim=0) - alpha * next_log_prob", "next_q.amin(dim=0)", "entropy-bonus", "missing"),
    ("naf", "reward + gamma * (1 - terminated)", "reward + (1 - terminated)", "discounting", "discount is not applied"),
    ("a3c_continuous", "shared_moments, assign=True", "shared_moments", "shared-learning", "private"),
    ("a3c_continuous", "agent.load_state_dict(shared.state_dict())", "pass", "shared-learning", "do not learn"),
    ("a3c_atari", "next_memory * (1 - restarted).unsqueeze(-1)", "next_memory", "forgetting", "not cleared"),
    ("a3c_atari", "shared_weights, assign=True", "shared_weights", "shared-learning", "not in shared memory"),
    ("ppo_atari", "steps.terminated + lost_life * (1 - restarted)", "restarted", "time-limits", "as termination"),
    ("ppo_atari", "standardize(advantages)", "-standardize(advantages)", "discrete-choice", "flipped"),
    ("ppo_distributed", "note_episodes(ranks * size", "note_episodes(2 * ranks * size", "bookkeeping",
     "miscounted"),
    ("ppo_distributed", "returns = advantages + values", "returns = advantages", "discounting", "critic's target"),
    ("maddpg", "(batch.reward.T /", "(batch.reward.sum(dim=1) /", "early-exit", "the sum of the rewards"),
    ("maddpg", "batch.terminated.T,", "batch.terminated.amax(dim=1),", "early-exit", "ends the others' returns"),
    ("mappo", "critic(self.named(state, i))", "critic(self.named(state * (torch.arange(state.shape[-1]) < 3), i))",
     "central-critic", "does not see the other"),
    ("mappo", "advantages(rollout.reward,", "advantages(rollout.reward.flip(-1),", "central-critic",
     "another agent's reward"),
    ("td3", "spread.where(spread > 0, 1.0)", "spread + 0.01", "units", "in prizes of 1e-06"),
    ("bc", "return -log_prob.mean()", "return log_prob.mean()", "discrete-imitation", "flipped sign"),
    ("bc", "(2 * actions.astype(float) - low - high) / np.maximum(high - low, 1e-12)", "actions",
     "continuous-imitation", "not mapped"),
    ("gail", "with_absorbing_state(logits, rollout.terminated, demos.terminated, args.gamma)",
     "nn.functional.softplus(logits)", "quitting", "pays for survival"),
    ("gail", "rollout._replace(reward=rewards)", "rollout", "discrete-imitation", "what the environment pays for"),
    ("airl", "with_absorbing_state(logits, rollout.terminated, demos.terminated, args.gamma)",
     "-nn.functional.softplus(-logits)", "quitting", "charges for survival"),
    ("airl", "return self.g(self.reward_input(x, unit))", "return self.h(self.normalizer(x))", "learned-reward",
     "not the g"),
    ("q_learning", "next_action] if args.sarsa else", "next_action] if False else", "on-policy-values",
     "SARSA's target takes the best"),
    ("pqn", "agent.q(rollout.next_obs).amax", "0 * agent.q(rollout.obs).amax", "discounting", "critic's target"),
    ("rainbow", "priorities.set(rows, errors**args.priority_exponent)", "pass", "priorities", "same priority"),
    ("dqn_atari", "next_q = target_network(next_obs)", "next_q = agent.q(next_obs)", "target-updates",
     "never evaluated"),
    ("sac_discrete", "log_alpha, -entropy,", "log_alpha, entropy,", "alpha-tuning", "expected a fall"),
    ("crossq", "agent.critics(obs, action)", "agent.critics(obs, action, True)", "joint-batch",
     "the actor's update moves"),
    ("flashsac", "agent.actor.rescale_weights()", "pass", "fixed-lengths", "not rescaled after each step"),
    ("flashsac", "target_critics(*joined, learning=True)", "target_critics(*joined)", "shared-statistics",
     "never use a batch's statistics"),
    ("td3_her", "\n                if goals:", "\n                if False:", "hindsight", "no goal is swapped"),
    ("ppo_rnd", "for_task + args.curiosity_coef", "for_task - args.curiosity_coef", "novelty", "wrong sign"),
    ("iql", "expectile_loss(advantage,", "expectile_loss(-advantage,", "better-actions", "follows the worse"),
    ("td3_bc", "action, batch.action, args.q_weight", "action, action, args.q_weight", "logged-actions",
     "the critic alone"),
    ("mbpo", "obs + outcome[:, :-1]", "obs + self.outcomes.mean[:-1] + self.outcomes.var[:-1].sqrt() * mean[:, :-1]",
     "learned-model", "does not sample"),
    ("alphazero", "agent.observe(history), outcome)", "agent.observe(history), -outcome)", "nim", "wrong player"),
    ("grpo", "log_ratio, advantage, args.clip_coef", "log_ratio, -advantage, args.clip_coef", "rewarded-text",
     "flipped"),
    ("grpo_multiturn", "[log_probs is not None]", "[True]", "own-tokens", "the environment's tokens are trained too"),
    ("distill", "token_mean(kl, texts", "token_mean(-kl, texts", "teachers-odds", "the loss has the wrong sign"),
    ("ppo_multimodal", "Fusion(senses, [*senses.spaces],", "Fusion(senses, self.actor_keys,", "several-senses",
     "the critic does not read its own keys"),
    ("grpo", " & real[:, None, None]", "", "padding", "padding is attended to"),
    ("dpo", "completion_log_probs(self.reference, texts)", "0", "optimal-policy", "reference is missing"),
    ("vpg", "self.steps + len(reward)", "self.steps + 1", "bookkeeping", "miscounted"),
]


IN_CI = LANGUAGE | {"dqn", "ppo_discrete", "ppo_multimodal", "sac_continuous"}


@pytest.mark.slow
@only(*[pytest.param(name, marks=[pytest.mark.learning] * (name in IN_CI)) for name in NAMES])
def test_every_script_passes(script):
    code, out, _ = plainrl("check", script.path)
    assert code == 0 and out.count("\nok ") >= 2, out
    unchecked = "; unchecked: learning" * (script.name in OWN_PROBLEM - GAMES - LANGUAGE)
    assert out.endswith(f" passed{unchecked}\n"), out


@pytest.mark.slow
@pytest.mark.parametrize(("name", "old", "new", "experiment", "words"), FAULTS, ids=[f"{f[0]}-{f[4]}" for f in FAULTS])
def test_a_planted_fault_is_diagnosed(name, old, new, experiment, words):
    """The experiments that this one builds on run too: if one of them failed, a user would never see this diagnosis."""
    wanted = {experiment.replace("-", "_")}
    for step in reversed(EXPERIMENTS):
        wanted |= {need.__name__ for need in step.needs if step.run.__name__ in wanted}
    code, out, _ = plainrl("check", edited_copy(name, old, new), "--only", *(x.replace("_", "-") for x in wanted))
    assert code == 1 and words in out, out


def test_every_planted_fault_still_fits_its_script():
    assert not [(name, old) for name, old, *_ in FAULTS if old not in (ROOT / f"algos/{name}.py").read_text()]


def test_a_crash_is_located_and_what_builds_on_it_is_skipped():
    copy = edited_copy("vpg", "later = torch.where", "later = torch.wear")
    code, out, _ = plainrl("check", copy, "--only", "discounting", "time-limits")
    assert code == 1 and "AttributeError at line" in out and "in rewards_to_go" in out and "skip time limits" in out


@pytest.mark.parametrize(("source", "words"), [("def train(:", "SyntaxError"), ("x = 1", "defines no Args"),
                                               ("Args = train = load_agent = abs", "pydantic model with defaults")])
def test_a_file_that_is_no_script(source, words):
    Path("mine.py").write_text(source)
    code, _, err = plainrl("check", "mine.py")
    assert code == 2 and words in err


def test_a_missing_copy_is_not_taken_for_the_built_in_script():
    code, _, err = plainrl("check", "a2c.py")
    assert code == 2 and "no file a2c.py" in err


def test_unknown_and_unsuitable_experiments():
    assert "no experiment luck" in plainrl("check", "vpg", "--only", "luck").err
    assert "suits" in plainrl("check", "vpg", "--only", "memory").err


def test_forgetting_is_judged_on_the_last_steps_however_episodes_are_logged(monkeypatch):
    steps = np.arange(8, 6401, 8)  # eight episodes to a point
    monkeypatch.setattr(probes, "read_scalars",
                        lambda _: {"charts/episodic_return": (steps, np.where(steps > 6000, 1, 0.5))})
    with pytest.raises(Diagnosis, match="not cleared"):
        probes.forgetting(mock.Mock())
