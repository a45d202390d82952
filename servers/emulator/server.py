"""The emulator's OpenAI-compatible HTTP face. A word is a token, and every reply is marked emulated."""

import asyncio
import contextlib
import gc
import itertools
import signal
import time
from collections.abc import AsyncIterator, Callable
from functools import cache
from typing import Annotated, Any

import msgspec
from aiohttp import web

from tokenplan.scenarios.errors import ServerError
from tokenplan.scenarios.profile import Profile
from tokenplan.servers.emulator.faults import Faults
from tokenplan.servers.emulator.prefix_cache import PrefixCache
from tokenplan.servers.emulator.timed import Ticket, TimedEngine
from tokenplan.servers.endpoint import EMULATOR_HEADER
from tokenplan.servers.limits import allow_many_connections

_MAX_REQUEST_BYTES = 64 * 2**20
_MAX_CONTEXT = 2**20
_HEADERS = {EMULATOR_HEADER: "true"}
_WORD = " token"
_TTFT, _E2E = "time_to_first_token_seconds", "e2e_request_latency_seconds"
_Tokens = Annotated[int, msgspec.Meta(ge=1)]


class _Part(msgspec.Struct):
    text: str = ""


class _ChatMessage(msgspec.Struct):
    content: str | list[_Part] | None = None

    @property
    def text(self) -> str:
        return " ".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""


class _StreamOptions(msgspec.Struct):
    include_usage: bool = False


class _Body(msgspec.Struct):
    model: str = ""
    messages: list[_ChatMessage] = []
    prompt: str | list[int] = ""
    max_tokens: _Tokens | None = None
    max_completion_tokens: _Tokens | None = None
    stream: bool = False
    stream_options: _StreamOptions | None = None

    @property
    def tokens(self) -> list[str | int]:
        prompt = self.prompt.split() if isinstance(self.prompt, str) else self.prompt
        return [*prompt, *(word for message in self.messages for word in message.text.split())]


def _json(document: dict[str, Any], status: int = 200) -> web.Response:
    return web.json_response(document, status=status, headers=_HEADERS)


def _refusal(status: int, message: str) -> web.Response:
    return _json({"error": {"message": message, "type": "invalid_request_error", "code": status}}, status)


def _event(document: dict[str, Any]) -> bytes:
    return b"data: %s\n\n" % msgspec.json.encode(document)


class Emulator:
    def __init__(self, profile: Profile, model: str | None, faults: Faults | None = None) -> None:
        self._faults = faults or Faults()
        self._engines = [TimedEngine(profile.engine, self._faults) for _ in range(profile.engines)]
        self._cache, self._prefix_hits = PrefixCache(), profile.prefix_hits
        self._model = model
        self._context = min(profile.engine.longest_request, _MAX_CONTEXT)
        self._ids = itertools.count(1)
        self._kv_tokens = profile.kv_tokens and profile.kv_tokens * profile.engines
        self._histograms = {f"{name}_{part}": 0.0 for name in (_TTFT, _E2E) for part in ("sum", "count")}

    def application(self) -> web.Application:
        app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
        app.router.add_post("/v1/chat/completions", self._generate)
        app.router.add_post("/v1/completions", self._generate)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/health", self._health)
        app.router.add_get("/metrics", self._metrics)
        return app

    async def run(self) -> None:
        await asyncio.gather(*(engine.run() for engine in self._engines))

    async def _health(self, _: web.Request) -> web.Response:
        return _json({"emulated": True})

    async def _models(self, _: web.Request) -> web.Response:
        model = {"id": self._model or "emulated", "object": "model", "owned_by": "tokenplan-emulator"}
        return _json({"object": "list", "data": [model | {"max_model_len": self._context}]})

    async def _metrics(self, _: web.Request) -> web.Response:
        """Under vLLM's names, so that the same telemetry code reads both."""
        values: dict[str, float] = {
            "num_requests_running": sum(len(engine.scheduler.running) for engine in self._engines),
            "num_requests_waiting": sum(len(engine.scheduler.waiting) for engine in self._engines),
            "prompt_tokens_total": sum(engine.input_tokens for engine in self._engines),
            "generation_tokens_total": sum(engine.output_tokens for engine in self._engines),
            **self._histograms,
        }
        if self._kv_tokens:
            held = sum(sequence.context for engine in self._engines for sequence in engine.scheduler.running)
            values["kv_cache_usage_perc"] = min(held / self._kv_tokens, 1)
        page = "".join(f'vllm:{name}{{engine="emulated"}} {value}\n' for name, value in values.items())
        return web.Response(text=page, headers=_HEADERS)

    def _observe(self, histogram: str, since_s: float) -> None:
        self._histograms[f"{histogram}_sum"] += time.monotonic() - since_s
        self._histograms[f"{histogram}_count"] += 1

    async def _steps(self, ticket: Ticket, arrived_s: float) -> AsyncIterator[None]:
        """Wakes when the ticket has new tokens, until it is finished."""
        first = True
        while first or not ticket.finished:
            await ticket.progress.wait()
            ticket.progress.clear()
            if first:
                self._observe(_TTFT, arrived_s)
            first = False
            if not ticket.finished:
                yield
        self._observe(_E2E, arrived_s)

    async def _generate(self, request: web.Request) -> web.StreamResponse:
        arrived_s = time.monotonic()
        try:
            body = msgspec.json.decode(await request.read(), type=_Body)
        except ValueError as error:
            return _refusal(400, f"Invalid request: {error}")
        tokens = body.tokens
        ticket = Ticket(len(tokens), body.max_completion_tokens or body.max_tokens or 16)
        if self._model and body.model != self._model:
            return _refusal(404, f"The model `{body.model}` does not exist.")
        if not ticket.input_tokens:
            return _refusal(400, "The prompt is empty.")
        if (needed := ticket.input_tokens + ticket.output_tokens) > self._context:
            return _refusal(400, f"The maximum context length is {self._context} tokens; this request needs {needed}.")
        if not self._faults.admits(sum(engine.outstanding for engine in self._engines)):
            return _refusal(503, "The server is overloaded.")
        if self._prefix_hits:
            ticket.cached_tokens = min(int(self._cache.seen(tokens) * self._prefix_hits), len(tokens) - 1)
            self._cache.add([*tokens, *[_WORD.strip()] * ticket.output_tokens])
        engine = min(self._engines, key=lambda engine: engine.outstanding)
        engine.submit(ticket)
        try:
            return await self._answer(request, body, ticket, arrived_s)
        finally:
            if not ticket.finished:
                engine.cancel(ticket)

    async def _answer(self, request: web.Request, body: _Body, ticket: Ticket, arrived_s: float) -> web.StreamResponse:
        chat = request.path.endswith("/chat/completions")
        kind = ("chat.completion.chunk" if body.stream else "chat.completion") if chat else "text_completion"
        head = {"id": f"emulated-{next(self._ids)}", "object": kind, "created": int(time.time()), "model": body.model}
        usage = {
            "prompt_tokens": ticket.input_tokens,
            "completion_tokens": ticket.output_tokens,
            "total_tokens": ticket.input_tokens + ticket.output_tokens,
        } | ({"prompt_tokens_details": {"cached_tokens": ticket.cached_tokens}} if self._prefix_hits else {})

        def saying(text: str, finish_reason: str | None) -> dict[str, Any]:
            message = {"delta" if body.stream else "message": {"role": "assistant", "content": text}}
            choice = {"index": 0, **(message if chat else {"text": text}), "finish_reason": finish_reason}
            return head | {"choices": [choice]}

        if not body.stream:
            async for _ in self._steps(ticket, arrived_s):
                pass
            return _json(saying(_WORD * ticket.output_tokens, "length") | {"usage": usage})

        @cache
        def step_of(tokens: int) -> bytes:
            return _event(saying(_WORD * tokens, None))

        counted = body.stream_options and body.stream_options.include_usage
        ending = (_event(head | {"choices": [], "usage": usage}) if counted else b"") + b"data: [DONE]\n\n"
        response = web.StreamResponse(headers=_HEADERS | {"Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            async for _ in self._steps(ticket, arrived_s):
                due, ticket.unsent = ticket.unsent, []
                await response.write(b"".join(map(step_of, due)))
            *due, last = ticket.unsent
            await response.write_eof(b"".join(map(step_of, due)) + _event(saying(_WORD * last, "length")) + ending)
        return response


async def _serve(emulator: Emulator, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    runner = web.AppRunner(emulator.application(), access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=4096).start()
    except OSError as error:
        raise ServerError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    stepping = asyncio.create_task(emulator.run())
    for stop in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(stop, stepping.cancel)
    gc.freeze()
    on_ready(f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/v1")
    with contextlib.suppress(asyncio.CancelledError):
        await stepping
    await runner.cleanup()


def serve(
    profile: Profile,
    *,
    host: str,
    port: int,
    model: str | None,
    on_ready: Callable[[str], None],
    faults: Faults | None = None,
) -> None:
    """Serve until interrupted. With no `model`, any name is accepted."""
    allow_many_connections()
    asyncio.run(_serve(Emulator(profile, model, faults), host, port, on_ready))
