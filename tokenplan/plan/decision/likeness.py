"""Whether the candidates are alike enough to compare, in what they ran and in what they were asked."""

import re
from collections.abc import Mapping, Sequence

from tokenplan.plan.review.review import Review
from tokenplan.scenarios.records.setups import plain_precision
from tokenplan.scenarios.study.study import Study

_LENGTHS_DIFFER_ABOVE = 1.1

Groups = dict[str, list[str]]  # each value, and the candidates that have it


def _grouped(study: Study, values: Mapping[str, str | None]) -> Groups:
    """Variants go by the name of their candidate."""
    groups: Groups = {}
    for name, value in values.items():
        if value:
            groups.setdefault(value, []).append(study.written(name)[1])
    return groups


def _listed(groups: Groups) -> str:
    return "; ".join(f"{', '.join(dict.fromkeys(names))}: {value}" for value, names in groups.items())


def _weights_differ(weights: Groups) -> bool:
    """Weights go by their digest where they have one, and else by the last part of their name."""
    digests = set()
    names = set()
    for text in weights:
        if digest := re.search(r"\((\w+)\)$", text):
            digests.add(digest[1])
        else:
            names.add(text.rstrip("/").rpartition("/")[2].casefold())
    return len(digests) > 1 or len(names) > 1


def _other_models(study: Study, reviews: Sequence[Review]) -> list[str]:
    fingerprints = {review.name: review.setup.fingerprint for review in reviews}
    models = _grouped(study, {name: seen.get("model") for name, seen in fingerprints.items()})
    weights = _grouped(study, {name: seen.get("weights") for name, seen in fingerprints.items()})
    precisions = _grouped(
        study, {name: plain_precision(seen.get("precision") or "") for name, seen in fingerprints.items()}
    )
    warnings = []
    if len(models) > 1:
        warnings.append(f"The candidates name different models ({_listed(models)}).")
    elif _weights_differ(weights):
        warnings.append(f"The candidates loaded different weights ({_listed(weights)}).")
    if len(precisions) > 1:
        warnings.append(f"The candidates run at different precisions ({_listed(precisions)}).")
    if warnings and study.parity is None:
        warnings[-1] += " Only speed and cost are compared; a parity block would compare their answers."
    return warnings


def _mean_lengths(review: Review) -> tuple[float, float] | None:
    """Returns those of the stage with the most requests, or else those that its profile was fitted to."""
    stage = max(review.projection.capacity.observed.stages, key=lambda stage: stage.requests.ok, default=None)
    if stage and stage.mean_input_tokens and stage.mean_output_tokens:
        return stage.mean_input_tokens, stage.mean_output_tokens
    return review.setup.fitted_lengths


def _other_workloads(study: Study, reviews: Sequence[Review]) -> list[str]:
    lengths = {}
    for review in reviews:
        if means := _mean_lengths(review):
            lengths[review.name] = means
    prompts_and_answers = zip(*lengths.values(), strict=True)
    if not any(max(means) > _LENGTHS_DIFFER_ABOVE * min(means) for means in prompts_and_answers):
        return []
    texts = {name: f"{prompt:,.0f} tokens in, {answer:,.0f} out" for name, (prompt, answer) in lengths.items()}
    return [f"The candidates were measured on different workloads ({_listed(_grouped(study, texts))})."]


def unlike(study: Study, reviews: Sequence[Review]) -> list[str]:
    """Returns what a reader must know before comparing. The rest of a fingerprint is meant to differ."""
    return _other_models(study, reviews) + _other_workloads(study, reviews)
