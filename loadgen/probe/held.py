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


def _wait_s(record: RequestRecord) -> float:
    return (record.ttft_s or 0) - record.connect_s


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
        usual_s = float(np.interp(record.asked_input_tokens, prompts, waits_s))
        usual_s *= max(record.asked_input_tokens / prompts[-1], 1)
        if _wait_s(record) < _LATER * usual_s + _LATER_S:
            return 0
        delays_s.append(_wait_s(record) - usual_s)
    return min(delays_s)
