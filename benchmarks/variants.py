"""Where the scripts may differ under one name. Everything else that they share has the same text."""

PER_SCRIPT = {"Hyperparameters", "Agent", "update", "learn", "SCRIPT", "Args.env_id"}

WORKERS = "a3c_atari a3c_continuous a3c_mario"
PORTFOLIOS = "ddpg_portfolio ppo_portfolio"
OFFLINE = "bc iql td3_bc"
ATARI = "a3c_atari dqn_atari ppo_atari"
DATA = f"{PORTFOLIOS} ppo_graph_explainer actor_critic_multilabel"
OWN_PROBLEM = f"{DATA} ppo_snake a3c_mario"

# A group's scripts, and the definitions of which it has a version of its own. The first group that fits counts.
GROUPS: dict[str, tuple[str, str]] = {
    # They write their policies with torch.distributions. The others write out the formulas.
    "distributions": ("vpg a2c a2c_icm gail airl", "CategoricalPolicy GaussianPolicy"),
    "turns": ("grpo_multiturn", "Args.env_id Args.render Task evaluate play"),
    "distilled text": ("distill", "Args.model_post_init Task evaluate make_agent"),
    "text": ("distill dpo grpo grpo_multiturn",
             "Args.device Args.eval_envs Args.eval_episodes Args.eval_every Args.model_post_init "
             "Args.render Run.__init__ Run.evaluate Run.save Run.training load_agent plain play read_checkpoint "
             "saved_args train"),
    "rewarded text": ("grpo", "Task evaluate"),
    "preferred text": ("dpo", "Task evaluate"),
    "games": ("alphazero", "Args.env_kwargs Args.eval_episodes Args.render Run.evaluate Run.open_task Run.save "
              "env_maker evaluate load_agent play saved_args"),
    "teams": ("maddpg mappo", "Envs env_maker load_agent make_env open_envs saved_args"),
    "ranks": ("ppo_distributed", "Run.open_task Run.save Run.training preprocessed train"),
    "workers": (WORKERS, "Args.device Run.open_task"),
    "workers in a Box": ("a3c_continuous", "work"),
    "Mario": ("a3c_mario", "env_maker saved_args"),
    "goals": ("td3_her", "preprocessed"),
    "preprocessed": (f"{ATARI} ppo_distributed td3_her", "env_maker"),
    "cloning": ("bc", "NEEDED_ARRAYS Run.save load_agent"),
    "a narrow log": ("td3_bc", "built_in_controllers"),
    "logs": ("iql td3_bc", "NEEDED_ARRAYS built_in_steps"),
    "offline": (OFFLINE, "Run.open_task"),
    "stepped elsewhere": (f"{WORKERS} {OFFLINE} alphazero", "Run.training"),
    "Snake": ("ppo_snake", "Run.open_task Run.training env_maker play"),
    "labels": ("actor_critic_multilabel", "Args.eval_episodes Args.eval_greedy Args.stop_return Run.evaluate "
               "Run.open_task evaluate play read_task saved_args"),
    "graphs": ("ppo_graph_explainer", "Run.open_task env_maker read_task"),
    "portfolios": (PORTFOLIOS, "Run.open_task env_maker"),
    "pictures": (f"{PORTFOLIOS} ppo_graph_explainer", "play train"),
    "data": (DATA, "Run.training"),
    "own problem": (OWN_PROBLEM, "saved_args train"),
    "mixed actions": ("ppo_multimodal", "load_agent"),
    "memory": ("a3c_atari a3c_mario ddpg ppo_lstm", "load_agent"),
    "no stepper": (f"{WORKERS} {OFFLINE} {OWN_PROBLEM}", "Run.save"),
    "own environment": (f"{DATA} ppo_snake", "open_envs"),
}


def variant_of(script: str, name: str) -> str:
    """The group whose version of a definition the script has, or "" for the usual one."""
    return next((group for group, (scripts, names) in GROUPS.items()
                 if script in scripts.split() and name in names.split()), "")
