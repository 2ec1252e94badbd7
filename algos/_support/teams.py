"""Teams"""

import copy
import functools
import importlib.util
import random
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from torch import Tensor

from .above import SCRIPT, Agent, Transitions
from .environments import find_maker, open_envs, refuse_mistake, reset_with_seed
from .errors import UsageError, as_number, require, require_finite
from .flags import Args
from .run import Run


def require_team_actions(action_space: Any) -> None:
    for name, space in action_space.items():
        require(isinstance(space, spaces.Discrete | spaces.Box), f"{SCRIPT}.py needs Discrete or Box actions, and "
                f"{name} has {space}. Give --env-id file.py:function, whose wrapper makes them so.")
        require(not isinstance(space, spaces.Box) or np.abs([space.low, space.high], dtype=float).max() < 1e18,
                f"The actions {space} of {name} need finite bounds, of the size of a useful action. Give it some.")


def as_state(agent: Agent, *observations: dict[Any, Any]) -> Tensor:
    state = np.concatenate([agent.layout.state(obs) for obs in observations])
    require(np.isfinite(state).all(), "The observation is not finite.")
    return torch.from_numpy(state).to(next(agent.parameters()).device)


def parallel_env_maker(args: Args) -> Any:
    """From a module that has `parallel_env`, a registered id, module:Id, a class or a function."""
    import pettingzoo
    source, _, name = args.env_id.rpartition(":")
    if not source and all(map(str.isidentifier, name.split("."))):
        source, name = name, "parallel_env"
    if maker := find_maker(args, source, pettingzoo.ParallelEnv):
        return maker
    module = importlib.import_module(source or ("mpe2" if name.startswith("mpe/") else "pettingzoo"))
    if name in getattr(pettingzoo, "parallel_registry", ()):
        return functools.partial(pettingzoo.make, "parallel", name)
    maker = getattr(module, name, None)
    is_class = isinstance(maker, type) and issubclass(maker, pettingzoo.ParallelEnv)
    require(is_class or (maker and name == "parallel_env"), f"--env-id {args.env_id} is no PettingZoo ParallelEnv. "
            "Give a module such as mpe2.simple_spread_v4, or an id such as mpe/simple_spread-v4.")
    return maker


def make_env(args: Args, **options: Any) -> gym.Env:
    require(importlib.util.find_spec("pettingzoo"), "Several agents need: pip install pettingzoo mpe2")
    from pettingzoo import ParallelEnv
    options = args.env_kwargs | options
    try:
        limit, env = options.pop("max_episode_steps", None), parallel_env_maker(args)(**options)
    except Exception as error:
        require(type(error).__name__ != "FailedToImport", f"Cannot make --env-id {args.env_id}: {error}")
        example = ". Give a module such as mpe2.simple_spread_v4, which needs: pip install mpe2"
        refuse_mistake(args, error, options, example if isinstance(error, ImportError) else "")
        raise
    require(isinstance(env, ParallelEnv), f"{args.env_id} gave {env!r}, which is no PettingZoo ParallelEnv.")
    return Team(env, limit)


class Team(gym.Env):
    """A ParallelEnv seen as one environment, which pays the sum of the agents' rewards and ends when all have.

    Observations and actions are dicts over all possible agents. Those of absent agents mean nothing.
    """

    def __init__(self, env: Any, max_episode_steps: int | None) -> None:
        self.env, self.names = env, list(env.possible_agents)
        self.observation_space = spaces.Dict([(name, env.observation_space(name)) for name in self.names])
        self.action_space = spaces.Dict([(name, env.action_space(name)) for name in self.names])
        self.metadata, self.render_mode = getattr(env, "metadata", {}), getattr(env, "render_mode", None)
        self.spec, self.limit = EnvSpec("Team", max_episode_steps=max_episode_steps), max_episode_steps
        self.last_seen = copy.deepcopy(self.observation_space).sample()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict[str, Any]]:
        obs, _ = self.env.reset(seed=seed)
        self.check_names()
        require(all(name in obs for name in self.env.agents), f"reset must give an observation to {self.env.agents}.")
        self.last_seen |= {name: obs[name] for name in self.env.agents}
        self.returns, self.length = dict.fromkeys(self.names, 0.0), 0
        return self.last_seen, {"present": {name: obs[name] for name in self.env.agents}}

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict[str, Any]]:
        """info has each agent's (reward, terminated, truncated), and the observations of those with a future."""
        acting = list(self.env.agents)
        obs, rewards, terminations, truncations, _ = self.env.step({name: action[name] for name in acting})
        self.check_names()
        self.last_seen |= {name: obs[name] for name in self.names if name in obs}
        self.length += 1
        playing, outcomes = set(self.env.agents), dict.fromkeys(self.names, (0.0, False, False))
        for name in acting:
            timed_out = as_number("`truncated`", truncations.get(name, False))
            terminated = as_number("`terminated`", terminations.get(name, False)) or not (name in playing or timed_out)
            truncated = not terminated and (name not in playing or self.length == self.limit)
            outcomes[name] = float(as_number("The reward", rewards.get(name, 0))), terminated, truncated
            self.returns[name] += outcomes[name][0]
        info = {"outcomes": list(outcomes.values()), "present": {name: self.last_seen[name] for name in playing},
                "cut_short": {name: self.last_seen[name] for name in acting if outcomes[name][2]},
                "episode_metrics": {f"return_{name}": total for name, total in self.returns.items()}}
        return self.last_seen, sum(paid for paid, *_ in outcomes.values()), not playing, self.length == self.limit, info

    def check_names(self) -> None:
        if strangers := set(self.env.agents) - set(self.names):
            raise UsageError(f"The agent {strangers.pop()!r} is missing from possible_agents, {self.names}.")

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


class TeamEnvs:
    """The training environments. `obs` holds joint states; rewards and end flags are [envs, agents]."""

    def __init__(self, run: "Run") -> None:
        self.run, self.layout = run, run.agent.layout
        self.envs = open_envs(run, run.args.num_envs)
        self.obs = self.observe([self.layout.state(reset_with_seed(env, random.getrandbits(32))[1]["present"])
                                 for env in self.envs])

    def observe(self, states: list[np.ndarray]) -> Tensor:
        obs = np.concatenate(states)
        require_finite("observation", obs, self.run.steps)
        return torch.from_numpy(obs).to(self.run.device)

    def step(self, action: Tensor) -> Transitions:
        run, obs, outcomes, last_states, new_states, episodes = self.run, self.obs, [], [], [], []
        run.obey_signals(patience=2.0)
        require_finite("policy's action", action.cpu().numpy(), run.steps)
        run.steps += len(self.envs)
        for env, actions in zip(self.envs, run.agent.env_actions(action), strict=True):
            _, _, terminated, truncated, info = env.step(actions)
            outcomes.append(info["outcomes"])
            last_states.append(self.layout.state(info["present"] | info["cut_short"]))  # they have a value still
            if terminated or truncated:
                episodes.append((sum(env.returns.values()), env.length, info["episode_metrics"]))
                new_states.append(self.layout.state(env.reset()[1]["present"]))
            else:
                new_states.append(self.layout.state(info["present"]) if info["cut_short"] else last_states[-1])
        outcome = np.array(outcomes, np.float32)
        require_finite("reward", outcome, run.steps)
        run.log_episodes(episodes)
        next_obs, self.obs = self.observe(last_states), self.observe(new_states)
        paid, *end_flags = torch.from_numpy(outcome).to(run.device).unbind(dim=-1)
        return Transitions(obs, action, paid, next_obs, *end_flags)


def start_envs(run: "Run") -> TeamEnvs:
    return TeamEnvs(run)
