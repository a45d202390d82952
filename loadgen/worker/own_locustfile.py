"""The user class that `tokenplan.locust` offers to a team's own locustfile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any, ClassVar

from locust import User
from locust.exception import LocustError
from msgspec.structs import replace

from tokenplan.loadgen.client.exchange import Exchange
from tokenplan.loadgen.client.prompts import Ask, PromptWriter
from tokenplan.loadgen.worker.users import CLOCK, needs_portable, send_within, tell_locust, transport_for
from tokenplan.scenarios.workload.access import check_body, check_header
from tokenplan.servers.endpoint import endpoint_at

_writer = cache(PromptWriter)


@dataclass(frozen=True)
class Reply:
    """One answer. Its times are None where they are undefined, and `error` is None if the request succeeded."""

    text: str
    error: str | None
    ttft_s: float | None
    tpot_s: float | None
    e2e_s: float | None
    input_tokens: int | None
    output_tokens: int


class LLMUser(User):
    """A Locust user whose `generate` streams one answer, and reports its TTFT, TPOT and E2E to Locust."""

    abstract = True
    model: ClassVar[str] = ""
    protocol: ClassVar[str | Mapping[str, Any] | None] = None
    api_key_env: ClassVar[str | None] = None
    headers: ClassVar[Mapping[str, str]] = {}
    extra_body: ClassVar[Mapping[str, Any]] = {}
    ca_file: ClassVar[str | None] = None
    force_length: ClassVar[bool] = False  # nothing is probed here, and some servers refuse it
    timeout_s: ClassVar[float] = 300

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not self.host or not self.model:
            raise LocustError(f"{type(self).__name__} needs a host (or --host) and a model")
        endpoint = endpoint_at(
            self.host,
            protocol=self.protocol,
            model=self.model,
            api_key_env=self.api_key_env,
            headers=[check_header(*header) for header in self.headers.items()],
            extra_body=check_body(dict(self.extra_body)),
            ca_file=Path(self.ca_file) if self.ca_file else None,
        )
        self._endpoint = replace(endpoint, dialect=endpoint.wire.first_dialect(self.force_length))
        self._transport = transport_for(endpoint, self.timeout_s, portable=needs_portable(endpoint))

    def run(self) -> None:  # type: ignore[misc]  # `on_stop` is the team's to override
        try:
            super().run()  # type: ignore[no-untyped-call]
        finally:
            self._transport.close()

    def generate(
        self,
        prompt: str | Sequence[Mapping[str, str]] | None = None,
        *,
        input_tokens: int = 256,
        output_tokens: int = 128,
        name: str = "generate",
    ) -> Reply:
        """Streams one answer. `prompt` is text or chat messages. Without one, `input_tokens` fresh words are sent."""
        if prompt is None:
            most_words = 2 ** input_tokens.bit_length()  # rounded up, so that a few writers serve every length
            prompt = _writer(most_words).write(input_tokens)
        messages = prompt if isinstance(prompt, str) else [(item["role"], item["content"]) for item in prompt]
        body = self._endpoint.request(messages, output_tokens)
        CLOCK.resync()
        exchange = Exchange(self._endpoint, perf_counter(), Ask(input_tokens, output_tokens), keep_text=True)
        send_within(self._transport, body, exchange, self.timeout_s)
        record = exchange.record(exchange.due, perf_counter())
        tell_locust(self, name, record)
        return Reply(
            text=exchange.text(with_reasoning=False),
            error=record.error,
            ttft_s=record.ttft_s,
            tpot_s=record.tpot_s,
            e2e_s=record.e2e_s,
            input_tokens=record.input_tokens,
            output_tokens=record.output_tokens,
        )
