import gc
import multiprocessing
import os
import signal
import sys

import pytest
import torch
from hypothesis import settings
from kit import Script

from benchmarks.run.local import PRELOADED
from benchmarks.scripts import ALGOS, all_scripts, expose_extras

expose_extras()
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
multiprocessing.set_forkserver_preload(PRELOADED)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job, and its children, ignore it
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Keeps a script's tests together, so that mostly one process loads it and trains its finished run."""
    items.sort(key=lambda item: item.callspec.params.get("script", "") if hasattr(item, "callspec") else "")


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that PyTorch imported


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def copies(tmp_path_factory):
    """Each script, copied alone into an empty folder."""
    made = {}

    def copy(name):
        return made.get(name) or made.setdefault(name, Script(name, tmp_path_factory.mktemp(name)))

    return copy


@pytest.fixture(params=[path.stem for path in all_scripts()])
def script(request, copies):
    return copies(request.param)


@pytest.fixture
def undrawn(script, monkeypatch):
    """Leaves out the picture that an applied script draws at the end, which takes longer than a tiny run."""
    def extra(name, needed=True, find=script.extra):
        return find(name, needed) if needed or name != "pictures" else None

    monkeypatch.setattr(script.module, "extra", extra)


@pytest.fixture
def real_workers(script, monkeypatch):
    """A3C's workers are threads in most tests, which start sooner. With this they are processes."""
    if script.start_process:
        monkeypatch.setattr(script.Run, "start_worker", script.start_process)


@pytest.fixture
def extras_in_subprocesses(monkeypatch):
    """As if the package were installed."""
    monkeypatch.setenv("PYTHONPATH", str(ALGOS))
