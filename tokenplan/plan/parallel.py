"""Running independent tasks at once through joblib: in processes on this machine, or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config

from tokenplan import __version__
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.secrets import with_public_urls

T = TypeVar("T")

_CONNECT_S = 10


@dataclass(frozen=True)
class Pool:
    jobs: int | None = None  # by default, one a core
    dask: str | None = None  # a scheduler's address


def _installed_version() -> str | None:
    try:
        import tokenplan
    except ImportError:
        return None
    return tokenplan.__version__


@contextmanager
def _dask(address: str) -> Iterator[None]:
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
            versions = {None}
        if versions != {__version__}:
            problem = f"every worker needs tokenplan {__version__}" if versions else "it has no workers"
            raise InputError(f"--dask: cannot use the cluster at {shown}: {problem}")
        with parallel_config(backend="dask"):
            yield


def check_pool(pool: Pool) -> None:
    """So that a wrong address stops a run before its load, not after."""
    if pool.dask:
        with _dask(pool.dask):
            pass


def run_all(tasks: Sequence[Callable[[], T]], pool: Pool) -> Iterator[T]:
    """Results in the order of the tasks, as they come."""
    calls = [delayed(task)() for task in tasks]
    if calls and pool.dask:
        with _dask(pool.dask):
            yield from Parallel(-1, batch_size=1)(calls)
    elif calls:
        jobs = min(pool.jobs or cpu_count(), len(calls))
        yield from Parallel(jobs, batch_size=1, max_nbytes=None, return_as="generator")(calls)
