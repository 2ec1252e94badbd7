"""Who is excused from which part of the contract, and why. A test names its groups with `@exempt(...)`."""

# They learn in worker processes.
A3C = {"a3c_atari", "a3c_continuous", "a3c_mario"}
# They take only images, whose bytes are always finite. Their default tasks are too long for the quick tier.
PIXELS = {"a3c_atari", "a3c_mario", "dqn_atari", "ppo_atari"}
# It has no network, and takes only discrete observations.
TABULAR = {"q_learning"}
# Their environments are PettingZoo's, and their observations and actions are dicts.
TEAMS = {"maddpg", "mappo"}
# They learn no value in the environment's units.
IMITATORS = {"airl", "bc", "gail"}
# They learn from logged steps and their rewards.
OFFLINE = {"iql", "td3_bc"}
# A step is an example that is learned from, so there is no rollout and no training episode.
SUPERVISED = OFFLINE | {"actor_critic_multilabel", "bc", "dpo"}
# They read and write text, and are evaluated at step 0 too.
LANGUAGE = {"distill", "dpo", "grpo", "grpo_multiturn"}
# It takes a game, not an environment, and acts on its positions.
GAMES = {"alphazero"}
# The problem is in the file, so there is no --env-id, and no way to plant a fault in an environment.
APPLIED = {"actor_critic_multilabel", "ddpg_portfolio", "ppo_graph_explainer", "ppo_portfolio", "ppo_snake"}
OWN_PROBLEM = APPLIED | LANGUAGE | GAMES | {"a3c_mario"}
# It scores tables: there are no episodes to count or to show.
NO_EPISODES = {"actor_critic_multilabel"}

# The common flags that have no meaning for a group.
ABSENT_FLAGS = [
    (OWN_PROBLEM - GAMES, {"env_id"}), (APPLIED | LANGUAGE, {"env_kwargs"}), (GAMES, {"gamma", "eval_envs", "video"}),
    (LANGUAGE, {"gamma", "num_envs", "num_steps", "gae_lambda", "ent_coef", "video"}),
    (OFFLINE, {"gae_lambda", "ent_coef"}),
    (NO_EPISODES, {"eval_episodes", "eval_envs", "eval_greedy", "render", "video"}),
    (SUPERVISED, {"num_envs", "num_steps"}), ({"bc"}, {"gamma", "gae_lambda", "ent_coef"}),
    (TABULAR, {"hidden_sizes", "num_steps", "gae_lambda", "ent_coef"}), ({"pqn"}, {"gae_lambda", "ent_coef"}),
]


def absent_flags(name):
    return {flag for group, flags in ABSENT_FLAGS if name in group for flag in flags}
