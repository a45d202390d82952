"""Warnings for evidence that is not quite of what the study plans."""

from tokenplan.inputs.case import Deployment, Requirements
from tokenplan.plan.findings import Finding, PoorFit
from tokenplan.scenarios.profile import Profile


def poor_fit(profile: Profile) -> list[Finding]:
    flaw = profile.fit.flaw if profile.fit else None
    return [PoorFit(flaw)] if flaw else []


def other_engine(deployment: Deployment, engine: str | None) -> list[str]:
    if deployment.engine is None or deployment.engine.casefold() == (engine or "").casefold():
        return []
    return [
        f"The timings come from {engine or 'an unknown engine'}, but the plan is for {deployment.engine}, "
        "which may be faster or slower."
    ]


def outside_the_fit(profile: Profile, requirements: Requirements, deployment: Deployment) -> list[str]:
    fit = profile.fit
    if fit is None:
        return []
    warnings = []
    if fit.model not in (None, deployment.model):
        warnings.append(f"The profile was fitted to {fit.model}, not {deployment.model}, so its timings may not apply.")
    return warnings + fit.outside(*requirements.mean_lengths)


def uncounted_prompts(requirements: Requirements) -> list[str]:
    if requirements.own_prompts and not requirements.has_tokenizer:
        return [
            "Your prompts' lengths are estimated at four bytes a token; set workload.tokenizer to count them exactly."
        ]
    return []
