"""Evaluation in several environments at once, with one pass of the agent for all."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .errors import require
from .vectors import Slots

LONGEST = 100_000  # steps of an episode that has no time limit


class Endless(Exception):
    pass


def play_episodes(agent: Any, envs: list[Any], seeds: Sequence[int], greedy: bool,
                  on_step: Callable) -> list[dict[str, Any]]:
    """A whole episode for each seed: its "episodic_return", and any metrics. There are none if one is endless."""
    try:
        if isinstance(envs, Slots):
            return play_in_slots(agent, envs, seeds, greedy, on_step)
        return [episode for first in range(0, len(seeds), len(envs))
                for episode in play_round(agent, envs, seeds[first:first + len(envs)], greedy, on_step)]
    except Endless:
        print("There is no score, as an episode ran 100,000 steps. Put max_episode_steps in --env-kwargs.")
        return []


def start_policy(agent: Any, greedy: bool) -> Callable[[Sequence[Any]], Any]:
    """From each environment's observation and info, to each one's action."""
    def policy(seen: Sequence[Any]) -> Any:
        masks = [[info.get("action_mask") for _, info in seen]] if takes_masks else []
        return agent.act_on_many([obs for obs, _ in seen], greedy, *masks)

    takes_masks = "action_masks" in inspect.signature(agent.act_on_many).parameters
    getattr(agent, "reset", lambda: None)()  # an agent with a memory forgets
    return policy


class Episode:
    def __init__(self, env: Any) -> None:
        self.total, self.length, self.has_limit = 0.0, 0, "TimeLimit" in str(env)
        self.figures = dict[str, Any]()  # empty until it ends

    def add(self, reward: Any, terminated: Any, truncated: Any, info: dict[str, Any]) -> None:
        number = np.asarray(reward)
        require(number.size == 1 and number.dtype.kind in "biuf", f"The reward must be a number, and not {reward!r}.")
        self.total, self.length = self.total + number.item(), self.length + 1
        if not np.isfinite(self.total):
            raise FloatingPointError("The reward is not finite.")
        if terminated or truncated:
            self.figures = (info.get("episode_metrics") or {}) | {"episodic_return": self.total}
        elif self.length >= LONGEST and not self.has_limit:
            raise Endless


def play_round(agent: Any, envs: list[Any], seeds: Sequence[int], greedy: bool, on_step: Callable) -> list[dict]:
    """Each episode is played to its end, so that short ones count no more than long ones."""
    policy, seen = start_policy(agent, greedy), [env.reset(seed=seed) for env, seed in zip(envs, seeds, strict=False)]
    episodes = [Episode(env) for env in envs[:len(seeds)]]
    while playing := [i for i, episode in enumerate(episodes) if not episode.figures]:
        # An agent's memory needs a batch of one size, so an episode that has ended repeats another's row.
        actions = policy([seen[playing[0] if episode.figures else i] for i, episode in enumerate(episodes)])
        for i in playing:
            obs, reward, terminated, truncated, info = envs[i].step(actions[i])
            seen[i] = obs, info
            episodes[i].add(reward, terminated, truncated, info)
        on_step()
    return [episode.figures for episode in episodes]


def play_in_slots(agent: Any, slots: Slots, seeds: Sequence[int], greedy: bool, on_step: Callable) -> list[dict]:
    """Each slot owes a fixed share of the episodes: taking the first to end would favour short ones.

    An agent with a memory forgets all slots at once, so it plays one episode in each, and then they all restart.
    """
    count, figures = len(slots), []
    if hasattr(agent, "reset") and len(seeds) > count:
        return [episode for first in range(0, len(seeds), count)
                for episode in play_in_slots(agent, slots, seeds[first:first + count], greedy, on_step)]
    slots.restart(seeds[0])
    policy, episodes = start_policy(agent, greedy), [Episode(slot) for slot in slots]
    owed = np.array([len(seeds[i::count]) for i in range(count)])
    while owed.any():
        # The mask of a slot whose episode has ended may allow nothing.
        infos: list[dict] = [{} if waits else slots.infos[i] for i, waits in enumerate(slots.is_waiting)]
        outcome = slots.step(policy(list(zip(slots.obs, infos, strict=True))))
        for i in np.flatnonzero(outcome.is_step & (owed > 0)):
            episodes[i].add(outcome.reward[i], outcome.terminated[i], outcome.truncated[i], outcome.infos[i])
            if episodes[i].figures:
                figures.append(episodes[i].figures)
                owed[i], episodes[i] = owed[i] - 1, Episode(slots[i])
        on_step()
    return figures
