"""What else decides a candidate's measurement, beside what its folder's key holds.

The key is a stored format, and cannot take these in. Each is kept in the folder as a short hash. No secret goes into
one, so a key can be rotated without a new load test.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from urllib.parse import parse_qsl, urlsplit

from tokenplan.loadgen.results.folder import SetupHashes
from tokenplan.scenarios.secrets import VARIABLE, is_credential
from tokenplan.scenarios.study.candidate import Candidate
from tokenplan.scenarios.workload.workload import Workload


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def _routing_in(url: str) -> dict[str, object]:
    """Returns the parts of a URL that are never shown, and that a gateway may route by."""
    parts = urlsplit(url)
    query = [(name, value) for name, value in parse_qsl(parts.query, keep_blank_values=True) if not is_credential(name)]
    # A user with no password is itself a token.
    return {"query": sorted(query), "user": parts.username if parts.password else None}


def _routing_variables(headers: Mapping[str, str]) -> list[str]:
    """Returns the environment variables that headers are filled from, other than those that hold keys."""
    names = [name for header, text in headers.items() if not is_credential(header) for name in VARIABLE.findall(text)]
    return sorted({name for name in names if not is_credential(name)})


def _of_urls(urls: Sequence[str]) -> SetupHashes:
    return {"urls": _hash(list(map(_routing_in, urls)))}


def setup_of_workload(workload: Workload) -> SetupHashes:
    """Its signature has only the median and the P99 of the answers to the user's own prompts."""
    stated = [part.output_tokens for part in workload.classes if part.prompts and part.output_tokens]
    return {"answer_lengths": _hash([length.model_dump(exclude_none=True) for length in stated])}


def setup_of_candidate(candidate: Candidate, workload: Workload) -> SetupHashes:
    """A variable that is not set is left out, so that `plan` finds a measurement without the run's environment."""
    setup = setup_of_workload(workload) | _of_urls(candidate.urls[: candidate.under_test])
    if candidate.urls:
        setup["api_key_env"] = _hash(candidate.api_key_env)  # another key may be another account, or another route
    for name in _routing_variables(candidate.headers):
        if value := os.environ.get(name, "").strip():
            setup[f"${name}"] = _hash(value)
    return setup


def setup_of_drills(candidate: Candidate) -> SetupHashes:
    return _of_urls([*candidate.drill.urls, *candidate.drill.failover_urls])


def has_unrecorded_parts(candidate: Candidate) -> bool:
    """Returns whether a folder from before these hashes cannot show that it is of this candidate's server."""
    has_a_query = any(_routing_in(url)["query"] for url in candidate.urls)
    return has_a_query or bool(_routing_variables(candidate.headers))
