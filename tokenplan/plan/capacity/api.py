"""A per-token API has no replicas. All that can be known of it is whether it takes the forecast's peak."""

from dataclasses import replace

from tokenplan.inputs.case import Requirements
from tokenplan.inputs.stored import Stored
from tokenplan.loadgen.search.peak import PeakHistory
from tokenplan.plan.capacity.mismatches import uncounted_prompts
from tokenplan.plan.capacity.value import Capacity, Observed, mean_tokens
from tokenplan.plan.findings import CannotBeJudged, Concluded, caveats
from tokenplan.scenarios.study.study import Search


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
    warnings = [*uncounted_prompts(requirements), *facts.warnings, *last.warnings]
    return Capacity(
        [Concluded(*history.conclusion), *caveats(warnings)], tokens=tokens, observed=Observed(stages=history.summaries)
    )
