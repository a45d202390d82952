"""The Locust user, and the shift that paces a worker's users through one stage."""

import itertools
import math
import random
import time
from collections import deque
from typing import ClassVar

import gevent
from gevent.event import AsyncResult, Event
from locust import User, task
from locust.exception import StopUser
from locust.runners import Runner

from tokenplan.loadgen.exchange import Exchange
from tokenplan.loadgen.messages import Arrivals, Order, Report
from tokenplan.loadgen.portable import PortableTransport, too_slow
from tokenplan.loadgen.prompts import PromptWriter
from tokenplan.loadgen.worker.transport import SocketTransport
from tokenplan.scenarios.records import RequestRecord
from tokenplan.servers.control import proxy_for

Transport = SocketTransport | PortableTransport

_MAX_OPEN_LOOP_USERS = 16_384
# A closed loop would otherwise spin on a server that refuses at once.
_PAUSE_AFTER_FAILURE_S = 0.1


class Shift:
    def __init__(self, order: Order, runner: Runner) -> None:
        self.order = order
        self.proxied = proxy_for(order.endpoint.base_url) is not None
        self.fault: str | None = None
        self._runner = runner
        self._epoch = time.perf_counter() + order.starts_at - time.time()
        self._cpu_before = time.process_time()
        self._began = time.perf_counter()
        self._prompts = PromptWriter(order.scale.words_for(max(tokens for tokens, _ in order.lengths)))
        self._lengths = itertools.cycle(order.lengths)
        self._left = math.inf if order.requests is None else order.requests
        self._closing = Event()
        self._in_flight: set[Exchange] = set()
        self._records: list[RequestRecord] = []
        self._starts: deque[float] = deque()  # closed loop: when each user begins
        self._backlog: deque[float] = deque()  # open loop: requests due that no user has taken yet
        self._idle: list[AsyncResult[None]] = []
        self._next_due = math.inf

    def run(self) -> None:
        """Returns when every user has ended."""
        pacing = self.order.pacing
        if isinstance(pacing, Arrivals):
            self._dispatch(pacing)
        else:
            self._starts.extend(pacing.starts_s)
            self._runner.spawn_users({StreamUser.__name__: len(pacing.starts_s)})
        self._runner.user_greenlets.join()

    def _dispatch(self, arrivals: Arrivals) -> None:
        gaps, self._next_due = random.Random(arrivals.seed), self._epoch
        while self._left > 0:
            self._next_due += gaps.expovariate(arrivals.rate)
            if self._wait_until(self._next_due):
                break
            self._left -= 1
            self._backlog.append(self._next_due)
            if self._idle:
                self._idle.pop().set(None)  # the latest, whose connection is still warm
            elif self._runner.user_count < _MAX_OPEN_LOOP_USERS:
                self._runner.spawn_users({StreamUser.__name__: 1})
        self._next_due = math.inf
        self.stop(abandon=False)

    def _wait_until(self, moment: float) -> bool:
        """Returns whether the shift is closing."""
        while (left_s := moment - time.perf_counter()) > 0 and not self._closing.wait(left_s):
            pass
        return self._closing.is_set()

    def stop(self, *, abandon: bool) -> None:
        self._closing.set()
        while self._idle:
            self._idle.pop().set(None)
        if abandon:
            self._runner.user_greenlets.kill()
            while self._backlog:
                unsent = Exchange(self.order.endpoint, self._backlog.popleft(), *next(self._lengths))
                self._records.append(unsent.record(self._epoch, time.perf_counter(), abandoned=True))

    def await_start(self, transport: Transport) -> None:
        if self._starts:
            moment = self._epoch + self._starts.popleft()
            if not self._wait_until(moment - 1):
                transport.prepare()
                self._wait_until(moment)

    def next_due(self) -> float | None:
        """Wait for a user's next request, and give the time it was due. None means that the user is done."""
        if isinstance(self.order.pacing, Arrivals):
            while not self._backlog and not self._closing.is_set():
                called: AsyncResult[None] = AsyncResult()
                self._idle.append(called)
                called.wait()
            return self._backlog.popleft() if self._backlog else None
        if self._left <= 0 or self._closing.is_set():
            return None
        self._left -= 1
        return time.perf_counter()

    def perform(self, due: float, transport: Transport) -> RequestRecord:
        order, endpoint = self.order, self.order.endpoint
        input_tokens, output_tokens = next(self._lengths)
        exchange = Exchange(endpoint, due, input_tokens, output_tokens)
        self._in_flight.add(exchange)
        abandoned = True
        try:
            prompt = self._prompts.write(order.scale.words_for(input_tokens))
            body = endpoint.wire.request(endpoint.model, prompt, output_tokens, endpoint.dialect)
            exchange.lag_s = time.perf_counter() - due
            with gevent.Timeout(order.timeout_s, False):  # type: ignore[arg-type]  # False means "just leave"
                transport.send(body, exchange)
                abandoned = False
            if abandoned:
                exchange.fail(too_slow(order.timeout_s))
        finally:
            self._in_flight.remove(exchange)
            record = exchange.record(self._epoch, time.perf_counter(), abandoned=abandoned)
            self._records.append(record)
        return record

    def report(self, *, done: bool) -> Report:
        now = time.perf_counter()
        records, self._records = self._records, []
        pending = [now, self._next_due, *itertools.islice(self._backlog, 1), *(sent.due for sent in self._in_flight)]
        return Report(
            worker=self.order.worker,
            records=records,
            now_s=now - self._epoch,
            settled_s=min(pending) - self._epoch,
            in_flight=len(self._in_flight),
            cpu_share=(time.process_time() - self._cpu_before) / max(now - self._began, 1),
            fault=self.fault,
            done=done,
        )


class StreamUser(User):
    shift: ClassVar[Shift]

    def on_start(self) -> None:
        order = self.shift.order
        self.transport: Transport = (
            PortableTransport(order.endpoint, order.timeout_s)
            if self.shift.proxied
            else SocketTransport(order.endpoint)
        )
        self.shift.await_start(self.transport)

    def on_stop(self) -> None:
        self.transport.close()

    @task
    def generate(self) -> None:
        if (due := self.shift.next_due()) is None:
            raise StopUser
        record = self.shift.perform(due, self.transport)
        self.environment.events.request.fire(
            request_type="POST",
            name=self.shift.order.endpoint.wire.path,
            response_time=record.ended_s * 1000,
            response_length=record.output_tokens,
            exception=record.error,
        )
        if record.error and not isinstance(self.shift.order.pacing, Arrivals):
            gevent.sleep(_PAUSE_AFTER_FAILURE_S)
