"""Running independent tasks at once: in joblib's processes on this machine, or on a Dask cluster."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from typing import Any, TypeVar

from tokenplan.plan.effort import Effort
from tokenplan.scenarios.errors import InputError, PlanningError
from tokenplan.scenarios.secrets import with_public_urls
from tokenplan.version import __version__

T = TypeVar("T")

_CONNECT_S = 10
_WORTH_PROCESSES_S = 6.0  # of work that is left; a process takes a second or two to load the kernel
_PARENT_CHECK_S = 0.5
_KEPT = "The steps that were finished are kept, and plan.json is as it was"


def _installed_version() -> str:
    """Runs on a worker, which imports this module from its own installation to do so."""
    return __version__


@contextmanager
def _dask(address: str) -> Iterator[Any]:
    """Yields a client of the cluster."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--dask: needs Dask; install it with pip install 'tokenplan[dask]'") from None
    shown = with_public_urls(address)
    try:
        client = Client(address, timeout=_CONNECT_S)  # type: ignore[no-untyped-call]
    except (OSError, ValueError):
        raise InputError(f"--dask: no Dask scheduler answers at {shown}; write it like tcp://host:8786") from None
    with client:
        try:
            versions = set(client.run(_installed_version).values())
        except (ImportError, AttributeError):  # a worker could not even load that function
            versions = {"none"}
        if versions != {__version__}:
            problem = f"every worker needs tokenplan {__version__}" if versions else "it has no workers"
            raise InputError(f"--dask: cannot use the cluster at {shown}: {problem}")
        yield client


def check_workers(effort: Effort) -> None:
    """Connects once, so that a wrong address stops a run before its load and not after."""
    if effort.dask:
        with _dask(effort.dask):
            pass


def _on_dask(tasks: Sequence[Callable[[], T]], address: str) -> Iterator[T]:
    """joblib's backend for Dask is not used, since it waits for ever on a task whose workers died."""
    with _dask(address) as client:
        from distributed import KilledWorker
        from distributed.comm.core import CommClosedError

        try:
            futures = [client.submit(task, pure=False) for task in tasks]
            for future in futures:
                yield future.result()
        except (KilledWorker, CancelledError, CommClosedError):
            raise PlanningError(
                f"--dask: the cluster at {with_public_urls(address)} lost its scheduler, or workers died of one step, "
                f"most often for lack of memory. {_KEPT}; check the cluster's logs, and run again"
            ) from None


def _end_with_parent(parent_pid: int) -> None:
    """Runs in each new process. A parent that is killed cannot dismiss it, so it watches for that itself."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_CHECK_S)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _in_processes(tasks: Sequence[Callable[[], T]], jobs: int | None) -> Iterator[T]:
    from joblib import Parallel, cpu_count, delayed

    parallel = Parallel(
        min(jobs or cpu_count(), len(tasks)),
        batch_size=1,
        max_nbytes=None,
        return_as="generator",
        initializer=_end_with_parent,
        initargs=(os.getpid(),),
    )
    try:
        yield from parallel(delayed(task)() for task in tasks)
    except BrokenExecutor:
        raise PlanningError(
            f"a planning process was killed, most often for lack of memory. {_KEPT}; run again, with fewer --jobs"
        ) from None


def _here_while_quick(tasks: Sequence[Callable[[], T]]) -> Iterator[T]:
    began_s = time.monotonic()
    for done, task in enumerate(tasks, 1):
        yield task()
        left = tasks[done:]
        if (time.monotonic() - began_s) / done * len(left) > _WORTH_PROCESSES_S:
            yield from _in_processes(left, None)
            return


def run_all(tasks: Sequence[Callable[[], T]], effort: Effort) -> Iterator[T]:
    """Yields the results in the order of the tasks, as they come."""
    if not tasks:
        return iter(())
    if effort.dask:
        return _on_dask(tasks, effort.dask)
    if effort.jobs:
        return _in_processes(tasks, effort.jobs)
    return _here_while_quick(tasks)
