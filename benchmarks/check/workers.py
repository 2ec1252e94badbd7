"""A3C learns in processes, which are slow to start and out of the checker's sight. Here its workers are threads."""

import contextlib
import multiprocessing
import threading
from types import ModuleType
from typing import Any
from unittest import mock


def workers_as_threads(script: ModuleType) -> contextlib.AbstractContextManager:
    def start_worker(run: Any, *job: Any) -> Any:
        def work() -> None:
            try:
                with far_end, contextlib.suppress(EOFError, ConnectionError):
                    script.work(far_end, envs, run.args, *job)
            except Exception as error:  # the parent finds the pipe closed, and ends the run
                errors.append(error)

        def end() -> None:
            pipe.close()
            thread.join()
            if errors:
                raise errors[0]

        envs = script.open_envs(run.stack, run.make, run.args.num_envs, None)
        (pipe, far_end), thread, errors = multiprocessing.Pipe(), threading.Thread(target=work), list[Exception]()
        run.stack.callback(end)
        thread.start()
        return pipe

    if not hasattr(getattr(script, "Run", None), "start_worker"):
        return contextlib.nullcontext()
    return mock.patch.object(script.Run, "start_worker", start_worker)
