"""From a search's stages to a replica that the simulator can run."""

import numpy as np

from tokenplan.loadgen.history import History
from tokenplan.loadgen.results.folder import Facts
from tokenplan.loadgen.results.rate_limit import STEPS
from tokenplan.loadgen.results.recorded import OK
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.stages import STEADY
from tokenplan.scenarios.study import Study
from tokenplan.scenarios.trace import Lengths
from tokenplan.simulator.calibration import fit_profile
from tokenplan.simulator.sizing import Model, provable_rate_step


def model_of(study: Study, profile: Profile, lengths: Lengths) -> Model:
    return Model(profile, lengths, study.sla, study.seed, study.workload.population.names)


def _lengths(study: Study, history: History) -> Lengths:
    """The user's own prompts are as long as this server counted them."""
    if not study.workload.population.texts:
        return study.workload.lengths
    rows = np.concatenate([r.rows for r in history.stages if r.stage.purpose in (*STEADY, "counted")])
    rows = rows[rows["outcome"] == OK]
    return Lengths(
        np.maximum(rows["input"], 1).astype(np.int64), *(rows[n].astype(np.int64) for n in ("asked_output", "kind"))
    )


def fitted_model(study: Study, history: History, facts: Facts) -> Model | None:
    operating = history.operating
    profile = operating and fit_profile(history.stages, operating, study.sla, facts)
    return model_of(study, profile, _lengths(study, history)) if profile else None


def guess_rate_step(study: Study, history: History, facts: Facts) -> int:
    model, closed_rate = fitted_model(study, history, facts), history.closed_rate
    return provable_rate_step(model, closed_rate / STEPS, STEPS - 1) if model and closed_rate else STEPS // 2
