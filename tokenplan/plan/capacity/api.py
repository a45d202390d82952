"""A per-token API has no replicas. All that can be known of it is whether it takes the forecast's peak."""

from dataclasses import replace

import numpy as np

from tokenplan.inputs.case import Requirements
from tokenplan.inputs.stored import Stored
from tokenplan.loadgen.results.recorded import Rows
from tokenplan.loadgen.search.peak import PeakHistory
from tokenplan.plan.capacity.mismatches import uncounted_prompts
from tokenplan.plan.capacity.value import Capacity, Observed, mean_tokens
from tokenplan.plan.findings import CannotBeJudged, Concluded, caveats
from tokenplan.scenarios.study.study import Search

_BILLED_COLUMNS = ["input", "cache_writes", "output", "asked_output"]
_ROUNDING = 0.01


def _billed_over_asked(answers: Rows) -> float:
    return int(answers["output"].sum()) / max(int(answers["asked_output"].sum()), 1)


def _written_share(answers: Rows) -> float:
    return int(answers["cache_writes"].sum()) / max(int(answers["input"].sum()), 1)


def capacity_of_untested_api(requirements: Requirements) -> Capacity:
    untested = CannotBeJudged("the API is priced but not load-tested; give its url, and `tokenplan run` tests it")
    return Capacity([untested, *caveats(uncounted_prompts(requirements))], tokens=mean_tokens(requirements))


def capacity_of_tested_api(stored: Stored, requirements: Requirements, search: Search, peak_rate: float) -> Capacity:
    facts = stored.facts
    history = PeakHistory(stored.stages, requirements.rules, search, facts.evidence, requirements.lengths, peak_rate)
    last = history.summaries[-1]
    tokens = mean_tokens(requirements)
    if last.prefix_hit_share is not None:
        tokens = replace(tokens, cached=min(last.prefix_hit_share * tokens.input, tokens.cached))
    warnings = [*uncounted_prompts(requirements), *stored.warnings, *history.blip_warnings, *last.warnings]
    answers = np.concatenate([stage.successful[_BILLED_COLUMNS] for stage in history.stages])
    beyond = _billed_over_asked(answers)
    if beyond > 1 + _ROUNDING:
        tokens = replace(tokens, output=tokens.output * beyond)
        warnings.append(
            f"The API bills {beyond:.3g} times the output tokens that were asked for, as when reasoning does not "
            f"count against the cap. Its price is for {tokens.output:,.0f} a request."
        )
    written = _written_share(answers)
    if written >= _ROUNDING:
        tokens = replace(tokens, written=written * tokens.input)
        warnings.append(
            f"The API wrote {written:.0%} of the prompt tokens to its cache. Writes are priced at "
            "per_million.cache_write, or as input if that is not stated."
        )
    return Capacity(
        [Concluded(*history.conclusion), *caveats(warnings)], tokens=tokens, observed=Observed(stages=history.summaries)
    )
