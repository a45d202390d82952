"""`tokenplan check`: is the study sound, do its servers answer, and how large will the search be?"""

import math
from pathlib import Path

from tokenplan.documents import CandidateCheck, Check, Estimate
from tokenplan.evidence import named_results
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.search import proof_size, typical_requests
from tokenplan.measuring import launch_command, probe_url
from tokenplan.scenarios.errors import Exit, ServerError
from tokenplan.scenarios.secrets import with_public_urls
from tokenplan.scenarios.study import Study
from tokenplan.study_file import StudyFile, load_study


def _estimate(study: Study, alone_s: float | None) -> Estimate:
    """`alone_s` is how long one request takes, where that is known."""
    settings, lengths = study.search, study.workload.lengths
    fewest, most = (typical_requests(study.sla, limit) for limit in (1, settings.max_concurrency))
    mean_input, mean_output = float(lengths.input_tokens.mean()), float(lengths.output_tokens.mean())
    return Estimate(
        requests=(fewest, most),
        input_tokens=(round(fewest * mean_input), round(most * mean_input)),
        output_tokens=(round(fewest * mean_output), round(most * mean_output)),
        least_s=alone_s and min(alone_s * most / settings.max_concurrency, settings.time_budget_s),
        most_s=settings.time_budget_s,
    )


def _candidate(file: StudyFile, name: str) -> CandidateCheck:
    study, source = file.study, file.source(name)
    warnings: list[str] = []
    estimate = None
    if study.candidates[name].url:
        target = probe_url(file, name)
        engine = f" ({target.engine})" if target.engine else ""
        detail = f"{target.endpoint!r}{engine} answers: one request alone takes about {target.e2e_s:.3g} s"
        warnings += target.warnings
        if source == "url":
            estimate = _estimate(study, target.e2e_s)
            needed = math.ceil(proof_size(study.sla) * target.e2e_s / study.search.time_budget_s)
            if needed > 1:
                warnings.append(
                    f"A proof fits search.time_budget only if concurrency {needed} or more is within the SLA."
                )
    elif source == "launch":
        detail, estimate = f"will start: {with_public_urls(launch_command(file, name))}", _estimate(study, None)
    elif source == "results":
        stored = named_results(file, name)
        detail = f"{len(stored.stages)} {stored.facts.evidence} stages from {stored.facts.started[:10]}"
    else:
        detail = "will be simulated from its profile" if source == "profile" else "will be priced per token"
    return CandidateCheck(name=name, source=source, ok=True, detail=detail, estimate=estimate, warnings=warnings)


def check_study(path: Path, progress: Progress) -> Check:
    file, checks = load_study(path), []
    study = file.study
    for name in study.candidates:
        progress.begin(name)
        progress.tick("checking")
        try:
            checks.append(_candidate(file, name))
        except ServerError as error:
            checks.append(CandidateCheck(name=name, source=file.source(name), ok=False, detail=str(error)))
    return Check(
        study=study.name,
        model=study.model,
        workload=str(study.workload),
        sla=list(map(str, study.sla)),
        traffic=file.forecast,
        exit_status=Exit.DONE if all(check.ok for check in checks) else Exit.SERVER_UNUSABLE,
        warnings=file.warnings,
        candidates=checks,
    )
