"""From a search's stages to a replica that the simulator can run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tokenplan.inputs.case import Case
from tokenplan.inputs.imports import Imports
from tokenplan.loadgen.results.folder import Facts
from tokenplan.loadgen.results.rate_limit import STEPS
from tokenplan.loadgen.results.recorded import OK, Recorded
from tokenplan.loadgen.search.history import History
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.records.stages import STEADY
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.fit.fitting import fit_profile
from tokenplan.simulator.fit.imports import nearest, observations_of
from tokenplan.simulator.fit.stages import known_from, origin_of, replays_of
from tokenplan.simulator.fit.structure import Known
from tokenplan.simulator.fit.tail import with_tail_gap
from tokenplan.simulator.fleet.sizing import Service
from tokenplan.simulator.replica.levels import provable_rate_step
from tokenplan.simulator.replica.tally import Model


def model_of(case: Case, profile: Profile, lengths: Lengths) -> Model:
    return Model(profile.as_measured(), lengths, case.rules, case.seed, case.kinds)


def measured_model(case: Case, profile: Profile, history: History) -> Model:
    """The user's own prompts are as long as this server counted them."""
    if not case.own_prompts:
        return model_of(case, profile, case.lengths)
    rows = np.concatenate([r.rows for r in history.stages if r.stage.purpose in (*STEADY, "counted")])
    rows = rows[rows["outcome"] == OK]
    others = (rows[name].astype(np.int64) for name in ("asked_output", "kind", "shared"))
    return model_of(case, profile, Lengths(np.maximum(rows["input"], 1).astype(np.int64), *others))


def service_of(case: Case, model: Model, limit_rate: float) -> Service:
    lengths = model.lengths if case.fleet.session_affinity else model.lengths.without_history(case.prefix_tokens)
    return Service(replace(model, lengths=lengths), case.demand, case.fleet, limit_rate)


def fit_stages(stages: Sequence[Recorded], facts: Facts) -> Profile | None:
    """None if no stage has enough successful requests."""
    if not (replays := replays_of(stages)):
        return None
    return fit_profile(replays, [], known_from(stages, facts, Known()), origin_of(facts))


def fit_imports(imports: Imports, lengths: Lengths) -> Profile | None:
    """Of a large grid, the part around the study's lengths: that is quicker, and closer where it matters."""
    points = nearest(imports.points, float(lengths.input_tokens.mean()), float(lengths.output_tokens.mean()))
    return fit_profile(*observations_of(points), Known(), imports.origin) if points else None


def guess_rate_step(case: Case, history: History, facts: Facts) -> int:
    replays, operating, closed_rate = replays_of(history.stages), history.operating, history.closed_rate
    if not (replays and operating and closed_rate):
        return STEPS // 2
    profile = fit_profile(replays, [], known_from(history.stages, facts, Known()), origin_of(facts), checked=False)
    model = measured_model(case, with_tail_gap(profile, operating, case.rules), history)
    return provable_rate_step(model, closed_rate / STEPS, STEPS - 1)
