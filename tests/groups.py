"""The scripts that have a feature. contract/test_groups.py holds each list to the scripts themselves."""

SHORTEST = {"dqn", "ppo_continuous", "ppo_discrete", "sac_continuous", "td3", "vpg"}
REPLAYING = {"crossq", "ddpg", "ddpg_portfolio", "dqn", "dqn_atari", "gail", "maddpg", "mbpo", "naf", "rainbow",
             "sac_continuous", "sac_discrete", "td3", "td3_her", "flashsac"}
CLIPPED = {"airl", "gail", "mappo", "ppo_atari", "ppo_continuous", "ppo_discrete", "ppo_distributed",
           "ppo_graph_explainer", "ppo_lstm", "ppo_multimodal", "ppo_portfolio", "ppo_rnd", "ppo_snake"}
# The explainer's minibatches change size with each rollout, and a compiled graph has one size.
COMPILING = (REPLAYING | CLIPPED | {"bc", "iql", "pqn", "td3_bc"}) - {"ppo_graph_explainer"}
MINIBATCHED = CLIPPED | {"pqn", "trpo"}
GAE = CLIPPED | {"a2c", "a2c_icm", "a3c_atari", "a3c_continuous", "a3c_mario", "acktr", "actor_critic_multilabel",
                 "trpo", "vpg"}
BOUNDED = {"a2c", "a2c_icm", "a3c_continuous", "acktr", "airl", "bc", "crossq", "ddpg", "gail", "maddpg", "mappo",
           "naf", "ppo_continuous", "ppo_distributed", "ppo_lstm", "ppo_rnd", "sac_continuous", "td3", "td3_her",
           "trpo", "vpg", "iql", "mbpo", "td3_bc", "ppo_multimodal", "flashsac"}
# These take any environment with Discrete actions. contract/test_spaces.py shows that the others refuse one.
DISCRETE = {"a2c", "a2c_icm", "a3c_atari", "acktr", "airl", "bc", "dqn", "dqn_atari", "gail", "maddpg", "mappo",
            "ppo_atari", "ppo_discrete", "ppo_lstm", "ppo_rnd", "pqn", "q_learning", "rainbow", "sac_discrete", "trpo",
            "vpg", "iql", "ppo_multimodal"}
NORMALIZING = {"a2c", "a2c_icm", "a3c_continuous", "acktr", "crossq", "ddpg", "dqn", "maddpg", "mappo", "naf",
               "ppo_continuous", "ppo_discrete", "ppo_distributed", "ppo_lstm", "ppo_rnd", "pqn", "rainbow",
               "sac_continuous", "sac_discrete", "td3", "td3_her", "trpo", "vpg", "mbpo", "ppo_multimodal", "flashsac"}
# Between them they have every variant of the run support, so what depends only on that is tested on these.
VARIANTS = {"a3c_continuous", "a3c_mario", "actor_critic_multilabel", "alphazero", "bc", "dpo", "grpo", "maddpg",
            "ppo_discrete", "ppo_distributed", "ppo_graph_explainer", "ppo_portfolio", "ppo_snake"}
# These take environments in each of the ways that there are.
REPRESENTATIVES = {"a3c_continuous", "ddpg_portfolio", "gail", "maddpg", "ppo_atari", "ppo_distributed", "vpg"}

# Each group with the flag, or the module's attribute, that its members have and no other script has.
MARKS = {"buffer_size": REPLAYING | {"alphazero"}, "clipped_surrogate_loss": CLIPPED, "gae_lambda": GAE,
         "num_minibatches": MINIBATCHED | {"grpo", "grpo_multiturn"}, "scale_to_bounds": BOUNDED}
