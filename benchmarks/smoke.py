"""A short run of each script."""

from pathlib import Path

from .jobs import Job, flag_words
from .scripts import default_flags, load_script

SHORT = {"total_timesteps": 2048, "learning_starts": 1900, "eval_every": 0, "eval_episodes": 1}


def smoke_job(script: Path, folder: Path) -> Job:
    flags = default_flags(load_script(script))
    rollout = flags.get("num_envs", 1) * flags.get("num_steps", 1)
    wanted = SHORT | {"total_timesteps": max(SHORT["total_timesteps"], rollout)}
    words = [word for name in wanted if name in flags for word in flag_words(name.replace("_", "-"), str(wanted[name]))]
    return Job(script, words, folder / script.stem)
