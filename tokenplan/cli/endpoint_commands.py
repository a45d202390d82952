"""The commands that load one endpoint."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tokenplan.cli.options import Json, OptionalOut
from tokenplan.scenarios import units
from tokenplan.scenarios.errors import InputError

if TYPE_CHECKING:
    from tokenplan.endpoints import Subject

_MAX_USERS = 16_384
_MAX_RATE = 100_000
_MAX_TOKENS = 10_000_000

Url = Annotated[str, Option("--url", metavar="URL", help="An OpenAI-compatible server, like http://127.0.0.1:8000/v1.")]
Model = Annotated[str | None, Option(metavar="NAME", help="The model to ask for. Default: the one served.")]
Sla = Annotated[list[str] | None, Option(metavar="RULE...", help='Rules like "ttft p99 <= 500ms".')]
MoreRules = Annotated[list[str] | None, Argument(hidden=True, metavar="RULE")]
InputTokens = Annotated[int, Option(min=1, max=_MAX_TOKENS, metavar="N", help="Prompt length, as the server counts.")]
OutputTokens = Annotated[int, Option(min=1, max=_MAX_TOKENS, metavar="N", help="Answer length.")]
Workers = Annotated[int, Option(min=1, max=64, metavar="N", help="Locust worker processes.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="For arrivals. Prompts are always fresh.")]
Protocol = Annotated[str | None, Option(metavar="NAME", help="openai-chat (the default) or openai-completions.")]
KeyEnv = Annotated[str | None, Option(metavar="NAME", help="The variable that holds the key. Default: OPENAI_API_KEY.")]
Force = Annotated[bool, Option(help="Ask the server to ignore the end of text.")]
Timeout = Annotated[str, Option(metavar="TIME", help="A request fails after this long.")]


def _duration_s(flag: str, text: str) -> float:
    from tokenplan.scenarios.settings import parse_option

    return parse_option(flag, lambda value: units.positive(units.seconds(value)), text)


def _users(text: object) -> int:
    if not str(text).strip().isdecimal() or not 1 <= int(str(text)) <= _MAX_USERS:
        raise ValueError(f'"{text}" is not a whole number from 1 to {_MAX_USERS:,}; write it like 8 or 1,8,64')
    return int(str(text))


def _rate(text: object) -> float:
    if not 0 < (rate := units.per_second(text)) <= _MAX_RATE:
        raise ValueError(f'"{text}" must be above 0 and at most {_MAX_RATE:,}/s')
    return rate


def _subject(
    *,
    url: str,
    model: str | None,
    protocol: str | None,
    api_key_env: str | None,
    sla: list[str] | None,
    more_rules: list[str] | None,
    tokens: tuple[int, int],
    force_length: bool,
    seed: int,
    out: Path | None,
    **settings: float,
) -> "Subject":
    from tokenplan.endpoints import Subject
    from tokenplan.scenarios.settings import parse_option
    from tokenplan.scenarios.sla import parse_rule
    from tokenplan.scenarios.study import Search, parse_url, parse_variable_name
    from tokenplan.scenarios.workload import Workload
    from tokenplan.servers.endpoint import endpoint_at

    if more_rules and not sla:
        raise InputError("a value has no flag before it; lists take commas and no spaces, like --concurrency 1,8")
    rules = [rule for text in [*(sla or ()), *(more_rules or ())] for rule in text.split(",")]
    variable = parse_option("--api-key-env", parse_variable_name, api_key_env) if api_key_env else None
    return Subject(
        endpoint=endpoint_at(
            parse_option("--url", parse_url, url), protocol=protocol, model=model, api_key_env=variable
        ),
        workload=Workload.model_validate({"input_tokens": tokens[0], "output_tokens": tokens[1]}),
        rules=[parse_option("--sla", parse_rule, rule) for rule in rules],
        settings=Search().model_copy(update=settings),
        force_length=force_length,
        seed=seed,
        out=out,
    )


def bench(
    url: Url,
    more_rules: MoreRules = None,
    concurrency: Annotated[str | None, Option(metavar="N,...", help="Users in a closed loop. Default: 1.")] = None,
    rate: Annotated[str | None, Option(metavar="RATE,...", help="Poisson arrivals, like 5/s.")] = None,
    requests: Annotated[int | None, Option(min=1, max=10**7, metavar="N", help="Exactly N, with no warm-up.")] = None,
    duration: Annotated[str | None, Option(metavar="TIME", help="A window after warm-up. Default: 30s.")] = None,
    sla: Sla = None,
    model: Model = None,
    input_tokens: InputTokens = 256,
    output_tokens: OutputTokens = 128,
    workers: Workers = 1,
    seed: Seed = 0,
    protocol: Protocol = None,
    api_key_env: KeyEnv = None,
    force_length: Force = True,
    request_timeout: Timeout = "300s",
    out: OptionalOut = None,
    as_json: Json = False,
) -> int:
    """Hold fixed loads on one endpoint."""
    from tokenplan import endpoints
    from tokenplan.cli.output import TerminalProgress, show
    from tokenplan.report.terminal import show_bench
    from tokenplan.scenarios.settings import parse_option

    if concurrency is not None and rate is not None:
        raise InputError("give --concurrency or --rate, not both")
    if requests is not None and duration is not None:
        raise InputError("give --requests or --duration, not both")
    rates = [] if rate is None else [parse_option("--rate", _rate, part) for part in rate.split(",")]
    levels = "1" if concurrency is None else concurrency
    users = [] if rates else [parse_option("--concurrency", _users, part) for part in levels.split(",")]
    duration_s = None if requests else _duration_s("--duration", "30s" if duration is None else duration)
    subject = _subject(
        url=url,
        model=model,
        protocol=protocol,
        api_key_env=api_key_env,
        sla=sla,
        more_rules=more_rules,
        tokens=(input_tokens, output_tokens),
        force_length=force_length,
        seed=seed,
        out=out,
        workers=workers,
        request_timeout_s=_duration_s("--request-timeout", request_timeout),
    )
    with TerminalProgress() as progress:
        result = endpoints.bench(
            subject, progress, concurrencies=users, rates=rates, requests=requests, duration_s=duration_s
        )
    show(result, as_json, show_bench)
    return result.exit_status


def search(
    url: Url,
    sla: Sla,
    more_rules: MoreRules = None,
    max_concurrency: Annotated[int, Option(min=1, max=_MAX_USERS, metavar="N", help="The top level to try.")] = 512,
    time_budget: Annotated[str, Option(metavar="TIME", help="Stop after this much load, proven or not.")] = "30min",
    model: Model = None,
    input_tokens: InputTokens = 256,
    output_tokens: OutputTokens = 128,
    workers: Workers = 1,
    seed: Seed = 0,
    protocol: Protocol = None,
    api_key_env: KeyEnv = None,
    force_length: Force = True,
    request_timeout: Timeout = "300s",
    out: OptionalOut = None,
    as_json: Json = False,
) -> int:
    """Find one endpoint's largest concurrency within an SLA."""
    from tokenplan.cli.output import TerminalProgress, show
    from tokenplan.endpoints import search_endpoint
    from tokenplan.report.terminal import show_bench

    subject = _subject(
        url=url,
        model=model,
        protocol=protocol,
        api_key_env=api_key_env,
        sla=sla,
        more_rules=more_rules,
        tokens=(input_tokens, output_tokens),
        force_length=force_length,
        seed=seed,
        out=out,
        workers=workers,
        request_timeout_s=_duration_s("--request-timeout", request_timeout),
        max_concurrency=max_concurrency,
        time_budget_s=_duration_s("--time-budget", time_budget),
    )
    with TerminalProgress() as progress:
        result = search_endpoint(subject, progress)
    show(result, as_json, show_bench)
    return result.exit_status
