"""Writing a run's policy as an ONNX file, which must act as the agent does."""

import contextlib
import logging
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import onnxruntime
import torch
from gymnasium import spaces

from ..check.subject import Subject
from ..errors import HarnessError
from ..run.jobs import read_json
from ..run.record import open_env, script_of
from .policy import Policy

EPISODES, STEPS = 50, 4  # of the comparison with `act`


def gives_masks(script: Any, run: Path, env_id: str | None) -> bool:
    given = {"env_id": env_id} if env_id else {}
    try:
        with contextlib.closing(open_env(script, script.read_checkpoint(run), given)) as env:
            return "action_mask" in env.reset(seed=0)[1]
    except HarnessError as error:
        raise HarnessError(f"{error} Or give --masks or --no-masks, and the environment is not asked.") from error


def typical_observations(agent: Any, generator: np.random.Generator) -> list[Any]:
    """A Box's are drawn where training's were, since far from there every policy is at a bound."""
    space, normalizer = agent.observation_space, getattr(agent, "normalizer", None)
    if isinstance(space, spaces.Box) and space.dtype.kind == "f" and normalizer and normalizer.count:
        mean, var = (moment[-spaces.flatdim(space):].numpy() for moment in (normalizer.mean, normalizer.var))
        return [generator.normal(mean, var**0.5).reshape(space.shape).astype(space.dtype) for _ in range(EPISODES)]
    space.seed(int(generator.integers(2**31)))
    return [space.sample() for _ in range(EPISODES)]


def random_masks(agent: Any, generator: np.random.Generator) -> np.ndarray:
    counts = agent.actor.exists.sum(axis=1)
    parts = [generator.random((EPISODES, count)) for count in counts]
    return np.hstack([(part > 0.5) | (part == part.max(axis=1, keepdims=True)) for part in parts])


def trial_steps(policy: Policy) -> tuple[list[dict[str, np.ndarray]], np.ndarray]:
    """The file's inputs for some steps of several episodes, with the first state only; and what `act` does in them."""
    agent, generator = policy.agent, np.random.default_rng(0)
    observations = [typical_observations(agent, generator) for _ in range(STEPS)]
    steps = [{"obs": np.array([spaces.flatten(agent.observation_space, obs) for obs in batch], np.float32)}
             | ({"action_mask": random_masks(agent, generator)} if policy.masks else {}) for batch in observations]
    actions = []
    for i in range(EPISODES):
        getattr(agent, "reset", lambda: None)()
        actions.append([agent.act(batch[i], **{name: step[name][i] for name in step if name != "obs"})
                        for batch, step in zip(observations, steps, strict=True)])
    if policy.memory == "history":
        steps[0]["state"] = np.tile(steps[0]["obs"] / policy.divisors.numpy(), agent.history_length)
    elif policy.memory:
        steps[0]["state"] = np.zeros((EPISODES, agent.state.shape[-1]), np.float32)
    return steps, np.array(actions).swapaxes(0, 1)


def write_onnx(policy: Policy, example: dict[str, np.ndarray], file: Path) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    obs, *more = (torch.from_numpy(example[name]) for name in policy.input_names)
    batch = {0: torch.export.Dim("batch")}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(policy.eval(), (obs, *more), file, input_names=policy.input_names, dynamo=True, verbose=False,
                          output_names=policy.output_names, external_data=False,
                          dynamic_shapes=(batch, (batch,) * len(more)) if more else (batch,))


def agreement(file: Path, steps: list[dict[str, np.ndarray]], expected: np.ndarray, space: Any) -> float:
    """The share of the steps in which the file takes the agent's action."""
    session, state, actions = onnxruntime.InferenceSession(file), list[np.ndarray](), []
    for step in steps:
        action, *state = session.run(None, step | dict(zip(["state"], state, strict=False)))
        actions.append(action)
    if np.shape(actions) != expected.shape:
        return 0.0
    tolerance = 1e-3 * (space.high - space.low.astype(float)) if space.dtype.kind == "f" else 0
    return (np.abs(np.array(actions, float) - expected) <= tolerance).reshape(STEPS * EPISODES, -1).all(axis=1).mean()


def require_own_name(run: Path, script: Path) -> None:
    """A checkpoint of format 1 does not record what its agent did. Its folder names the file that trained it."""
    name = read_json((run if run.is_dir() else run.parent) / "config.json").get("file", script.name)
    if name != script.name:
        raise HarnessError(f"{run} was trained by {name}, whose networks may differ. Name that copy with --script.")


def export(run: Path, out: Path, file: Path | None = None, masks: bool | None = None,
           env_id: str | None = None) -> None:
    if out.suffix != ".onnx":
        raise HarnessError(f"--out must name an .onnx file, not {out}.")
    if out.exists():
        raise HarnessError(f"{out} exists already. Move it, or name another file.")
    subject = Subject(file or script_of(run), Path())
    for refused, reason in ((subject.pixels, "it resizes and stacks its frames outside the network"),
                            (subject.team, "it has several agents"), (subject.own_problem, "its problem is its own"),
                            (subject.has("critic_keys"), "its observations and actions are not single arrays")):
        if refused:
            raise HarnessError(f"{subject.path.stem} cannot be exported: {reason}.")
    if masks and not subject.takes_masks:
        raise HarnessError(f"{subject.path.stem} takes no action masks.")
    script = subject.module
    try:
        agent = script.load_agent(run)
    except (gym.error.Error, RuntimeError) as error:  # or weights that do not fit
        raise HarnessError(f"{' '.join(str(error).split())[:300]} Name an edited copy with --script.") from error
    if not file and "conduct" not in script.read_checkpoint(run):
        require_own_name(run, subject.path)
    policy = Policy(agent, subject.takes_masks and gives_masks(script, run, env_id) if masks is None else masks)
    steps, expected = trial_steps(policy)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as folder:  # so that only a checked file gets the name
        draft = Path(folder, out.name)
        try:
            write_onnx(policy, steps[0], draft)
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).partition("\n")[0]
            raise HarnessError(f"{subject.path.stem} cannot be exported: `act` fails on a batch: {cause}") from error
        # Rounding may tip a near tie between two actions.
        if (share := agreement(draft, steps, expected, agent.action_space)) < 0.99:
            raise HarnessError(f"{subject.path.stem} cannot be exported: the file takes the action of `act` in only "
                               f"{share:.0%} of {STEPS * EPISODES} steps. Does `act` keep a state, or use NumPy?")
        os.replace(draft, out)
    shapes = ", ".join(f"{name} {x.dtype} [batch, {x.shape[1]}]" for name, x in steps[0].items())
    print(f"Wrote {out}: {shapes} → {', '.join(policy.output_names)}. In onnxruntime it takes the action of `act` in "
          f"{round(share * STEPS * EPISODES)} of {STEPS * EPISODES} steps.")
