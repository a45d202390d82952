"""Proof of what ran, in sentences and tables: variants, start-up, parity and fingerprints."""

from tokenplan.report.sections import telemetry, wording
from tokenplan.report.sections.wording import UNKNOWN, Sheet, count, figure
from tokenplan.scenarios.records.setups import ASPECTS
from tokenplan.scenarios.study.variants import SIZES
from tokenplan.schema.documents import CandidatePlan, Ranking

_IGNORES = {
    "cap": "goes beyond the asked length",
    "forced_length": "cannot be made to reach the asked length",
    "token_counts": "gives no token counts",
}
_COLLECTIVES = (
    "Efficiency is throughput a device, over that of the same tuning on the fewest devices, where both limits were "
    "found. It holds every cost of scaling together: collectives are not timed on their own."
)


def variant_sheets(ranking: Ranking) -> list[Sheet]:
    sheets = []
    for name in dict.fromkeys(plan.variant_of for plan in ranking.candidates if plan.variant_of):
        family = [plan for plan in ranking.candidates if plan.variant_of == name]
        family.sort(key=lambda plan: plan.variant_rank or len(ranking.candidates) + 1)
        scales = bool(family[0].settings.keys() & set(SIZES))
        rows = [
            [
                plan.name,
                plan.verdict,
                ("≥ " if plan.variant_rank and not plan.limit_found else "")
                + figure(plan.output_tokens_per_s_per_device),
                wording.batch(plan),
                count(plan.engine_batch),
                *[f"{plan.scaling_efficiency:.0%}" if plan.scaling_efficiency else UNKNOWN] * scales,
            ]
            for plan in family
        ]
        headings = ["Variant", "Verdict", "Tokens/s\na device", "Client's\nconcurrency", "Engine's\nbatch"]
        title = f"Variants of {name}, by throughput within the SLA"
        sheets.append(Sheet(title, headings + ["Efficiency"] * scales, rows, [_COLLECTIVES] * scales))
    return sheets


def _startup(plan: CandidatePlan) -> str | None:
    if (startup := plan.startup) is None:
        return None
    parts = {"downloading": startup.download_s, "loading": startup.load_s, "compiling": startup.compile_s}
    told = ", ".join(f"{figure(value, 2)} s {name}" for name, value in parts.items() if value is not None)
    first = f", and gave its first token {figure(startup.first_token_s, 2)} s later" if startup.first_token_s else ""
    counted = f" Of those, its log counts {told}." if told else ""
    return f"It was ready {figure(startup.ready_s, 2)} s after its start{first}.{counted}"


def sentences(plan: CandidatePlan) -> list[str]:
    together = plan.replicas_under_test or 1
    ignored = [_IGNORES[name] for name, honoured in plan.honours.items() if honoured is False and name in _IGNORES]
    texts = [
        together > 1 and f"{together} replicas shared the load. Stages are of them all, and the plan's figures of one.",
        _startup(plan),
        plan.stages and telemetry.energy(max(plan.stages, key=lambda stage: stage.requests.ok)),
        ignored and f"The probe found that it {', and '.join(ignored)}.",
        (plan.audit or (plan.source != "api" and plan.stages and plan.evidence == "measured"))
        and telemetry.audit_sentence(plan.audit),
        plan.parity and f"Parity: {plan.parity.verdict}; {plan.parity.reason}.",
    ]
    if plan.parity and plan.parity.verdict != "pass":
        texts += [
            f"Asked “{one.prompt}”, it said “{one.answered}”, not “{one.expected}”." for one in plan.parity.examples
        ]
    return [text for text in texts if isinstance(text, str)]


def fingerprint(plan: CandidatePlan) -> list[tuple[str, str]]:
    known = [(aspect.replace("_", " "), own) for aspect in ASPECTS if (own := plan.fingerprint.get(aspect))]
    unknown = [aspect.replace("_", " ") for aspect in ASPECTS if not plan.fingerprint.get(aspect)]
    return known + [("unknown", ", ".join(unknown))] * bool(unknown)
