"""The errors that reach a user, and the exit status of each.

TokenplanError
├── InputError          2   a file, flag or workload is wrong
├── MeasurementError    3   the load generator itself failed
├── PlanningError       3   a process that was planning was killed or lost
└── ServerError         4   a server cannot be started, reached or used
"""

from enum import IntEnum

from tokenplan.scenarios.secrets import without_keys


class Exit(IntEnum):
    DONE = 0
    SLA_MISSED = 1
    BAD_INPUT = 2
    UNPROVEN = 3
    SERVER_UNUSABLE = 4
    BUG = 70
    INTERRUPTED = 130


class TokenplanError(Exception):
    """A failure whose message names the thing, the cause and the next step."""

    exit_code: int = Exit.BAD_INPUT

    def __str__(self) -> str:
        return without_keys(super().__str__())


class InputError(TokenplanError):
    """A file, flag or workload is wrong."""


class MeasurementError(TokenplanError):
    """The load generator failed, so nothing is known about the server."""

    exit_code = Exit.UNPROVEN


class PlanningError(TokenplanError):
    """A process that was working out the plan was killed or lost, so there is no new plan."""

    exit_code = Exit.UNPROVEN


class ServerError(TokenplanError):
    """A server cannot be started, reached or used."""

    exit_code = Exit.SERVER_UNUSABLE


class DownloadError(ServerError):
    """An engine or a model could not be fetched."""


class Terminated(KeyboardInterrupt):
    """Another program asked this one to stop, so nobody is waiting for more."""


class MeasuringInterrupted(KeyboardInterrupt):
    """Ctrl-C during a study's load tests, whose stages so far can be planned on."""
