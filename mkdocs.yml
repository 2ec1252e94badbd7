site_name: PlainRL
strict: true
use_directory_urls: false  # so that the site also opens from a folder
hooks: [benchmarks/dev/site_hooks.py]
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, toc.integrate]
extra_css: [tables.css]
markdown_extensions: [pymdownx.superfences]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Home: index.md
  - Algorithms:
      - algorithms/README.md
      - vpg: algorithms/vpg.md
      - a2c: algorithms/a2c.md
      - ppo_continuous: algorithms/ppo_continuous.md
      - ppo_discrete: algorithms/ppo_discrete.md
      - ppo_lstm: algorithms/ppo_lstm.md
      - trpo: algorithms/trpo.md
      - acktr: algorithms/acktr.md
      - a2c_icm: algorithms/a2c_icm.md
      - dqn: algorithms/dqn.md
      - ddpg: algorithms/ddpg.md
      - td3: algorithms/td3.md
      - sac_continuous: algorithms/sac_continuous.md
      - naf: algorithms/naf.md
      - ppo_atari: algorithms/ppo_atari.md
      - a3c_continuous: algorithms/a3c_continuous.md
      - a3c_atari: algorithms/a3c_atari.md
      - a3c_mario: algorithms/a3c_mario.md
      - ppo_distributed: algorithms/ppo_distributed.md
      - mappo: algorithms/mappo.md
      - maddpg: algorithms/maddpg.md
      - bc: algorithms/bc.md
      - gail: algorithms/gail.md
      - airl: algorithms/airl.md
      - ppo_snake: algorithms/ppo_snake.md
      - ppo_portfolio: algorithms/ppo_portfolio.md
      - ddpg_portfolio: algorithms/ddpg_portfolio.md
      - ppo_graph_explainer: algorithms/ppo_graph_explainer.md
      - actor_critic_multilabel: algorithms/actor_critic_multilabel.md
  - How to:
      - environments.md
      - simulators.md
      - data.md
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
