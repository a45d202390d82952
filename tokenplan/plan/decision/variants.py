"""A candidate's variants against each other, by what each device serves within the SLA."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenplan.plan.review.review import Review
from tokenplan.plan.verdict import judge
from tokenplan.scenarios.study.study import Study
from tokenplan.scenarios.study.variants import SIZES


@dataclass(frozen=True)
class Efficiency:
    tokens_per_s_per_device: float | None = None  # of output, within the SLA
    variant_rank: int | None = None
    scaling: float | None = None  # against the variant with the same tuning on the fewest devices


@dataclass(frozen=True)
class _Variant:
    family: str
    tuning: dict[str, int]  # its settings, apart from those that change its size
    is_resized: bool
    devices: int
    per_device: float
    limit_found: bool


def _per_device(review: Review) -> float | None:
    account = review.projection.costs.account
    if account and account.first_month.output_tokens_per_s and account.first_month.devices_per_replica:
        return account.first_month.output_tokens_per_s / account.first_month.devices_per_replica
    return None


def _variant(study: Study, review: Review) -> _Variant | None:
    """Returns None for a candidate that is no variant, or that missed the SLA."""
    candidate = study.candidates[review.name]
    per_device = _per_device(review)
    if candidate.variant is None or not per_device or judge(review.findings).verdict == "fail":
        return None
    family, settings = candidate.variant
    facts = review.projection.evidence.facts
    return _Variant(
        family=family,
        tuning={key: value for key, value in settings.items() if key not in SIZES},
        is_resized=any(key in SIZES for key in settings),
        devices=candidate.devices_per_replica * (facts.replicas if facts else 1),
        per_device=per_device,
        limit_found=bool(review.projection.capacity.batch.found),
    )


def _among_its_family(variant: _Variant, variants: Sequence[_Variant]) -> Efficiency:
    family = [other for other in variants if other.family == variant.family]
    better = [other for other in family if other.per_device > variant.per_device]
    smallest = min((other for other in family if other.tuning == variant.tuning), key=lambda other: other.devices)
    # How well it scales is unknown unless both searches reached their limit.
    is_known = variant.is_resized and variant.limit_found and smallest.limit_found
    scaling = variant.per_device / smallest.per_device if is_known else None
    return Efficiency(variant.per_device, len(better) + 1, scaling)


def efficiencies(study: Study, reviews: Sequence[Review]) -> dict[str, Efficiency]:
    variants = {}
    for review in reviews:
        if variant := _variant(study, review):
            variants[review.name] = variant
    alone = {review.name: Efficiency(_per_device(review)) for review in reviews}
    return alone | {name: _among_its_family(variant, list(variants.values())) for name, variant in variants.items()}
