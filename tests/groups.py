"""The scripts that have a feature. contract/test_groups.py holds each list to the scripts themselves."""

REPLAYING = {"ddpg", "ddpg_portfolio", "dqn", "gail", "maddpg", "naf", "sac_continuous", "td3"}
CLIPPED = {"airl", "gail", "mappo", "ppo_atari", "ppo_continuous", "ppo_discrete", "ppo_distributed",
           "ppo_graph_explainer", "ppo_lstm", "ppo_portfolio", "ppo_snake"}
# The explainer's minibatches change size with each rollout, and a compiled graph has one size.
COMPILING = (REPLAYING | CLIPPED) - {"ppo_graph_explainer"}
MINIBATCHED = CLIPPED | {"trpo"}
GAE = MINIBATCHED | {"a2c", "a2c_icm", "a3c_atari", "a3c_continuous", "a3c_mario", "acktr", "actor_critic_multilabel",
                     "vpg"}
ASYNC_ENVS = {"ppo_continuous", "ppo_discrete"}
BOUNDED = {"a2c", "a2c_icm", "a3c_continuous", "acktr", "airl", "bc", "ddpg", "gail", "maddpg", "mappo", "naf",
           "ppo_continuous", "ppo_distributed", "ppo_lstm", "sac_continuous", "td3", "trpo", "vpg"}
# These take any environment with Discrete actions. contract/test_spaces.py shows that the others refuse one.
DISCRETE = {"a2c", "a2c_icm", "a3c_atari", "acktr", "airl", "bc", "dqn", "gail", "maddpg", "mappo", "ppo_atari",
            "ppo_discrete", "ppo_lstm", "trpo", "vpg"}
NORMALIZING = {"a2c", "a2c_icm", "a3c_continuous", "acktr", "ddpg", "dqn", "maddpg", "mappo", "naf", "ppo_continuous",
               "ppo_discrete", "ppo_distributed", "ppo_lstm", "sac_continuous", "td3", "trpo", "vpg"}
# Between them they have all of the shared support, so tests/support/ tests it on these.
REPRESENTATIVES = {"a3c_atari", "a3c_continuous", "ddpg_portfolio", "gail", "maddpg", "ppo_discrete",
                   "ppo_distributed", "vpg"}
# These have the readers of graphs and labels besides, which tests/scripts/ tests on them.
READERS = {"actor_critic_multilabel", "ppo_graph_explainer"}

# Each group with the flag, or the module's attribute, that its members have and no other script has.
MARKS = {"buffer_size": REPLAYING, "clipped_surrogate_loss": CLIPPED, "num_minibatches": MINIBATCHED,
         "gae_lambda": GAE, "async_envs": ASYNC_ENVS, "compile": COMPILING, "scale_to_bounds": BOUNDED}
