"""A few real requests before any load: is the server usable, what does it accept, and how does it count?"""

import re
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec
import numpy as np

from tokenplan import __version__
from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.client.exchange import Exchange
from tokenplan.loadgen.client.portable import CONNECT_TIMEOUT_S, PortableTransport
from tokenplan.loadgen.client.prompts import WORDS, Ask, PromptWriter, TokenScale
from tokenplan.loadgen.probe.honours import BRIEF_ENDING, honours
from tokenplan.loadgen.probe.reach import names_of, reach, unusable, with_a_model
from tokenplan.loadgen.results.folder import ColdStart, Facts
from tokenplan.scenarios.errors import InputError, ServerError
from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.scenarios.records.stages import EvidenceKind
from tokenplan.scenarios.workload.population import Conversations
from tokenplan.scenarios.workload.scripts import Message
from tokenplan.scenarios.workload.tokenizer import load_counter
from tokenplan.scenarios.workload.workload import Workload
from tokenplan.servers.control import ServedModel, http_client
from tokenplan.servers.detection import detect, told_by
from tokenplan.servers.endpoint import EMULATOR_HEADER, Endpoint

_SHORT_WORDS = 12
_SHORT_ANSWER = 4
_TIMED_ANSWER = 32
_OWN_SCALE_TOKENS = 64
_CUT_BELOW = 0.95  # of the asked prompt length
_TOO_LONG = (400, 413, 422, 424)  # the last is SageMaker's, for whatever its container refuses
_SHORTEN = "shorten the workload (a length takes `max:`, a trace `scale:`) or raise the server's context length"


@dataclass(frozen=True)
class Target:
    """A server that has answered, and what we learned of it."""

    endpoint: Endpoint
    scale: TokenScale
    evidence: EvidenceKind
    engine: str | None
    ttft_s: float  # of a mean request, alone
    e2e_s: float
    counts_tokens: bool
    cold_start: ColdStart | None
    warnings: tuple[str, ...]
    honours: dict[str, bool | None] = field(default_factory=dict)  # cap, forced_length, token_counts, cached_counts
    # Those that it tells, of precision, context_length, tensor_parallel, max_batch and weights.
    told: dict[str, str] = field(default_factory=dict)


def facts_of(candidate: str, target: Target, workload: Workload) -> Facts:
    return Facts(
        candidate=candidate,
        model=target.endpoint.model,
        url=repr(target.endpoint),
        protocol=target.endpoint.protocol,
        engine=target.engine,
        evidence="emulated" if target.evidence == "emulated" else "measured",
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        tokenplan=__version__,
        workload=str(workload),
        workload_signature=workload.signature,
        request_fields=target.endpoint.dialect.fields,
        cold_start=target.cold_start,
        warnings=target.warnings,
    )


def check_context(workload: Workload, context: int | None, whose: str) -> None:
    if context is None or (lengths := workload.population.made_up) is None:
        return
    prompt, answer = lengths.pair(int((lengths.input_tokens + lengths.output_tokens).argmax()))
    if prompt + answer > context:
        raise InputError(
            f"the longest request, {prompt:,} tokens in and {answer:,} out, "
            f"is beyond the context of {context:,} tokens of {whose}; {_SHORTEN}"
        )


class _Prober:
    def __init__(
        self,
        endpoint: Endpoint,
        models: list[ServedModel],
        transport: PortableTransport,
        allowance: Allowance,
        words: tuple[str, ...],
    ) -> None:
        self.endpoint = endpoint
        self.cold_start: ColdStart | None = None
        self._allowance, self._words = allowance, words
        self.warnings: list[str] = []
        self.listing = next(
            (model for model in models if model.id in (endpoint.model, f"{endpoint.model}:latest")), None
        )
        self.records: list[RequestRecord] = []
        self.others = names_of(endpoint, models) if self.listing is None else ""
        self._transport = transport

    def send(
        self, prompt: str | Sequence[Message], ask: Ask, *, free: bool = False, reused: bool = True
    ) -> tuple[RequestRecord, int | None]:
        self._allowance.require(1, ask.input_tokens + ask.output_tokens, "the probe alone")
        unforced = msgspec.structs.replace(self.endpoint, dialect=self.endpoint.wire.unforced(self.endpoint.dialect))
        body = (unforced if free else self.endpoint).request(prompt, ask.output_tokens)
        exchange = Exchange(self.endpoint, time.perf_counter(), ask)
        with self._allowance.sending():
            try:
                self._transport.send(body, exchange)
            except InputError as error:  # a plug-in's, which may repeat the server's words
                raise InputError(self.endpoint.quote(str(error))) from None
        self._allowance.spend([record := exchange.record(exchange.due, time.perf_counter())])
        if (
            reused
            and self.records
            and exchange.status is None
            and not record.connect_s
            and "connection failed" in str(record.error)
        ):
            return self.send(prompt, ask, free=free, reused=False)  # the server was closing it as we sent
        self.records.append(record)
        return record, exchange.status

    def ask(self, words: int, output_tokens: int) -> tuple[RequestRecord, int | None]:
        return self.send(PromptWriter(words, self._words).write(words), Ask(words, output_tokens))

    def ask_twice(self, words: int, output_tokens: int) -> tuple[RequestRecord, RequestRecord]:
        """One prompt that invites a short answer: as the load will ask, and then with the length left free."""
        opening = PromptWriter(0, self._words).fresh(words - len(BRIEF_ENDING))
        prompt, ask = " ".join((opening, *BRIEF_ENDING)), Ask(words, output_tokens)
        return self.send(prompt, ask)[0], self.send(prompt, ask, free=True)[0]

    def try_longest(self, part: Conversations) -> None:
        """The longest of the user's own opening prompts."""
        row = np.array([(part.new_tokens[:, 0] + part.output_tokens[:, 0]).argmax()])
        turn = part.scripts(row, 0, 0)[0].turns[0]
        record, status = self.send(part.texts[turn.text or 0], Ask(turn.input_tokens, _SHORT_ANSWER))
        if status in _TOO_LONG:
            raise InputError(
                f"{self.endpoint!r} refused your longest prompt, of about {turn.input_tokens:,} tokens ({record.error})"
            )

    def insist(self, words: int, output_tokens: int) -> RequestRecord:
        """Ask in ever plainer requests until one is answered."""
        first: ServerError | None = None
        while True:
            record, status = self.ask(words, output_tokens)
            if record.error is None:
                return record
            first = first or unusable(self.endpoint, record.error, status, self.others)
            plainer = self.endpoint.wire.plainer_dialect(self.endpoint.dialect, record.error)
            if plainer is None or status not in (200, 400, 422, 424, 500) or "request timeout" in record.error:
                raise first
            self.endpoint = msgspec.structs.replace(self.endpoint, dialect=plainer)

    def measure_scale(self, longest: int, answer: int, usual_answer: int) -> TokenScale | None:
        """Find how the server counts a prompt, and check that it takes the longest one whole."""
        short = self.insist(_SHORT_WORDS, _SHORT_ANSWER)
        again, _ = self.ask(_SHORT_WORDS, _SHORT_ANSWER)
        if short.ttft_s is not None and again.ttft_s is not None:
            self.cold_start = ColdStart(*((r.ttft_s or 0) * 1000 - r.connect_s * 1000 for r in (short, again)))
        words = min(max(longest // 2, 3 * _SHORT_WORDS), 256)
        self.pair = self.ask_twice(words, max(usual_answer, _SHORT_ANSWER))
        # Its longer answer may not fit a very small context.
        middling = self.ask(words, _SHORT_ANSWER)[0] if self.pair[0].error else self.pair[0]
        scale = _scale_through(short, middling)
        long, status = self.ask((scale or TokenScale()).words_for(longest), answer)
        # Some servers answer an oversized prompt with 200 and an error or nothing.
        if long.error and (status in _TOO_LONG or (status == 200 and answer > 1 and longest > words)):
            raise InputError(f"{self.endpoint!r} refused a prompt of {longest:,} tokens ({long.error}); {_SHORTEN}")
        counts = scale is not None or long.input_tokens != short.input_tokens  # some servers report a constant
        if counts and long.input_tokens is not None and long.input_tokens < _CUT_BELOW * longest - 2:
            raise InputError(
                f"{self.endpoint!r} silently cut a prompt of {longest:,} tokens to {long.input_tokens:,}; {_SHORTEN}"
            )
        if scale is None:
            return None
        return (_scale_through(short, long) if long.asked_input_tokens > words else None) or scale


def _scale_through(short: RequestRecord, long: RequestRecord) -> TokenScale | None:
    if short.input_tokens is None or long.input_tokens is None:
        return None
    per_word = (long.input_tokens - short.input_tokens) / (long.asked_input_tokens - short.asked_input_tokens)
    return TokenScale(short.input_tokens - per_word * short.asked_input_tokens, per_word) if per_word > 0.5 else None


def _uncounted(workload: Workload, words: tuple[str, ...], warnings: list[str]) -> TokenScale:
    if workload.tokenizer is None:
        warnings.append("The server gives no usable prompt count, so each word is assumed to be one token.")
        return TokenScale()
    warnings.append(
        "The server gives no usable prompt count, so prompts are counted by the tokenizer, with no template."
    )
    return TokenScale(per_word=load_counter(workload.tokenizer)([" ".join(words)])[0] / len(words))


def _vocabulary(tokenizer: str | None) -> tuple[str, ...]:
    """Words that all count the same, which in any usual vocabulary is one token."""
    counts = load_counter(tokenizer)([f"a {word}" for word in WORDS]) if tokenizer else [2] * len(WORDS)
    usual = statistics.mode(counts)
    return tuple(word for word, count in zip(WORDS, counts, strict=True) if count == usual)


def probe(
    endpoint: Endpoint, workload: Workload, *, force_length: bool, timeout_s: float, allowance: Allowance
) -> Target:
    population, words = workload.population, _vocabulary(workload.tokenizer)
    lengths, timeout_s = population.lengths, min(timeout_s, allowance.time_left_s)
    with http_client(endpoint, CONNECT_TIMEOUT_S) as client:
        reach(client, endpoint)
        server = detect(client, endpoint)
    models, dialect = server.models, server.endpoint.wire.first_dialect(force_length)
    endpoint = msgspec.structs.replace(with_a_model(server.endpoint, models), dialect=dialect)
    mean_input, mean_output = round(lengths.input_tokens.mean()), round(lengths.output_tokens.mean())

    transport = PortableTransport(endpoint, timeout_s)
    try:
        prober = _Prober(endpoint, models, transport, allowance, words)
        check_context(workload, prober.listing.max_model_len if prober.listing else None, repr(endpoint))
        made_up = population.made_up
        longest, answer = (
            made_up.pair(int(made_up.input_tokens.argmax())) if made_up else (_OWN_SCALE_TOKENS, _SHORT_ANSWER)
        )
        scale = prober.measure_scale(longest, min(answer, _SHORT_ANSWER), min(mean_output, _TIMED_ANSWER))
        scale = scale or _uncounted(workload, words, prober.warnings)
        for part in population.parts:
            if part.texts:
                prober.try_longest(part)
        typical = prober.insist(scale.words_for(mean_input), min(mean_output, _TIMED_ANSWER))
    finally:
        transport.close()

    with http_client(endpoint, CONNECT_TIMEOUT_S) as client:
        told = told_by(client, server, endpoint.model)
    if re.fullmatch(r"[0-9]{1,9}", context := told.get("context_length", "")):
        check_context(workload, int(context), repr(endpoint))
    accepted = prober.endpoint.dialect
    forcing = endpoint.wire.unforced(accepted) != accepted if force_length else None
    honoured = honours(prober.records, prober.pair, forcing=forcing, least=accepted.least_output)
    if honoured["cap"] is False:
        prober.warnings.append("The server gave more tokens than were asked for, so answers may be longer than stated.")
    if accepted.least_output > 1:
        prober.warnings.append(
            f"The server takes no cap below {accepted.least_output} tokens, so lower ones are raised."
        )
    if prober.others:
        prober.warnings.append(f'The server answers to "{endpoint.model}" but lists only {prober.others}.')
    if dropped := [name for name in dialect.fields if name not in accepted.fields]:
        prober.warnings.append(f"The server fails requests with {', '.join(dropped)}, so they are sent without.")
    if compresses := transport.reply_headers.get("content-encoding", "identity") != "identity":
        prober.warnings.append("The server compresses its streams though asked not to, which may hold tokens back.")
    hangs_up = sum(bool(record.connect_s) for record in prober.records[1:]) > len(prober.records) / 2
    emulated = EMULATOR_HEADER in transport.reply_headers
    assert typical.ttft_s is not None
    return Target(
        endpoint=msgspec.structs.replace(prober.endpoint, compresses=compresses, hangs_up=hangs_up),
        scale=msgspec.structs.replace(scale, words=words),
        counts_tokens=not typical.counted_events,
        cold_start=prober.cold_start,
        evidence="emulated" if emulated else "measured",
        engine="tokenplan emulator" if emulated else server.engine,
        ttft_s=typical.ttft_s,
        e2e_s=typical.ttft_s + (typical.tpot_s or 0) * (mean_output - 1),
        warnings=tuple(prober.warnings),
        honours=honoured,
        told=told,
    )


def check_still_up(endpoint: Endpoint) -> None:
    """After failed requests: a server that has gone away says nothing about a load level."""
    with http_client(endpoint, CONNECT_TIMEOUT_S) as client:
        reach(client, endpoint)
