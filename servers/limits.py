"""The operating system's limits on a process that holds many connections."""

import contextlib
import resource


def allow_many_connections() -> None:
    """Raises the limit on open files, since the usual 1,024 is below the load that we send and serve."""
    with contextlib.suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
