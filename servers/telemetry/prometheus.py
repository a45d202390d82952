"""An engine's own gauges and counters, from its Prometheus page. What the page lacks is unknown, never zero."""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean

import httpx
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from tokenplan.servers.control import get_page, http_client
from tokenplan.servers.telemetry.sampling import Opened, SourceUnreadable
from tokenplan.servers.telemetry.settings import Page

_TIMEOUT_S = 10  # llama.cpp answers only between two steps
_NAME = re.compile(r"[\w:]*")
SHARES = ("kv_share", "batch_share")
GAUGES = ("queue", "running", *SHARES)
# SGLang's ranks of one scheduler repeat its figures, and it gives each priority's part beside a gauge's total.
_RANKS = {"tp_rank", "pp_rank", "moe_ep_rank"}


@dataclass(frozen=True, kw_only=True)
class EngineState:
    server: str | None = None
    queue: float | None = None
    running: float | None = None
    kv_share: float | None = None
    batch_share: float | None = None
    preemptions: float | None = None
    cache_hits: float | None = None
    cache_queries: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    ttft_sum_s: float | None = None
    ttft_count: float | None = None
    e2e_sum_s: float | None = None
    e2e_count: float | None = None


def _histograms(**names: str) -> dict[str, str]:
    parts = (("sum_s", "sum"), ("count", "count"))
    return {f"{figure}_{ours}": f"{name}_{theirs}" for figure, name in names.items() for ours, theirs in parts}


_USUAL = {
    "input_tokens": "prompt_tokens_total",
    "output_tokens": "generation_tokens_total",
    **_histograms(ttft="time_to_first_token_seconds", e2e="e2e_request_latency_seconds"),
}
# Each server's prefix and series. Of "a|b" the first that is there counts, "a+b" adds, and "a/b" has the label value b.
_SERVERS = {
    "vLLM": (
        "vllm:",
        _USUAL
        | {
            "queue": "num_requests_waiting",
            "running": "num_requests_running",
            "kv_share": "kv_cache_usage_perc|gpu_cache_usage_perc",
            "preemptions": "num_preemptions_total",
            "cache_hits": "prefix_cache_hits_total|gpu_prefix_cache_hits_total",
            "cache_queries": "prefix_cache_queries_total|gpu_prefix_cache_queries_total",
        },
    ),
    "SGLang": (
        "sglang:",
        _USUAL
        | {
            "queue": "num_queue_reqs",
            "running": "num_running_reqs",
            "kv_share": "token_usage",
            "preemptions": "num_retracted_requests_total",
            "cache_hits": "cached_tokens_total",
            "cache_queries": "prompt_tokens_total",
        },
    ),
    "trtllm-serve": (
        "trtllm_",
        _USUAL
        | {
            "queue": "num_requests_waiting",
            "running": "num_requests_running",
            "kv_share": "kv_cache_utilization",
            "cache_hits": "prompt_cached_tokens_total",
            "cache_queries": "prompt_tokens_total",
        },
    ),
    "TGI": (
        "tgi_",
        {
            "queue": "queue_size",
            "running": "batch_current_size",
            "input_tokens": "request_input_length_sum",
            "output_tokens": "request_generated_tokens_sum",
            **_histograms(e2e="request_duration"),
        },
    ),
    "Triton": (
        "nv_",
        {
            "queue": "trt_llm_request_metrics/waiting|inference_pending_request_count",
            "running": "trt_llm_request_metrics/scheduled",
            "kv_share": "trt_llm_kv_cache_block_metrics/fraction",
        },
    ),
    # Its prompt_tokens_total leaves out cached tokens, so it is not our count of input.
    "llama.cpp": (
        "llamacpp:",
        {
            "queue": "requests_deferred",
            "running": "requests_processing",
            "kv_share": "kv_cache_usage_ratio",
            "output_tokens": "tokens_predicted_total",
        },
    ),
    "JetStream": (
        "jetstream_",
        {
            "queue": "prefill_backlog_size+transfer_backlog_size+generate_backlog_size",
            "batch_share": "slots_used_percentage",  # from 0 to 1
            "input_tokens": "request_input_length_sum",
            "output_tokens": "request_output_length_sum",
            **_histograms(ttft="time_to_first_token", e2e="time_per_request"),
        },
    ),
}
_WANTED = {
    prefix + name.partition("/")[0]
    for prefix, series in _SERVERS.values()
    for names in series.values()
    for name in re.split(r"[|+]", names)
}
# These set their gauges at an engine step, so an idle server may still show its last batch.
LINGERING = ("SGLang", "trtllm-serve", "Triton")


def samples_of(page: str, names: Collection[str]) -> dict[str, list[Sample]]:
    """Line by line, so that a series that cannot be read spoils only itself."""
    found: dict[str, list[Sample]] = defaultdict(list)
    for line in page.splitlines():
        if (start := _NAME.match(line)) and (name := start[0]) in names:
            try:
                found[name] += [sample for family in text_string_to_metric_families(line) for sample in family.samples]
            except (ValueError, IndexError):
                found[name].append(Sample(name, {}, math.nan))
    return dict(found)


def _value(samples: dict[str, list[Sample]], prefix: str, figure: str, names: str) -> float | None:
    """One endpoint may hide several engines: their counts add up, and their shares are averaged."""
    repeated = _RANKS | {"priority"} if figure in GAUGES else _RANKS
    for choice in names.split("|"):
        engines = defaultdict(list)
        for name, _, label in (part.partition("/") for part in choice.split("+")):
            for sample in samples.get(prefix + name, ()):
                if not label or label in sample.labels.values():
                    engine = frozenset(pair for pair in sample.labels.items() if pair[0] not in repeated)
                    engines[name, engine].append(sample.value)
        if engines:
            if not all(0 <= value < 1e18 for values in engines.values() for value in values):
                return None
            each = list(map(max, engines.values()))
            return sum(each) if figure not in SHARES else fmean(each) if max(each) <= 1 else None
    return None


def parse_page(page: str) -> EngineState:
    samples = samples_of(page, _WANTED)
    read = {
        server: {figure: _value(samples, prefix, figure, names) for figure, names in series.items()}
        for server, (prefix, series) in _SERVERS.items()
    }
    known = {server: sum(value is not None for value in values.values()) for server, values in read.items()}
    server = max(known, key=known.__getitem__)
    return EngineState(server=server, **read[server]) if known[server] else EngineState()


def fetch(client: httpx.Client, url: str) -> str:
    if (body := get_page(client, url)) is None:
        raise SourceUnreadable("it did not answer with a page; check the URL, and that the server's metrics are on")
    return body.decode(errors="replace")


def client_for(page: Page) -> httpx.Client:
    return http_client(page.access, timeout=_TIMEOUT_S)


@contextlib.contextmanager
def engine_source(page: Page) -> Opened[EngineState]:
    url = page.url

    def read() -> EngineState:
        nonlocal url
        text = fetch(client, url)
        if text.startswith("[") and "/prometheus/" not in url:  # trtllm-serve's /metrics is JSON
            url = "/prometheus/metrics".join(url.rsplit("/metrics", 1))
            text = fetch(client, url)
        if (state := parse_page(text)).server is None:
            raise SourceUnreadable(f"it has no series of {', '.join(_SERVERS)}")
        return state

    with client_for(page) as client:
        yield read
