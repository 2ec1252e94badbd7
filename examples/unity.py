"""A Unity ML-Agents build with many agents of one behaviour, as a VectorEnv. No Unity build has been run with it.

    python algos/ppo_continuous.py --env-id examples/unity.py:Unity --eval-episodes 0 --run-dir runs/unity \
        --env-kwargs '{"build": "3DBall.x86_64", "python": ".venv-unity/bin/python"}'

Unity's client needs Python 3.10, so unity_client.py runs it in the interpreter that `python` names.
"""

import contextlib
import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

PATIENCE = 1000  # Unity's messages, before an agent that asks for no decision counts as gone


class Unity(VectorEnv):
    """Each agent that asks for the first decision gets a slot. A step lasts until all of them have asked again."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, build: str, python: str, behavior: str = "", seed: int = 0, time_scale: float = 20,
                 graphics: bool = False) -> None:
        # In a session of its own it does not hear Ctrl-C, so the run can finish its step and save.
        self.client = subprocess.Popen([python, str(Path(__file__).with_name("unity_client.py"))], text=True,
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        with contextlib.ExitStack() as failure:
            failure.callback(self.close)
            spec = self.ask(build=build, behavior=behavior, seed=seed, time_scale=time_scale, graphics=graphics)
            if spec["continuous"] and spec["branches"]:
                raise ValueError("The behaviour has both continuous and discrete actions. Give it one kind.")
            self.branches, self.num_envs = spec["branches"], len(self.first_decisions())
            failure.pop_all()
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (spec["features"],))
        self.single_action_space = (spaces.MultiDiscrete(self.branches) if self.branches
                                    else spaces.Box(-1, 1, (spec["continuous"],)))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def ask(self, **request: Any) -> Any:
        assert self.client.stdin and self.client.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self.client.stdin, flush=True)
        if not (line := self.client.stdout.readline()):
            raise RuntimeError("Unity's client has ended. Its own error is above.")
        return json.loads(line)

    def first_decisions(self) -> list[dict[str, Any]]:
        self.waiting = self.ask(actions=None)["decisions"]
        if not self.waiting:
            raise ValueError("No agent asks for a decision after a reset. Give the agents a Decision Requester.")
        return self.waiting

    def view(self, latest: list[Any]) -> tuple[np.ndarray, dict[str, Any]]:
        masks = {"action_mask": np.array([agent["legal"] for agent in latest], np.int8)} if self.branches else {}
        return np.array([agent["obs"] for agent in latest], np.float32), masks

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        """Unity takes its seed only when it starts."""
        self.slots = {agent["id"]: slot for slot, agent in enumerate(self.first_decisions())}
        if len(self.slots) != self.num_envs:
            raise RuntimeError(f"The scene had {self.num_envs} agents, and has {len(self.slots)} after a reset.")
        return self.view(self.waiting)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """An agent may end between decisions, and come back under another id. An early one repeats its action."""
        reward, (terminated, truncated) = np.zeros(self.num_envs), np.zeros((2, self.num_envs), bool)
        final_obs = np.zeros((self.num_envs, *(self.single_observation_space.shape or ())), np.float32)
        latest: list[Any] = [None] * self.num_envs
        vacated: dict[int, int] = {}
        for _ in range(PATIENCE):
            news = self.ask(actions=[actions[self.slots[agent["id"]]].tolist() for agent in self.waiting])
            for agent in (agent for agent in news["endings"] if agent["id"] in self.slots):
                slot = vacated[agent["id"]] = self.slots.pop(agent["id"])
                if not (terminated[slot] or truncated[slot]):
                    reward[slot], final_obs[slot] = reward[slot] + agent["reward"], agent["obs"]
                    truncated[slot], terminated[slot] = agent["interrupted"], not agent["interrupted"]
                latest[slot] = None
            self.waiting = news["decisions"]
            for agent in sorted(self.waiting, key=lambda agent: agent["id"] not in vacated):  # their own slots first
                if agent["id"] not in self.slots:
                    if not vacated:
                        raise RuntimeError("An agent has joined the scene. Their number must stay the same.")
                    self.slots[agent["id"]] = vacated.pop(agent["id"] if agent["id"] in vacated else min(vacated))
                latest[slot := self.slots[agent["id"]]] = agent
                reward[slot] += 0 if terminated[slot] or truncated[slot] else agent["reward"]
            if None not in latest:
                obs, masks = self.view(latest)
                return obs, reward, terminated, truncated, masks | {"final_obs": final_obs,
                                                                    "_final_obs": terminated | truncated}
        raise RuntimeError(f"An agent has asked for no decision in {PATIENCE} of Unity's steps.")

    def close_extras(self, **options: Any) -> None:
        """The client closes the build when its input ends."""
        self.client.communicate()
