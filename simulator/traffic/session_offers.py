"""The loads that `simulate` can offer a fleet, for requests that share prefixes or come in sessions.

A rate is of requests, so sessions start at that rate over their mean number of turns. They take as long as a session
lasts to reach it, and so an open loop of sessions begins before time zero.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tokenplan.scenarios.profile import Engine
from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.scenarios.traces.starts import SessionStream, Starts
from tokenplan.simulator.kernel.arrays import Floats
from tokenplan.simulator.kernel.simulation import Arrivals, in_batches, starts_a_batch
from tokenplan.simulator.traffic import offers
from tokenplan.simulator.traffic.curve import Curve, gamma_gaps
from tokenplan.simulator.traffic.offers import Offer

_MOST_WARM_UP_REQUESTS = 2_000_000
_SLOWER_IN_A_BATCH = 4  # times an answer's time alone, which errs on the long side


def alone_s(sessions: Sessions, engine: Engine) -> tuple[float, float]:
    """Returns about how long a mean request's prefill and answer take, on an idle replica with an empty cache."""
    input_tokens = float(sessions.lengths.input_tokens.mean())
    token_ps = engine.base_ps + engine.per_decode_sequence_ps + engine.per_kv_token_ps * input_tokens
    decode_ps = token_ps * float(sessions.lengths.output_tokens.mean())
    return engine.per_prefill_token_ps * input_tokens / 1e12, decode_ps / 1e12


def warm_up_s(sessions: Sessions, engine: Engine, rate: float) -> float:
    """Returns about how long the longest session lasts, or less if that would take too many requests."""
    waits_s = sessions.waits_s(_SLOWER_IN_A_BATCH * sum(alone_s(sessions, engine))) * sessions.goes_on
    return min(float(np.add.reduceat(waits_s, sessions.first_rows).max()), _MOST_WARM_UP_REQUESTS / rate)


def starts_along(
    curve: Curve, sessions: Sessions, gap_cv: float, *seed: int, before_s: float = 0, most_starts: int | None = None
) -> Iterator[tuple[Floats, Starts]]:
    """Yields batches of the sessions that make up a curve of requests.

    They begin `before_s` before it, at its first rate. With `most_starts`, they go on at its last rate until so many
    have started since time zero.
    """
    timing_rng, sessions_rng = np.random.default_rng(seed).spawn(2)
    stream = SessionStream(sessions, curve.mean_rate, sessions_rng)
    return taken_along(curve, stream, gap_cv, timing_rng, before_s, most_starts)


def taken_along(
    curve: Curve,
    stream: SessionStream,
    gap_cv: float,
    timing_rng: np.random.Generator,
    before_s: float = 0,
    most_starts: int | None = None,
) -> Iterator[tuple[Floats, Starts]]:
    """Does the work of `starts_along`, from a stream that may have given other sessions before."""
    sessions = stream.sessions
    size = starts_a_batch(sessions)
    edges_s = np.append(-before_s, curve.edges_s)
    totals = np.append(-before_s * curve.rates[0], curve.totals) / sessions.mean_turns
    if most_starts:
        endless = 2.0**40
        edges_s = np.append(edges_s, edges_s[-1] + endless * sessions.mean_turns / curve.rates[-1])
        totals = np.append(totals, totals[-1] + endless)
    reached = float(totals[0])
    started = 0
    while reached < totals[-1] and started < (most_starts or math.inf):
        points = reached + np.cumsum(gamma_gaps(size, gap_cv, timing_rng))
        reached = float(points[-1])
        points = points[: np.searchsorted(points, totals[-1])]
        started += int(np.count_nonzero(points >= 0))
        yield np.interp(points, totals, edges_s), stream.take(len(points))


def of_users(sessions: Sessions, users: int, count: int, seed: int) -> Offer:
    """Returns a closed loop whose users start together, and each take one session after another."""

    def arrivals() -> Arrivals:
        stream = SessionStream(sessions, None, np.random.default_rng([seed, 1]))
        size = starts_a_batch(sessions)
        for first in range(0, count, size):
            yield np.zeros(0), stream.take(min(size, count - first))

    return Offer(sessions.lengths, arrivals, concurrency=min(users, count), sessions=sessions, most_requests=count)


def of_curve(
    sessions: Sessions, engine: Engine, curve: Curve, gap_cv: float, seed: int, most_requests: int | None = None
) -> Offer:
    """With `most_requests`, the load ends at that count, and not with the curve."""
    before_s = warm_up_s(sessions, engine, float(curve.rates[0])) if curve.rates[0] else 0

    def arrivals() -> Arrivals:
        return starts_along(curve, sessions, gap_cv, seed, before_s=before_s, most_starts=most_requests)

    return replace(
        offers.of_curve(sessions.lengths, curve, gap_cv, seed),
        arrivals=arrivals,
        sessions=sessions,
        warm_up_s=before_s,
        most_requests=most_requests,
        finishes_sessions=most_requests is not None,
    )


def of_trace(logged: Offer, starts_s: Floats, sessions: Sessions) -> Offer:
    """Returns a trace as sessions that start at these times. `logged` offers its requests each at its logged time."""
    arrivals = partial(in_batches, starts_s, Starts.as_logged(sessions))
    return replace(logged, arrivals=arrivals, sessions=sessions, finishes_sessions=True)
