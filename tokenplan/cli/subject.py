"""The flags that `bench` and `search` share: which server, what to ask it, and from where."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tokenplan.cli.options import MoreRules, OptionalOut, Sla, Texts, protocol_of, rules_of, workload_of

if TYPE_CHECKING:
    from tokenplan.commands.endpoints import Subject


def _subject(
    url: Annotated[str, Option("--url", metavar="URL", help="The server, like http://127.0.0.1:8000/v1.")],
    more_rules: MoreRules = None,
    sla: Sla = None,
    model: Annotated[str | None, Option(metavar="NAME", help="The model to ask for. Default: the one served.")] = None,
    input_tokens: Annotated[
        str | None, Option(metavar="N", help="Prompt length, as the server counts. Default: 256.")
    ] = None,
    output_tokens: Annotated[str | None, Option(metavar="N", help="Answer length. Default: 128.")] = None,
    prompts: Annotated[Path | None, Option(metavar="FILE", help="Your own prompts, as JSON Lines or ShareGPT.")] = None,
    verbatim: Annotated[
        bool, Option("--verbatim", help="Send them with no fresh opening; repeats may be cached.")
    ] = False,
    shared_prefix: Annotated[int | None, Option(metavar="N", help="Tokens that every prompt starts with.")] = None,
    turns: Annotated[int | None, Option(metavar="N", help="Requests in a conversation, each with its history.")] = None,
    think_time: Annotated[str | None, Option(metavar="TIME", help="A user's pause after each answer.")] = None,
    tokenizer: Annotated[
        str | None, Option(metavar="NAME", help="A tokenizer.json or Hugging Face model. Optional.")
    ] = None,
    workload: Annotated[
        Path | None, Option(metavar="FILE", help="A study's workload block, for distributions and mixes.")
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="For lengths and arrivals, never text.")] = 0,
    protocol: Annotated[
        str | None, Option(metavar="NAME", help="Like anthropic or ollama-chat, or a YAML file. Default: by the URL.")
    ] = None,
    api_key_env: Annotated[
        str | None, Option(metavar="NAME", help="The key's variable. Default: the protocol's, like OPENAI_API_KEY.")
    ] = None,
    header: Annotated[
        Texts, Option("--header", "-H", metavar="'NAME: VALUE'", help="May name a ${VARIABLE}. Repeatable.")
    ] = None,
    extra_body: Annotated[str | None, Option(metavar="JSON", help="More fields for each request.")] = None,
    ca_file: Annotated[Path | None, Option(metavar="FILE", help="Trust this certificate authority too.")] = None,
    force_length: Annotated[bool, Option(help="Ask the server to ignore the end of text.")] = True,
    request_timeout: Annotated[
        str | None, Option(metavar="TIME", help="A request fails after this. Default: 300s.")
    ] = None,
    limit_requests: Annotated[
        int | None, Option(min=1, max=10**9, metavar="N", help="Send no more than this in all.")
    ] = None,
    limit_tokens: Annotated[
        int | None, Option(min=1, max=10**15, metavar="N", help="Likewise, in and out together.")
    ] = None,
    limit_time: Annotated[str | None, Option(metavar="TIME", help="Stop sending after this long.")] = None,
    workers: Annotated[int | None, Option(metavar="N", help="Local Locust workers to start with. Default: 1.")] = None,
    remote_workers: Annotated[int | None, Option(metavar="N", help="Wait for this many `tokenplan worker`s.")] = None,
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Where they connect. Trusted networks only.")
    ] = None,
    web_port: Annotated[int | None, Option(metavar="N", help="Show Locust's web page on this loopback port.")] = None,
    out: OptionalOut = None,
) -> "Subject":
    from tokenplan.cli.options import duration_s
    from tokenplan.commands.endpoints import Subject
    from tokenplan.scenarios.files.settings import parse_option, parse_options
    from tokenplan.scenarios.study.candidate import Limits, parse_variable_name
    from tokenplan.scenarios.study.study import Search
    from tokenplan.scenarios.study.urls import parse_url
    from tokenplan.scenarios.workload.access import parse_body, parse_header
    from tokenplan.servers.endpoint import endpoint_at

    general = rules_of(sla, more_rules)
    asking = {"input_tokens": input_tokens, "output_tokens": output_tokens, "prompts": prompts, "tokenizer": tokenizer}
    talking = {"verbatim": verbatim or None, "shared_prefix": shared_prefix, "turns": turns, "think_time": think_time}
    chosen = workload_of(workload, asking | talking)
    crew = {"workers": workers, "remote_workers": remote_workers, "listen": listen, "web_port": web_port}
    phases = {"request_timeout": request_timeout, "arrival_rate": False, "prefill_decode": False}
    time_s = None if limit_time is None else duration_s("--limit-time", limit_time)
    return Subject(
        endpoint=endpoint_at(
            parse_option("--url", parse_url, url),
            protocol=protocol_of(protocol),
            model=model,
            api_key_env=parse_option("--api-key-env", parse_variable_name, api_key_env) if api_key_env else None,
            headers=[parse_option("--header", parse_header, text) for text in header or ()],
            extra_body=parse_option("--extra-body", parse_body, extra_body) if extra_body else None,
            ca_file=ca_file,
        ),
        workload=chosen,
        rules=parse_option("--sla", lambda _: chosen.rules(general), None),
        settings=parse_options(Search, crew | phases),
        limits=Limits.model_construct(requests=limit_requests, tokens=limit_tokens, time_s=time_s),
        force_length=force_length,
        seed=seed,
        out=out,
    )


def with_subject(command: Callable[..., int]) -> Callable[..., int]:
    """Give a command the shared flags, in place of its first parameter."""
    shared = inspect.signature(_subject).parameters
    own = list(inspect.signature(command).parameters.values())[1:]
    first, *rest = shared.values()
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (first, *own, *rest)]

    @functools.wraps(command)
    def joined(**given: Any) -> int:
        return command(_subject(**{name: given.pop(name) for name in shared}), **given)

    vars(joined)["__signature__"] = inspect.Signature(parameters)
    del vars(joined)["__wrapped__"]
    joined.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return joined
