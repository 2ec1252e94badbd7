"""A tiny run of each script, on its default task."""

from pathlib import Path

from ..scripts import default_flags, load_script
from ..tasks import read_tasks
from .jobs import Job, flag_words
from .tiny import tiny_settings


def with_their_extras(scripts: list[Path]) -> list[Path]:
    """Leaves out, and names, the scripts whose default task needs an extra that is not installed."""
    first_tasks = {task.script: task for task in reversed(read_tasks())}
    absent = [script for script in scripts if (task := first_tasks.get(script.stem)) and not task.can_run()]
    for script in absent:
        print(f"skip {script.stem}: it needs {first_tasks[script.stem].needs}")
    return [script for script in scripts if script not in absent]


def smoke_job(script: Path, folder: Path) -> Job:
    words = []
    for name, value in tiny_settings(default_flags(load_script(script)), eval_episodes=1).items():
        words += flag_words(name.replace("_", "-"), " ".join(map(str, value)) if type(value) is list else str(value))
    return Job(script, words, folder / script.stem)
