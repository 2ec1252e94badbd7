"""A short run of each script."""

from pathlib import Path

from ..scripts import default_flags, load_script
from ..tasks import read_tasks
from .jobs import Job, flag_words

SHORT = {"total_timesteps": 2048, "learning_starts": 1900, "eval_every": 0, "eval_episodes": 1}


def with_their_extras(scripts: list[Path]) -> list[Path]:
    """Leaves out, and names, the scripts whose default task needs an extra that is not installed."""
    first_tasks = {task.script: task for task in reversed(read_tasks())}
    absent = [script for script in scripts if (task := first_tasks.get(script.stem)) and not task.can_run()]
    for script in absent:
        print(f"skip {script.stem}: it needs {first_tasks[script.stem].needs}")
    return [script for script in scripts if script not in absent]


def smoke_job(script: Path, folder: Path) -> Job:
    flags = default_flags(load_script(script))
    rollout = max(flags.get("num_envs", 1) * flags.get("num_steps", 1),
                  flags.get("validate_every", 0) * flags.get("batch_size", 0))
    wanted = SHORT | {"total_timesteps": max(SHORT["total_timesteps"], rollout)}
    words = [word for name in wanted if name in flags for word in flag_words(name.replace("_", "-"), str(wanted[name]))]
    return Job(script, words, folder / script.stem)
