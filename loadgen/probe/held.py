"""Whether something between the model and us holds tokens back, judged from the probe's answers.

One stream cannot tell a long wait and a quick model from tokens that were held and then let out at a quick pace.
Several can: a first token that is sent when it is made does not come later for a longer answer.
"""

from collections.abc import Sequence

import numpy as np

from tokenplan.scenarios.records.requests import RequestRecord

_LONGER_ANSWER = 3  # times the shortest
_LATER = 2  # times the wait for a short answer, since a shared server's waits vary
_LATER_S = 0.1
_LATER_WITH_A_STALL = 1.5
_STALL_GAPS = 10  # times an answer's median gap
_STALL_SHARE = 0.25  # of its delay
_LEAST_PACED_GAP_US = 500  # closer events are a burst, which one stream shows


def _wait_s(record: RequestRecord) -> float:
    return (record.ttft_s or 0) - record.connect_s


def _stalls_midway(record: RequestRecord, delay_s: float) -> bool:
    """Returns whether a steady stream stopped, as it does when a buffer has run dry. A lone request has no cause to."""
    usual_us = float(np.median(record.gaps_us)) if record.gaps_us else 0
    if usual_us < _LEAST_PACED_GAP_US:
        return False
    return max(record.gaps_us) > max(_STALL_GAPS * usual_us, _STALL_SHARE * delay_s * 1e6)


def _delay_s(record: RequestRecord, nearest_s: float, at_most_s: float) -> float:
    """Takes a short answer's wait at the nearest length of prompt, and the most that it could be at this one."""
    wait_s = _wait_s(record)
    if wait_s >= _LATER * at_most_s + _LATER_S:
        return wait_s - at_most_s
    if wait_s >= _LATER_WITH_A_STALL * nearest_s and _stalls_midway(record, wait_s - nearest_s):
        return wait_s - nearest_s
    return 0


def held_s(records: Sequence[RequestRecord]) -> float:
    """Returns how much later the longer answers began than short ones to a prompt of their length, or else 0."""
    warm = [record for record in records if not record.error][1:]
    if not warm:
        return 0
    fewest = min(record.asked_output_tokens for record in warm)
    short = sorted(
        (record.asked_input_tokens, _wait_s(record)) for record in warm if record.asked_output_tokens == fewest
    )
    longer = [record for record in warm if record.output_tokens >= _LONGER_ANSWER * fewest]
    if len(longer) < 2:
        return 0
    prompts, waits_s = zip(*short, strict=True)
    delays_s = []
    for record in longer:
        nearest_s = float(np.interp(record.asked_input_tokens, prompts, waits_s))
        at_most_s = nearest_s * max(record.asked_input_tokens / prompts[-1], 1)
        delays_s.append(_delay_s(record, nearest_s, at_most_s))
    return min(delays_s)
