site_name: PlainRL
docs_dir: build/manual  # written by benchmarks/dev/site.py
use_directory_urls: false  # so that the site also opens from a folder
theme:
  font: false
  features: [content.code.copy, navigation.footer, toc.integrate]
extra_css: [tables.css]
markdown_extensions: [pymdownx.details, pymdownx.highlight, pymdownx.superfences]
nav:
  - Home: index.md
  - Foundations:
      - foundations/mdps.md
      - foundations/bellman.md
      - foundations/approximation.md
      - foundations/policy_gradient.md
      - foundations/advantages.md
      - foundations/trust_regions.md
      - foundations/off_policy.md
  - Algorithms:
      - algorithms/README.md
      - Values:
          - q_learning: algorithms/q_learning.md
          - dqn: algorithms/dqn.md
          - pqn: algorithms/pqn.md
          - rainbow: algorithms/rainbow.md
          - dqn_atari: algorithms/dqn_atari.md
      - Policy gradients:
          - vpg: algorithms/vpg.md
          - a2c: algorithms/a2c.md
          - ppo_discrete: algorithms/ppo_discrete.md
          - ppo_continuous: algorithms/ppo_continuous.md
          - ppo_lstm: algorithms/ppo_lstm.md
          - ppo_atari: algorithms/ppo_atari.md
          - trpo: algorithms/trpo.md
          - acktr: algorithms/acktr.md
      - Off-policy actors:
          - ddpg: algorithms/ddpg.md
          - td3: algorithms/td3.md
          - sac_continuous: algorithms/sac_continuous.md
          - sac_discrete: algorithms/sac_discrete.md
          - crossq: algorithms/crossq.md
          - naf: algorithms/naf.md
      - Rare rewards:
          - a2c_icm: algorithms/a2c_icm.md
          - ppo_rnd: algorithms/ppo_rnd.md
          - td3_her: algorithms/td3_her.md
      - Several processes:
          - a3c_continuous: algorithms/a3c_continuous.md
          - a3c_atari: algorithms/a3c_atari.md
          - a3c_mario: algorithms/a3c_mario.md
          - ppo_distributed: algorithms/ppo_distributed.md
      - Several agents:
          - mappo: algorithms/mappo.md
          - maddpg: algorithms/maddpg.md
      - Imitation:
          - bc: algorithms/bc.md
          - gail: algorithms/gail.md
          - airl: algorithms/airl.md
      - Offline:
          - td3_bc: algorithms/td3_bc.md
          - iql: algorithms/iql.md
      - Models and search:
          - mbpo: algorithms/mbpo.md
          - alphazero: algorithms/alphazero.md
      - Applied:
          - ppo_snake: algorithms/ppo_snake.md
          - ppo_portfolio: algorithms/ppo_portfolio.md
          - ddpg_portfolio: algorithms/ddpg_portfolio.md
          - ppo_graph_explainer: algorithms/ppo_graph_explainer.md
          - actor_critic_multilabel: algorithms/actor_critic_multilabel.md
      - Language models:
          - dpo: algorithms/dpo.md
          - grpo: algorithms/grpo.md
  - How to:
      - environments.md
      - simulators.md
      - data.md
      - language.md
      - research.md
      - processes.md
      - debugging.md
      - migrating.md
  - Reference: reference.md
  - Defaults: defaults.md
  - harness.md
  - performance.md
  - results.md
  - contributing.md
  - changelog.md
