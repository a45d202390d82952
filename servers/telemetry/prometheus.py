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

from tokenplan.scenarios.records.telemetry import KvCache
from tokenplan.servers.control import get_page, http_client
from tokenplan.servers.telemetry.sampling import Opened, SourceUnreadable
from tokenplan.servers.telemetry.settings import Page

_TIMEOUT_S = 10  # llama.cpp answers only between two steps
_SERIES_NAME = re.compile(r"[\w:]+")
_LARGEST_VALUE = 1e18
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
    kv_cache: KvCache | None = None


def _histogram(figure: str, series: str) -> dict[str, str]:
    return {f"{figure}_sum_s": f"{series}_sum", f"{figure}_count": f"{series}_count"}


_USUAL = {
    "input_tokens": "prompt_tokens_total",
    "output_tokens": "generation_tokens_total",
    **_histogram("ttft", "time_to_first_token_seconds"),
    **_histogram("e2e", "e2e_request_latency_seconds"),
}
# For each server, the prefix of its series, and the series that give each field of EngineState:
#   "a|b"  the first of the two that is on the page
#   "a+b"  their sum
#   "a/b"  the samples of a that have a label whose value is b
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
            **_histogram("e2e", "request_duration"),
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
            **_histogram("ttft", "time_to_first_token"),
            **_histogram("e2e", "time_per_request"),
        },
    ),
}
_WANTED = {
    prefix + name.partition("/")[0]
    for prefix, series in _SERVERS.values()
    for names in series.values()
    for name in re.split(r"[|+]", names)
}
_VLLM_CACHE = "vllm:cache_config_info"
_SGLANG_CACHE = "sglang:max_total_num_tokens"
# These set their gauges at an engine step, so an idle server may still show its last batch.
LINGERING = ("SGLang", "trtllm-serve", "Triton")


def samples_of(page: str, names: Collection[str]) -> dict[str, list[Sample]]:
    """Returns the samples of these series. It parses line by line, so that a bad line spoils only its own series."""
    samples: dict[str, list[Sample]] = defaultdict(list)
    for line in page.splitlines():
        match = _SERIES_NAME.match(line)
        if match is None or match[0] not in names:
            continue
        name = match[0]
        try:
            samples[name] += [sample for family in text_string_to_metric_families(line) for sample in family.samples]
        except (ValueError, IndexError):
            samples[name].append(Sample(name, {}, math.nan))
    return dict(samples)


def _values_by_engine(samples: dict[str, list[Sample]], prefix: str, figure: str, terms: str) -> list[list[float]]:
    """Returns the values of the series "a+b", grouped so that each group repeats one series of one engine."""
    repeating_labels = (_RANKS | {"priority"}) if figure in GAUGES else _RANKS
    groups = defaultdict(list)
    for term in terms.split("+"):
        name, _, wanted_label = term.partition("/")
        for sample in samples.get(prefix + name, ()):
            if wanted_label and wanted_label not in sample.labels.values():
                continue
            engine = frozenset((key, value) for key, value in sample.labels.items() if key not in repeating_labels)
            groups[name, engine].append(sample.value)
    return list(groups.values())


def _over_engines(figure: str, groups: list[list[float]]) -> float | None:
    """Adds up the counts of the engines behind one page, or averages their shares. A bad value makes it unknown."""
    if not all(0 <= value < _LARGEST_VALUE for group in groups for value in group):
        return None
    values = [max(group) for group in groups]
    if figure not in SHARES:
        return sum(values)
    return fmean(values) if max(values) <= 1 else None


def _read_figure(samples: dict[str, list[Sample]], prefix: str, figure: str, alternatives: str) -> float | None:
    for terms in alternatives.split("|"):
        if groups := _values_by_engine(samples, prefix, figure, terms):
            return _over_engines(figure, groups)
    return None


def _whole(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[1-9][0-9]{0,8}", text) else None


def _kv_cache(samples: dict[str, list[Sample]]) -> KvCache | None:
    """vLLM's count of blocks is of all the engines behind a page, and newer releases also give the tokens of one."""
    if sizes := [sample.value for sample in samples.get(_SGLANG_CACHE, ())]:
        return KvCache(_whole(f"{min(sizes):.0f}"))
    if _VLLM_CACHE not in samples:
        return None
    labels = samples[_VLLM_CACHE][0].labels
    block_tokens = _whole(labels.get("block_size"))
    blocks = (_whole(labels.get("num_gpu_blocks")) or 0) // len(samples[_VLLM_CACHE])
    tokens = _whole(labels.get("kv_cache_size_tokens")) or _whole(str(blocks * (block_tokens or 0)))
    return KvCache(tokens, block_tokens, labels.get("enable_prefix_caching") == "True")


def parse_page(page: str) -> EngineState:
    """Reads a page as that of the server whose series give the most figures."""
    samples = samples_of(page, _WANTED | {_VLLM_CACHE, _SGLANG_CACHE})
    best = EngineState()
    most_known = 0
    for server, (prefix, series) in _SERVERS.items():
        figures = {figure: _read_figure(samples, prefix, figure, names) for figure, names in series.items()}
        known = [value for value in figures.values() if value is not None]
        if len(known) > most_known:
            best = EngineState(server=server, kv_cache=_kv_cache(samples), **figures)
            most_known = len(known)
    return best


def fetch(client: httpx.Client, url: str) -> str:
    body = get_page(client, url)
    if body is None:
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
        state = parse_page(text)
        if state.server is None:
            raise SourceUnreadable(f"it has no series of {', '.join(_SERVERS)}")
        return state

    with client_for(page) as client:
        yield read
