"""The half of unity.py that runs in Python 3.10, with mlagents-envs. It answers each line of JSON with one."""

import contextlib
import json
import os
import socket
import sys
from typing import Any

import numpy as np
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel


def free_port() -> int:
    """Training and evaluation each open a build."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def agents(steps: Any, **columns: list) -> list[dict[str, Any]]:
    """Unity gives a group's reward apart from an agent's own. Each member earns both."""
    return [{"id": int(steps.agent_id[i]), "reward": float(steps.reward[i] + steps.group_reward[i]),
             "obs": np.concatenate([sensor[i].ravel() for sensor in steps.obs]).tolist()}
            | {name: column[i] for name, column in columns.items()} for i in range(len(steps))]


def serve(answers: Any, build: str, behavior: str, seed: int, time_scale: float, graphics: bool) -> None:
    engine = EngineConfigurationChannel()
    engine.set_configuration_parameters(time_scale=time_scale)
    with contextlib.closing(UnityEnvironment(build, base_port=free_port(), seed=seed, no_graphics=not graphics,
                                             side_channels=[engine])) as env:
        env.reset()
        names = [name for name in env.behavior_specs if behavior in ("", name)]
        if len(names) != 1:
            sys.exit(f"Name one of the build's behaviours as `behavior`: {', '.join(env.behavior_specs)}")
        (name,), spec = names, env.behavior_specs[names[0]]
        continuous, branches = spec.action_spec.continuous_size, list(spec.action_spec.discrete_branches)
        features = sum(int(np.prod(sensor.shape)) for sensor in spec.observation_specs)
        print(json.dumps({"features": features, "continuous": continuous, "branches": branches}), file=answers)
        for line in sys.stdin:
            actions = json.loads(line)["actions"]
            if actions:
                env.set_actions(name, ActionTuple(**{"discrete" if branches else "continuous": np.array(actions)}))
            (env.reset if actions is None else env.step)()
            decisions, endings = env.get_steps(name)
            forbidden = decisions.action_mask or [np.zeros((len(decisions), sum(branches)), bool)]
            print(json.dumps({"decisions": agents(decisions, legal=(~np.hstack(forbidden)).tolist()),
                              "endings": agents(endings, interrupted=endings.interrupted.tolist())}), file=answers)


if __name__ == "__main__":
    with open(os.dup(1), "w", buffering=1) as pipe:
        os.dup2(2, 1)  # what the client or the build prints must not get among the answers
        serve(pipe, **json.loads(sys.stdin.readline()))
