"""The contract: flags."""

import re
from pathlib import Path

import pytest
from exemptions import absent_flags
from groups import MINIBATCHED
from kit import among, assert_refused, quickly, weights

pytestmark = pytest.mark.usefixtures("undrawn")

TASK_FLAGS = ["env_id", "total_timesteps"]
RUN_FLAGS = ["env_kwargs", "seed", "device", "num_threads", "run_dir", "eval_every", "eval_episodes", "eval_envs",
             "eval_greedy", "checkpoint_every", "stop_return", "init_from", "resume", "play", "render", "video"]
TESTED_ELSEWHERE = ["async_envs", "demos", "data", "test_data", "labels", "num_labels", "predict", "sticky_actions",
                    "share_parameters", "stop_at_flag", "num_workers", "detect_atari", "assets", "ignore_columns",
                    "ignore_row_numbers", "compile", "bfloat16", "hindsight_fraction", "model", "opponent_depth",
                    "human", "critic_keys", "lora_rank", "teacher", "environment", "loss", "clip_high", "prompt_column",
                    "answer_column", "chosen_column", "rejected_column"]
# A changed value for each flag that halving, adding one or negating would not show in a tiny run.
CHANGES = {"hidden_sizes": [8, 4], "clip_coef": 1e-4, "max_grad_norm": 1e-3, "target_kl": 1e-9, "num_steps": 4,
           "num_minibatches": 1, "train_frequency": 2, "buffer_size": 10, "cg_iterations": 1, "eigen_every": 1,
           "line_search_tries": 1, "target_network_frequency": 1000, "exploration_fraction": 0.9, "noise_clip": 0.01,
           "start_e": 0.0, "end_e": 0.9, "learning_starts": 32, "target_entropy": 5.0, "ent_coef": 0.5,
           "vf_coef": 0.0, "huber_delta": 0.01, "tau": 0.9, "icm_learning_rate": 0.3, "moves": "simple",
           "label_order": "rare", "reward": "ndcg", "reward_clip": 0.1, "epsilon": 1.0, "overshoot_coef": 0.0,
           "output_penalty": 10.0, "min_nodes": 2, "validation_fraction": 0.3, "test_fraction": 0.01, "cost": 0.2,
           "end_noise": 1.0, "max_rings": 0, "frame_skip": 1, "norm_warmup": 0, "embedding_size": 12,
           "max_new_tokens": 1, "sampled_moves": 0, "model_updates": 2.0, "real_fraction": 0.5, "entropy_share": 1.0,
           "horizon": 1, "pretrain_fraction": 0.0}
EPSILON = ["start_e", "exploration_fraction"]  # noisy weights take their place
# Settings under which a flag has something to act on.
CONTEXTS = {"start_e": {"exploration_fraction": 1.0}, "line_search_tries": {"max_kl": 20.0, "damping": 1e-4},
            "double_q": {"learning_rate": 0.3, "target_network_frequency": 1000}, "huber": {"gamma": 0.5},
            "max_kl": {"max_kl": 1e-4}, "epsilon": {"epsilon_workers": 1}, "world": {"frame_skip": 2},
            "stage": {"frame_skip": 2}, "overshoot_coef": {"learning_rate": 1.0}, "ent_coef": {"learning_rate": 0.01},
            **{name: {"max_kl": 100.0, "eigen_every": 1} for name in ("learning_rate", "vf_coef", "factor_decay")}}


def test_has_the_common_flags_and_each_has_help(script):
    names = list(script.defaults)
    absent = absent_flags(script.name)
    run_flags = [name for name in RUN_FLAGS if name not in absent]
    assert set(run_flags) <= set(names) and not absent & set(names)
    family = {"batch_size", "buffer_size", "learning_starts"} if "learning_starts" in names else {
        "num_steps", "gae_lambda", "ent_coef"}
    assert {"gamma", "learning_rate", "num_envs", "hidden_sizes", *TASK_FLAGS, *family} - absent <= set(names)
    assert set(names) <= set(re.findall(r"(?m)^    (\w+): .*  # .+$", script.path.read_text()))


@quickly({"ppo_discrete"})
def test_help_lists_the_flags_with_their_comments(script):
    code, out, _ = script.cli("--help")
    words = " ".join(out.replace("│", " ").split())
    assert code == 0 and "The same seed gives the same run" in words and script.Hyperparameters.__doc__ in words
    assert all(f"--{name.replace('_', '-')}" in out for name in script.defaults)


def test_its_own_flags_have_ranges(script):
    for name, value in [("gamma", 1.5), ("gamma", float("nan")), ("learning_rate", -1.0), ("num_envs", 0),
                        ("hidden_sizes", [8, 0]), ("eval_episodes", -1), ("eval_every", -1), ("total_timesteps", 1)]:
        if name in script.defaults:
            with pytest.raises(ValueError, match=name.replace("_", "[-_]")):
                script.tiny_run(**{name: value})
    assert not Path("run").exists()


@among({"dqn", "dqn_atari", "maddpg"})
def test_a_buffer_larger_than_memory(script):
    assert_refused(script, "--buffer-size", buffer_size=10**13)


@among(MINIBATCHED)
def test_degenerate_minibatches(script):
    assert_refused(script, "--num-minibatches", num_minibatches=17)
    script.tiny_run(num_envs=1, num_steps=1, num_minibatches=1, total_timesteps=2, eval_episodes=0)
    assert weights().isfinite().all()


@pytest.mark.slow
def test_every_hyperparameter_changes_the_weights(script):
    baselines, idle = {}, []
    for name in [name for name in script.defaults if name not in TASK_FLAGS + RUN_FLAGS + TESTED_ELSEWHERE]:
        context = CONTEXTS.get(name, {}) | (script.own_flags(noisy=False) if name in EPSILON else {})
        context = context if set(context) <= set(script.defaults) else {}
        common = ({"options": {"actions": script.kinds[-1]}} if script.kinds else {}) | context
        common |= script.own_flags(eval_episodes=0)
        if str(context) not in baselines:
            script.tiny_run(**common, run_dir=f"without_{name}")
            baselines[str(context)] = weights(f"without_{name}")
        old = (script.defaults | script.flags(**common))[name]
        new = CHANGES.get(name, not old if type(old) is bool else old + 1 if type(old) is int else None)
        new = "exact_match" if old == "similarity" else new
        new = 0 if name == "validate_every" and script.name.endswith("portfolio") else new  # only they can do without
        script.tiny_run(**common | {name: (old / 2 or 0.5) if new is None else new}, run_dir=name)
        before, after = baselines[str(context)], weights(name)
        idle += [name] if before.shape == after.shape and (after - before).abs().max() < 1e-5 else []
    # dpo's training generates nothing, and the guessing game has one prompt, which cannot be held out.
    assert idle == {"dpo": ["max_new_tokens"], "grpo_multiturn": ["validation_fraction"]}.get(script.name, [])
