"""The operating system's limits on a process that holds many connections."""

import contextlib
import resource


def allow_many_connections() -> None:
    """The usual soft limit of 1,024 open files is below the load that we send and serve."""
    with contextlib.suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
