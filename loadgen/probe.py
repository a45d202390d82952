"""A few real requests before any load: is the server usable, what does it accept, and how does it count?"""

import time
from dataclasses import dataclass

import httpx
import msgspec

from tokenplan.loadgen.exchange import Exchange
from tokenplan.loadgen.portable import CONNECT_TIMEOUT_S, PortableTransport
from tokenplan.loadgen.prompts import PromptWriter, TokenScale
from tokenplan.scenarios.errors import InputError, ServerError
from tokenplan.scenarios.records import RequestRecord
from tokenplan.scenarios.stages import Evidence
from tokenplan.scenarios.trace import Lengths
from tokenplan.servers.control import ServedModel, engine_version, http_client, served_models
from tokenplan.servers.endpoint import EMULATOR_HEADER, Endpoint

_SHORT_WORDS = 12
_SHORT_ANSWER = 4
_TIMED_ANSWER = 32
_CUT_BELOW = 0.95  # of the asked prompt length
_SHORTEN = "shorten the workload (a length takes `max:`, a trace `scale:`) or raise the server's context length"


@dataclass(frozen=True)
class Target:
    """A server that has answered, and what we learned of it."""

    endpoint: Endpoint
    scale: TokenScale
    evidence: Evidence
    engine: str | None
    ttft_s: float  # of a mean request, alone
    e2e_s: float
    warnings: tuple[str, ...]


def check_context(lengths: Lengths, context: int | None, whose: str) -> None:
    longest = int((lengths.input_tokens + lengths.output_tokens).argmax())
    prompt, answer = int(lengths.input_tokens[longest]), int(lengths.output_tokens[longest])
    if context is not None and prompt + answer > context:
        raise InputError(
            f"the longest request, {prompt:,} tokens in and {answer:,} out, "
            f"is beyond the context of {context:,} tokens of {whose}; {_SHORTEN}"
        )


def _reach(endpoint: Endpoint) -> tuple[list[ServedModel], str | None]:
    with http_client(endpoint, CONNECT_TIMEOUT_S) as client:
        try:
            with client.stream("GET", endpoint.url("/models")) as reply:
                refused = reply.status_code in (401, 403)
        except httpx.HTTPError as error:
            late = isinstance(error, httpx.TimeoutException)
            cause = f"no reply within {CONNECT_TIMEOUT_S:g} s" if late else endpoint.quote(str(error))
            hint = (
                "name its CA in SSL_CERT_FILE" if "CERTIFICATE" in cause else "check the URL, and that the server is up"
            )
            raise ServerError(f"cannot reach {endpoint!r}: {cause}; {hint}") from None
        if refused and not endpoint.model:
            raise _bad_key(endpoint, f"HTTP {reply.status_code}")
        models = served_models(client, endpoint)
        return models, engine_version(client, endpoint, models)


def _names(endpoint: Endpoint, models: list[ServedModel]) -> str:
    return endpoint.quote(", ".join(model.id for model in models))


def _bad_key(endpoint: Endpoint, cause: str) -> ServerError:
    if endpoint.key:
        return ServerError(f"{endpoint!r} refused the key in {endpoint.api_key_env} ({cause})")
    hint = f"; set {endpoint.api_key_env}" if endpoint.api_key_env else ""
    return ServerError(f"{endpoint!r} wants an API key ({cause}){hint}")


class _Prober:
    def __init__(self, endpoint: Endpoint, models: list[ServedModel], transport: PortableTransport) -> None:
        self.endpoint = endpoint
        self.warnings: list[str] = []
        self.listing = next(
            (model for model in models if model.id in (endpoint.model, f"{endpoint.model}:latest")), None
        )
        self.others = _names(endpoint, models) if self.listing is None else ""
        self._transport = transport

    def ask(self, words: int, output_tokens: int) -> tuple[RequestRecord, int | None]:
        endpoint = self.endpoint
        body = endpoint.wire.request(endpoint.model, PromptWriter(words).write(words), output_tokens, endpoint.dialect)
        exchange = Exchange(endpoint, time.perf_counter(), words, output_tokens)
        self._transport.send(body, exchange)
        return exchange.record(exchange.due, time.perf_counter()), exchange.status

    def insist(self, words: int, output_tokens: int) -> RequestRecord:
        """Ask in ever plainer requests until one is answered."""
        first: ServerError | None = None
        while True:
            record, status = self.ask(words, output_tokens)
            if record.error is None:
                return record
            first = first or self.unusable(record.error, status)
            plainer = self.endpoint.wire.plainer_dialect(self.endpoint.dialect, record.error)
            if plainer is None or status not in (200, 400, 422, 500) or "request timeout" in record.error:
                raise first
            self.endpoint = msgspec.structs.replace(self.endpoint, dialect=plainer)

    def unusable(self, cause: str, status: int | None) -> ServerError:
        endpoint = self.endpoint
        if status in (401, 403):
            return _bad_key(endpoint, cause)
        if self.others and status in (400, 404, 422):
            return ServerError(f'{endpoint!r} does not serve the model "{endpoint.model}"; it serves {self.others}')
        hint = ""
        if status in (404, 405) or (status and 300 <= status < 400):
            hint = "; check the model's name, and the URL, which usually ends in /v1"
        elif "chat template" in cause:
            hint = "; for a base model, choose the protocol openai-completions"
        return ServerError(f"{endpoint!r}{endpoint.wire.path} did not answer a small request: {cause}{hint}")

    def measure_scale(self, longest: int, answer: int) -> TokenScale:
        """Find how the server counts a prompt, and check that it takes the longest one whole."""
        short = self.insist(_SHORT_WORDS, _SHORT_ANSWER)
        words = min(max(longest // 2, 3 * _SHORT_WORDS), 256)
        middling, _ = self.ask(words, _SHORT_ANSWER)
        scale = _scale_through(short, middling)
        long, status = self.ask((scale or TokenScale()).words_for(longest), answer)
        # Some servers answer an oversized prompt with 200 and an error or nothing.
        if long.error and (status in (400, 413, 422) or (status == 200 and answer > 1 and longest > words)):
            raise InputError(f"{self.endpoint!r} refused a prompt of {longest:,} tokens ({long.error}); {_SHORTEN}")
        counts = scale is not None or long.input_tokens != short.input_tokens  # some servers report a constant
        if counts and long.input_tokens is not None and long.input_tokens < _CUT_BELOW * longest - 2:
            raise InputError(
                f"{self.endpoint!r} silently cut a prompt of {longest:,} tokens to {long.input_tokens:,}; {_SHORTEN}"
            )
        if scale is None:
            self.warnings.append("The server gives no usable prompt count, so each word is assumed to be one token.")
            return TokenScale()
        return (_scale_through(short, long) if long.asked_input_tokens > words else None) or scale


def _scale_through(short: RequestRecord, long: RequestRecord) -> TokenScale | None:
    if short.input_tokens is None or long.input_tokens is None:
        return None
    per_word = (long.input_tokens - short.input_tokens) / (long.asked_input_tokens - short.asked_input_tokens)
    return TokenScale(short.input_tokens - per_word * short.asked_input_tokens, per_word) if per_word > 0.5 else None


def probe(endpoint: Endpoint, lengths: Lengths, *, force_length: bool, timeout_s: float) -> Target:
    models, engine = _reach(endpoint)
    if not endpoint.model and len(models) != 1:
        if models:
            raise InputError(f"{endpoint!r} serves {_names(endpoint, models)}; choose one with --model")
        raise ServerError(f"{endpoint!r} lists no models; check the URL, which usually ends in /v1, or give --model")
    dialect = endpoint.wire.first_dialect(force_length)
    endpoint = msgspec.structs.replace(endpoint, model=endpoint.model or models[0].id, dialect=dialect)
    mean_input, mean_output = round(lengths.input_tokens.mean()), round(lengths.output_tokens.mean())

    transport = PortableTransport(endpoint, timeout_s)
    try:
        prober = _Prober(endpoint, models, transport)
        check_context(lengths, prober.listing.max_model_len if prober.listing else None, repr(endpoint))
        longest = int(lengths.input_tokens.argmax())
        answer = min(int(lengths.output_tokens[longest]), _SHORT_ANSWER)
        scale = prober.measure_scale(int(lengths.input_tokens[longest]), answer)
        typical = prober.insist(scale.words_for(mean_input), min(mean_output, _TIMED_ANSWER))
    finally:
        transport.close()

    if prober.others:
        prober.warnings.append(f'The server answers to "{endpoint.model}" but lists only {prober.others}.')
    if dropped := [field for field in dialect.fields if field not in prober.endpoint.dialect.fields]:
        prober.warnings.append(f"The server fails requests with {', '.join(dropped)}, so they are sent without.")
    emulated = EMULATOR_HEADER in transport.reply_headers
    assert typical.ttft_s is not None
    return Target(
        endpoint=prober.endpoint,
        scale=scale,
        evidence="emulated" if emulated else "measured",
        engine="tokenplan emulator" if emulated else engine,
        ttft_s=typical.ttft_s,
        e2e_s=typical.ttft_s + (typical.tpot_s or 0) * (mean_output - 1),
        warnings=tuple(prober.warnings),
    )


def check_still_up(endpoint: Endpoint) -> None:
    """After failed requests: a server that has gone away says nothing about a load level."""
    _reach(endpoint)
