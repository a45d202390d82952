"""The parts of the search that these benchmarks drive, from this tree or from the release that it is compared with."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tokenplan.loadgen.results.recorded import Recorded

IS_RELEASE = find_spec("tokenplan.modelling") is not None

if IS_RELEASE:
    from functools import partial

    from tokenplan.loadgen.history import History as Searcher
    from tokenplan.loadgen.history import expected_e2e_s
    from tokenplan.loadgen.results.recorded import Tally as RowCollector
    from tokenplan.modelling import guess_rate_step
    from tokenplan.scenarios.records import RequestRecord
    from tokenplan.scenarios.stages import Stage
    from tokenplan.scenarios.study import Search
    from tokenplan.scenarios.trace import Lengths
    from tokenplan.simulator.simulation import closed_loop, open_loop
    from tokenplan.study_file import load_study

    recorded_of = Recorded.of
else:
    from tokenplan.inputs.study_file import load_study
    from tokenplan.loadgen.results.recorded import RowCollector
    from tokenplan.loadgen.search.history import expected_e2e_s
    from tokenplan.loadgen.search.searcher import Searcher
    from tokenplan.measure.job import guide_for
    from tokenplan.scenarios.records.requests import RequestRecord
    from tokenplan.scenarios.records.stages import Stage
    from tokenplan.scenarios.study.study import Search
    from tokenplan.scenarios.traces.trace import Lengths
    from tokenplan.simulator.kernel.simulation import closed_loop, open_loop

    recorded_of = Recorded.from_records

__all__ = [
    "IS_RELEASE",
    "Lengths",
    "RequestRecord",
    "RowCollector",
    "Search",
    "Searcher",
    "Stage",
    "StudySearch",
    "closed_loop",
    "expected_e2e_s",
    "later_keys",
    "open_loop",
    "recorded_of",
]


def later_keys(load: Any) -> dict[str, Any]:
    """Returns the keys of a load's stage that the release lacks."""
    return {} if IS_RELEASE else {"rested_s": load.rest_s, "expected_to_miss": load.expected_to_miss}


class StudySearch:
    """One candidate's search as `run` sets it up."""

    def __init__(self, study: Path, name: str, facts: Any, alone_s: float) -> None:
        self.file = load_study(study)
        settings = self.file.study
        terms = ((), settings.sla, settings.search, "emulated", settings.workload.lengths)
        if IS_RELEASE:
            self.history = Searcher(*terms)
            guess = partial(guess_rate_step, self.file.case(name), self.history, facts)
            self.next_load = partial(self.history.next_load, guess)
        else:
            self.history = Searcher(*terms, guide_for(self.file, name, facts), alone_s)
            self.next_load = self.history.next_load
