"""Which stored stages still hold under another request timeout."""

import re

from tokenplan.loadgen.results.recorded import OK, Recorded

_TOO_SLOW = re.compile(r"no end within the request timeout of ([\d.e+-]+) s")
_ROUNDING = 1.005  # of a timeout in that message


def holds_under(recorded: Recorded, timeout_s: float) -> bool:
    """Returns whether each of the stage's requests would have had the same outcome under this timeout.

    That is not so for one that timed out sooner, nor for one that succeeded later.
    """
    for cause in recorded.causes:
        match = _TOO_SLOW.fullmatch(cause)
        if match and float(match[1]) * _ROUNDING < timeout_s:
            return False
    ok = recorded.rows[recorded.rows["outcome"] == OK]
    since_sent_s = ok["ended_s"] - ok["queued_s"] - ok["lag_s"]
    return not (since_sent_s > timeout_s * _ROUNDING).any()
