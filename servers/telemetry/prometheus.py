"""An engine's own counters, from its Prometheus page. What the page lacks is unknown, never zero."""

import math
import threading
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

from tokenplan.scenarios.stages import TokenTotals
from tokenplan.servers.control import get_page, http_client
from tokenplan.servers.endpoint import Endpoint

_RUNNING = ("vllm:num_requests_running", "sglang:num_running_reqs", "llamacpp:requests_processing")
_INPUT = ("vllm:prompt_tokens_total",)
_OUTPUT = ("vllm:generation_tokens_total",)
_CACHE_HITS = ("vllm:prefix_cache_hits_total",)
_CACHE_QUERIES = ("vllm:prefix_cache_queries_total",)
_SERIES = (_RUNNING, _INPUT, _OUTPUT, _CACHE_HITS, _CACHE_QUERIES)
_POLL_EVERY_S = 1.0


@dataclass(frozen=True)
class EngineState:
    running: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_hits: int | None = None
    cache_queries: int | None = None


def parse_page(page: str) -> EngineState:
    """Sums each series over its labels, since one endpoint may hide several engines."""
    wanted = "\n".join(line for line in page.splitlines() if line.startswith(sum(_SERIES, ())))
    try:
        samples = [sample for family in text_string_to_metric_families(wanted) for sample in family.samples]
    except ValueError:
        return EngineState()

    def total(names: tuple[str, ...]) -> int | None:
        values = [sample.value for sample in samples if sample.name in names]
        return round(sum(values)) if values and math.isfinite(sum(values)) else None

    return EngineState(*map(total, _SERIES))


class EngineWatch:
    """Follows the page through one stage."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.peak_running: int | None = None
        self.totals: TokenTotals | None = None
        self.cache_share: float | None = None
        self._url = endpoint.url("/metrics", from_root=True)
        self._client = http_client(endpoint, timeout=2)
        self._stop = threading.Event()
        self._before = self._read()
        self._poller = threading.Thread(target=self._poll, daemon=True)
        self._poller.start()

    def _read(self) -> EngineState:
        return parse_page((get_page(self._client, self._url) or b"").decode(errors="replace"))

    def _poll(self) -> None:
        while self._before.running is not None and not self._stop.wait(_POLL_EVERY_S):
            if running := self._read().running:
                self.peak_running = max(self.peak_running or 0, running)

    def close(self) -> None:
        self._stop.set()
        self._poller.join()
        before = self._before
        if before.input_tokens is not None and before.output_tokens is not None:
            after = self._read()
            if after.input_tokens is not None and after.output_tokens is not None:
                rise = (after.input_tokens - before.input_tokens, after.output_tokens - before.output_tokens)
                # Counters fall when an engine restarts, and then say nothing about the stage.
                self.totals = TokenTotals(*rise) if min(rise) >= 0 else None
            if before.cache_hits is not None and after.cache_hits is not None:
                queries = (after.cache_queries or 0) - (before.cache_queries or 0)
                self.cache_share = (after.cache_hits - before.cache_hits) / queries if queries > 0 else None
        self._client.close()
