"""The known-answer experiments in order: which scripts each suits, and what it builds on."""

from collections.abc import Callable
from dataclasses import dataclass

from . import (
    arguments,
    exploration,
    game_probes,
    imitation_probes,
    offline_probes,
    probes,
    resuming,
    settings,
    special_probes,
    team_probes,
    text_probes,
    wiring,
)
from .subject import Subject


@dataclass(frozen=True)
class Experiment:
    run: Callable[[Subject], str]
    suits: Callable[[Subject], bool] = lambda subject: True
    needs: tuple[Callable[[Subject], str], ...] = ()  # if one of these failed, this one's diagnosis would mislead

    @property
    def name(self) -> str:
        return self.run.__name__.replace("_", " ")


VALUES = (probes.discounting,)
LEARNS = (*VALUES, probes.discrete_choice, probes.continuous_choice)
FROM_REWARDS = (
    Experiment(probes.forgetting, lambda subject: subject.remembers),
    Experiment(probes.shared_learning, lambda subject: subject.has("num_workers")),
    Experiment(probes.discounting, needs=(probes.forgetting,)),
    Experiment(probes.fixed_targets, needs=VALUES),
    Experiment(probes.time_limits, needs=(*VALUES, probes.fixed_targets)),
    Experiment(probes.discrete_choice, lambda subject: "discrete" in subject.kinds),
    Experiment(probes.continuous_choice, lambda subject: "box" in subject.kinds),
    Experiment(probes.credit, lambda subject: not (subject.off_policy or subject.has("start_e")), LEARNS),
    Experiment(probes.delayed_reward, needs=LEARNS),
    Experiment(probes.later_choice, lambda subject: subject.off_policy or subject.has("start_e"), LEARNS),
    Experiment(probes.entropy_bonus, lambda subject: subject.has("alpha"), (*VALUES, probes.time_limits)),
    Experiment(probes.target_smoothing, lambda subject: subject.has("policy_noise"), LEARNS),
    Experiment(probes.trust_region, lambda subject: "discrete" in subject.kinds and (
        subject.has("clip_coef") or subject.has("max_kl", "cg_iterations")), (probes.discrete_choice,)),
    Experiment(probes.saved_normalizer, lambda subject: subject.has("norm_obs") and not subject.pixels, LEARNS),
    Experiment(probes.units, lambda subject: not subject.pixels and all(
        subject.flags.get(flag) for flag in ("norm_obs", "norm_reward")), (*LEARNS, probes.saved_normalizer)),
    Experiment(probes.action_masks, lambda subject: subject.takes_masks),
    Experiment(probes.memory, lambda subject: subject.remembers, LEARNS),
    Experiment(special_probes.on_policy_values, lambda subject: subject.tabular, LEARNS),
    Experiment(special_probes.hindsight, lambda subject: subject.has("hindsight_fraction"), LEARNS),
    Experiment(special_probes.several_senses, lambda subject: subject.has("critic_keys"), VALUES),
    Experiment(special_probes.novelty, lambda subject: subject.has("bonus_gamma"), LEARNS),
    Experiment(special_probes.learned_model, lambda subject: subject.has("ensemble_size"), VALUES),
    Experiment(team_probes.central_critic, lambda subject: subject.team, VALUES),
    Experiment(team_probes.early_exit, lambda subject: subject.team, VALUES),
    Experiment(team_probes.own_rewards, lambda subject: subject.team, LEARNS),
)
IMITATES = (imitation_probes.discrete_imitation,)
FROM_DEMONSTRATIONS = (
    Experiment(imitation_probes.discrete_imitation),
    Experiment(imitation_probes.continuous_imitation, needs=IMITATES),
    Experiment(imitation_probes.quitting, needs=IMITATES),
    Experiment(imitation_probes.learned_reward, lambda subject: hasattr(subject.module.Agent, "reward"), IMITATES),
)
FROM_LOGS = (
    Experiment(offline_probes.better_actions, lambda subject: subject.has("expectile"), VALUES),
    Experiment(offline_probes.logged_actions, lambda subject: subject.has("q_weight"), LEARNS),
)
ALSO_OFFLINE = (probes.discounting, probes.time_limits, probes.fixed_targets, probes.discrete_choice,
                probes.continuous_choice, probes.delayed_reward)
# For the scripts that take no Gymnasium environment, and yet take a problem of the checker's.
FROM_GAMES_AND_TEXT = (
    Experiment(game_probes.nim, lambda subject: subject.plays),
    Experiment(text_probes.padding, lambda subject: subject.writes),
    Experiment(text_probes.rewarded_text, lambda subject: subject.has("group_size", "reward"), (text_probes.padding,)),
    Experiment(text_probes.own_tokens, lambda subject: subject.has("max_turns"), (text_probes.padding,)),
    Experiment(text_probes.heeded_message, lambda subject: subject.has("max_turns"), (text_probes.own_tokens,)),
    Experiment(text_probes.teachers_odds, lambda subject: subject.has("teacher"), (text_probes.padding,)),
    Experiment(text_probes.optimal_policy, lambda subject: subject.writes and subject.has("beta"),
               (text_probes.padding,)),
)
BOOKKEEPING = Experiment(probes.bookkeeping, lambda subject: subject.has("num_envs"))
STEPS = (wiring.gradient_flow,)
WIRING = (
    Experiment(wiring.gradient_flow, lambda subject: not subject.tabular),
    Experiment(wiring.fresh_gradients, lambda subject: not subject.tabular, STEPS),
    Experiment(wiring.target_updates,
               lambda subject: (subject.off_policy or subject.offline) and not subject.has("norm_warmup"), STEPS),
    Experiment(special_probes.joint_batch, lambda subject: subject.has("norm_warmup"), STEPS),
    Experiment(special_probes.fixed_lengths, lambda subject: subject.has("width", "num_atoms"), STEPS),
    Experiment(special_probes.shared_statistics, lambda subject: subject.has("width", "num_atoms"), STEPS),
    Experiment(special_probes.priorities, lambda subject: subject.has("prioritized"), STEPS),
    Experiment(wiring.old_policy, lambda subject: subject.has("clip_coef", "update_epochs"), STEPS),
    # TRPO's bonus is in no loss that it calls `backward` on.
    Experiment(wiring.entropy_sign, lambda subject: subject.has("ent_coef") and not subject.has("cg_iterations"),
               STEPS),
    Experiment(arguments.flag_arguments),
    Experiment(arguments.episode_ends, lambda subject: not (subject.own_problem or subject.imitates or subject.pixels)),
    Experiment(arguments.advantages, lambda subject: subject.has("gae_lambda")),
    Experiment(arguments.target_values, lambda subject: subject.off_policy or subject.offline),
    Experiment(settings.flag_effects, lambda subject: any(map(subject.has, settings.CONTRASTS)), STEPS),
    Experiment(settings.schedules, lambda subject: not (subject.has("num_workers") or subject.tabular) and bool(
        subject.flags.get("anneal_lr") or subject.flags.get("anneal_kl")), STEPS),
    Experiment(settings.update_counts,
               lambda subject: subject.has("num_envs", "hidden_sizes", "gamma") and not subject.has("num_workers"),
               STEPS),
    Experiment(settings.target_copies, lambda subject: subject.has("target_network_frequency"),
               (wiring.target_updates,)),
    Experiment(settings.alpha_tuning, lambda subject: subject.has("autotune"), STEPS),
    Experiment(exploration.random_actions,
               lambda subject: subject.has("start_e", "end_e", "hidden_sizes") and "discrete" in subject.kinds),
    Experiment(exploration.action_noise, lambda subject: subject.has("exploration_noise") and "box" in subject.kinds),
    Experiment(exploration.warm_up, lambda subject: subject.off_policy and bool(subject.kinds)),
    Experiment(exploration.sampling, lambda subject: subject.off_policy and "box" in subject.kinds,
               (exploration.action_noise,)),
    Experiment(resuming.resume, lambda subject: not (subject.own_problem or subject.has("num_workers")), STEPS),
)
EXPERIMENTS = (*WIRING, BOOKKEEPING, *FROM_REWARDS, *FROM_DEMONSTRATIONS, *FROM_LOGS, *FROM_GAMES_AND_TEXT)


def experiments_for(subject: Subject) -> list[Experiment]:
    from_logs = (*(experiment for experiment in FROM_REWARDS if experiment.run in ALSO_OFFLINE), *FROM_LOGS)
    family = FROM_DEMONSTRATIONS if subject.imitates else from_logs if subject.offline else FROM_REWARDS
    learning = FROM_GAMES_AND_TEXT if subject.own_problem else (BOOKKEEPING, *family)
    return [experiment for experiment in (*WIRING, *learning) if experiment.suits(subject)]
