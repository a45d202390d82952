"""The load flags of `vllm bench serve`, as the flags of `bench` that mean the same."""

import re
from dataclasses import replace

from tokenplan.commands.flags.loads import BenchLoadFlags
from tokenplan.commands.flags.shared import parse_rate, parse_users
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import parse_option


def _refuse_both(alias: str, flag: str, flags_value: object) -> None:
    if flags_value is not None:
        raise InputError(f"{alias}: is another name for {flag}; give one of them")


def _with_rate(flags: BenchLoadFlags, request_rate: str) -> BenchLoadFlags:
    """vLLM takes a bare number of requests a second, and its scripts write it with any number of decimals."""
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", request_rate):
        return replace(flags, rate=request_rate)
    rate = f"{float(request_rate):.12g}/s"
    parse_option("--request-rate", parse_rate, rate)
    return replace(flags, rate=rate)


def _with_cap(flags: BenchLoadFlags, max_concurrency: str) -> BenchLoadFlags:
    """Beside arrivals it is a cap on the requests in flight. Alone it is the load itself."""
    if flags.rate is None and flags.trace is None:
        _refuse_both("--max-concurrency", "--concurrency", flags.concurrency)
        return replace(flags, concurrency=max_concurrency)
    _refuse_both("--max-concurrency", "--max-in-flight", flags.max_in_flight)
    return replace(flags, max_in_flight=parse_option("--max-concurrency", parse_users, max_concurrency))


def with_vllm_flags(
    flags: BenchLoadFlags, *, num_prompts: int | None, request_rate: str | None, max_concurrency: str | None
) -> BenchLoadFlags:
    if num_prompts is not None:
        _refuse_both("--num-prompts", "--requests", flags.requests)
        flags = replace(flags, requests=num_prompts)
    is_all_at_once = (request_rate or "").lower() in ("inf", "infinity")
    if request_rate is not None:
        _refuse_both("--request-rate", "--rate", flags.rate)
        if not is_all_at_once:
            flags = _with_rate(flags, request_rate)
    if max_concurrency is not None:
        flags = _with_cap(flags, max_concurrency)
    if is_all_at_once and flags.concurrency is None:
        if flags.requests is None:
            raise InputError("--request-rate: inf sends all at once, so give --num-prompts or --max-concurrency")
        flags = replace(flags, concurrency=str(parse_option("--num-prompts", parse_users, flags.requests)))
    return flags
