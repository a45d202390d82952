"""Running a stage, and running it again if the client was the limit.

Such a stage is run again with more workers while there are cores for them, and once more after that in case it was
a passing stall. A counted stage or a drill is never repeated.
"""

import dataclasses
import time
from collections.abc import Iterator

from msgspec.structs import replace

from tokenplan.loadgen.holding import Holding
from tokenplan.loadgen.load import Load, Rig
from tokenplan.loadgen.results.client import client_fault
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.scenarios.errors import InputError


def _advice(*, again: bool) -> str:
    return "it is run again" if again else "give it more --workers or cores, or remote workers"


def _can_use_more_workers(rig: Rig, load: Load) -> bool:
    if load.max_in_flight:
        return False  # one worker holds the queue
    return not load.concurrency or load.concurrency > rig.swarm.workers


def _rest(rig: Rig, load: Load) -> None:
    if load.rest_s:
        rig.progress.tick(f"waiting {load.rest_s:.0f} s to try {load} again")
        time.sleep(load.rest_s)


def hold(rig: Rig, load: Load, number: int) -> Iterator[Recorded]:
    """Runs one stage and saves it, also when it is interrupted or the server dies. Every attempt is yielded."""
    if rig.swarm.is_remote and any(endpoint.holds_a_secret for endpoint in (rig.target.endpoint, *rig.peers)):
        raise InputError("remote workers take keys from their own environment; move the key to a variable")
    _rest(rig, load)
    deadline = time.monotonic() + load.time_limit_s
    repeated = False  # with no more workers than in the attempt before
    while True:
        rig.swarm.wait_until_ready()
        holding = Holding(rig, load, number)
        with rig.allowance.sending():
            recorded = holding.hold()
        stage = recorded.stage
        fault = None if stage.invalid else client_fault(recorded, () if load.director else rig.rules)
        if fault is None:
            yield recorded
            return

        time_left_s = deadline - time.monotonic() if load.enough else load.time_limit_s
        is_repeatable = not load.requests and not load.director
        has_room = not stage.cut_short and not rig.allowance.is_spent and time_left_s > 0
        grew = rig.swarm.grow() if _can_use_more_workers(rig, load) else False
        again = is_repeatable and has_room and (grew or not repeated)
        repeated = not grew

        invalid = f"the client was the limit ({fault}); {_advice(again=again)}"
        stage = replace(stage, invalid=invalid, cut_short=again or stage.cut_short)
        holding.log.describe(stage, len(recorded.rows))
        yield dataclasses.replace(recorded, stage=stage)
        if not again:
            return
        load = dataclasses.replace(load, time_limit_s=time_left_s, rest_s=0)
