"""Each drill: its load, what happens under it, and what is asked of the servers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tokenplan.loadgen.director import Director
from tokenplan.loadgen.drills.site import Site, Unit
from tokenplan.loadgen.load import Load
from tokenplan.loadgen.results.course import Course, Terms
from tokenplan.scenarios.errors import ServerError
from tokenplan.scenarios.records.rehearsals import Drill
from tokenplan.scenarios.study.drills import Drills

HEALTH_EVERY_S = 1.0
HEALTH_FAILURES = 2
_MOST_HEALTH_CHECKS = 120


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What is known before a drill. Rates are requests a second, of one replica."""

    drills: Drills
    site: Site
    limit_rate: float
    flat_out_rate: float
    concurrency: int
    e2e_s: float  # that nearly every request ends within
    burst_height: float
    long_request: tuple[int, int]
    mix_slowdown: float  # how many times fewer requests a replica serves once the long ones are among them
    mean_turns: float
    gap_cv: float
    detection_s: float | None  # as the study states it
    their_detection_s: float  # of the user's own balancer, stated or assumed
    seed: int


@dataclass(frozen=True)
class DrillScript:
    description: str
    load: Load
    act: Callable[[Director], None]
    terms: Callable[[Director, Course], Terms]
    routes: Sequence[int]


class _RatePhase(NamedTuple):
    rate: float
    length_s: float


def _arrivals(setting: Setting, *phases: _RatePhase) -> Load:
    """Returns random arrivals at each phase's rate in turn: a stream at a rate of one, stretched to fit."""
    edges_s = np.cumsum([0, *(phase.length_s for phase in phases)])
    expected_at_edges = np.cumsum([0, *(phase.rate * phase.length_s / setting.mean_turns for phase in phases)])
    expected = expected_at_edges[-1]
    variance = max(setting.gap_cv**2, 1e-6)
    ample = math.ceil(expected + 6 * math.sqrt(expected * variance) + 10)
    points = np.cumsum(np.random.default_rng(setting.seed).gamma(1 / variance, variance, ample))
    arrivals_s = np.interp(np.append(0, points[points < expected]), expected_at_edges, edges_s)
    return Load(purpose="drill", rate=phases[0].rate, arrivals_s=arrivals_s)


def _timed(description: str, setting: Setting, load: Load, length_s: float, after_s: float) -> DrillScript:
    """Returns a drill in which only the load changes."""
    begins_s = setting.drills.before_s
    ends_s = begins_s + length_s
    over_s = begins_s + length_s + after_s

    def act(director: Director) -> None:
        director.wait(begins_s - director.now_s)
        director.mark("begins")
        director.wait(ends_s - director.now_s)
        director.mark("ends")
        director.wait(over_s - director.now_s)

    terms = Terms(begins_s=begins_s, ends_s=ends_s, over_s=over_s, asks="unharmed", counted_from_s=begins_s)
    return DrillScript(description, load, act, lambda *_: terms, setting.site.primary)


def _rate(setting: Setting, replicas: int) -> float:
    return setting.drills.load * setting.limit_rate * replicas


def _burst(setting: Setting) -> DrillScript:
    drills = setting.drills
    height = setting.burst_height
    peak = _rate(setting, setting.site.replicas)
    load = _arrivals(
        setting,
        _RatePhase(peak / height, drills.before_s),
        _RatePhase(peak, drills.length_s),
        _RatePhase(peak / height, drills.after_s),
    )
    description = f"the rate is {height:g} times as high for {drills.length_s:g} s"
    return _timed(description, setting, load, drills.length_s, drills.after_s)


def _long_context(setting: Setting) -> DrillScript:
    drills = setting.drills
    load = _arrivals(setting, _RatePhase(_rate(setting, setting.site.replicas), drills.before_s + drills.after_s))
    assert load.arrivals_s is not None
    at = int(np.searchsorted(load.arrivals_s, drills.before_s))
    arrivals_s = np.insert(load.arrivals_s, at, drills.before_s)
    load = replace(load, arrivals_s=arrivals_s, long_request=setting.long_request, long_at=(at,))
    long_prompt, _ = setting.long_request
    description = f"one prompt of {long_prompt:,} tokens comes among the usual"
    script = _timed(description, setting, load, 0, drills.after_s)

    def terms(director: Director, course: Course) -> Terms:
        answered_s = float(course.ends_s[course.is_long].max(initial=drills.before_s))
        return replace(script.terms(director, course), ends_s=answered_s)

    return replace(script, terms=terms)


def _mix(setting: Setting) -> DrillScript:
    drills = setting.drills
    rate = _rate(setting, setting.site.replicas) / setting.mix_slowdown
    load = _arrivals(setting, _RatePhase(rate, drills.before_s + drills.length_s + drills.after_s))
    assert load.arrivals_s is not None
    first, end = np.searchsorted(load.arrivals_s, [drills.before_s, drills.before_s + drills.length_s])
    stride = max(1 / drills.long_share / setting.mean_turns, 1)
    long_at = tuple(np.arange(first, end, stride).astype(int).tolist())
    long_prompt, _ = setting.long_request
    description = f"{drills.long_share:.0%} of prompts have {long_prompt:,} tokens for {drills.length_s:g} s"
    load = replace(load, long_request=setting.long_request, long_at=long_at)
    return _timed(description, setting, load, drills.length_s, drills.after_s)


def _overload(setting: Setting) -> DrillScript:
    drills = setting.drills
    usual = _rate(setting, setting.site.replicas)
    flat_out = setting.flat_out_rate * setting.site.replicas
    # Twice the time that the backlog needs to drain.
    grace_s = 2 * (drills.overload_height - 1) * flat_out * drills.length_s / max(flat_out - usual, flat_out / 10)
    after_s = grace_s + drills.after_s
    load = _arrivals(
        setting,
        _RatePhase(usual, drills.before_s),
        _RatePhase(drills.overload_height * flat_out, drills.length_s),
        _RatePhase(usual, after_s),
    )
    description = f"for {drills.length_s:g} s, {drills.overload_height:g} times what it serves flat out arrives"
    script = _timed(description, setting, load, drills.length_s, after_s)

    def terms(director: Director, course: Course) -> Terms:
        plain = script.terms(director, course)
        ends_s = plain.ends_s + grace_s
        return replace(
            plain,
            asks="recovers",
            counted_from_s=plain.ends_s,
            harmful_until_s=plain.ends_s,
            ends_s=ends_s,
            excused_s=ends_s,
        )

    return replace(script, terms=terms)


def _steady(setting: Setting, replicas: int) -> Load:
    return Load(purpose="drill", rate=_rate(setting, replicas), gap_cv=setting.gap_cv)


def _detect(setting: Setting, director: Director, lost: Sequence[int], others: Sequence[int]) -> None:
    """Waits until the loss is noticed, and routes around it as a load balancer would. The user's own gets its time."""
    if not others:
        director.wait(setting.their_detection_s)
        return
    killed_s = director.now_s
    failures = 0
    for check in range(1, _MOST_HEALTH_CHECKS + 1):
        due_after_s = min(check * HEALTH_EVERY_S, setting.detection_s or math.inf)
        director.wait(killed_s + due_after_s - director.now_s)
        failures = 0 if setting.site.answers(lost[0]) else failures + 1
        if failures >= HEALTH_FAILURES:
            director.wait(killed_s + (setting.detection_s or 0) - director.now_s)
            director.mark("detected", lost, others)
            return
    raise ServerError("the first URL still answers after its stop command")


def _loss(unit: Unit, setting: Setting) -> DrillScript:
    drills = setting.drills
    site = setting.site
    if unit == "replica":
        description = f"one of {site.replicas} replicas is killed, and replaced"
        lost = site.primary[:1]
        others = site.primary[1:]
        carriers = site.replicas - 1
    else:
        description = "every serving replica is killed, and the traffic fails over and back"
        lost = site.primary
        others = site.failover
        carriers = min(site.replicas, len(site.failover)) if len(site.primary) == site.replicas else site.replicas

    def act(director: Director) -> None:
        director.wait(drills.before_s)
        director.mark("killed", lost)
        site.stop(unit, lost)
        _detect(setting, director, lost, others)
        director.wait(drills.length_s)
        director.saw_it_down = bool(others) and not site.answers(lost[0])
        director.mark("starting", lost)
        site.start(unit, lost)
        director.mark("serving", lost, site.primary)
        director.wait(drills.after_s)

    def terms(director: Director, course: Course) -> Terms:
        begins_s = director.time_of("killed") or 0
        back_s = director.time_of("serving") or 0
        noticed_s = director.time_of("detected") or begins_s + setting.their_detection_s
        return Terms(
            begins_s=begins_s,
            ends_s=back_s,
            over_s=back_s + drills.after_s,
            asks="recovers",
            counted_from_s=begins_s,
            harmful_until_s=director.time_of("detected") or begins_s,
            excused_s=noticed_s + min(setting.e2e_s, drills.length_s / 2),
        )

    return DrillScript(description, _steady(setting, carriers), act, terms, site.primary)


def _lossless(setting: Setting, first_event: str, director: Director, _: Course) -> Terms:
    begins_s = next(event.at_s for event in director.events if event.what == first_event)
    ends_s = director.events[-1].at_s
    over_s = ends_s + setting.drills.after_s
    return Terms(begins_s=begins_s, ends_s=ends_s, over_s=over_s, asks="lossless", counted_from_s=begins_s)


def _cold_start(setting: Setting) -> DrillScript:
    drills = setting.drills
    site = setting.site
    new = site.primary[:1]
    others = site.primary[1:]

    def act(director: Director) -> None:
        site.stop("replica", new)
        director.wait(drills.before_s)
        director.saw_it_down = bool(others) and not site.answers(new[0])
        director.mark("starting", new)
        site.start("replica", new)
        # It takes an old one's place, so it gets a full share at once.
        director.mark("serving", new, site.primary[:-1] or new)
        director.wait(drills.after_s)

    description = "a replica starts cold, and takes over from another as soon as it says that it is ready"
    load = _steady(setting, site.replicas - 1)
    return DrillScript(description, load, act, partial(_lossless, setting, "starting"), others or new)


def _upgrade(setting: Setting) -> DrillScript:
    drills = setting.drills
    site = setting.site

    def roll(director: Director, *, upgraded: bool) -> None:
        director.mark("upgrading" if upgraded else "rolling back")
        if not site.is_launched:
            site.change(site.primary, upgraded=upgraded)
            director.mark("serving")
            return
        for replica in site.primary:
            director.mark("drained", [replica], [other for other in site.primary if other != replica])
            director.wait(2 * setting.e2e_s)
            site.change([replica], upgraded=upgraded)
            director.mark("serving", [replica], site.primary)

    def act(director: Director) -> None:
        director.wait(drills.before_s)
        roll(director, upgraded=True)
        director.wait(drills.length_s)
        roll(director, upgraded=False)
        director.wait(drills.after_s)

    load = _steady(setting, max(site.replicas - 1, 1))
    description = "every replica is upgraded, and then rolled back"
    return DrillScript(description, load, act, partial(_lossless, setting, "upgrading"), site.primary)


def _soak(setting: Setting) -> DrillScript:
    drills = setting.drills
    users = max(round(setting.drills.load * setting.concurrency), 1) * setting.site.replicas
    load = Load(purpose="drill", concurrency=users, settle_s=min(setting.e2e_s, drills.before_s / 2))
    script = _timed(f"{users:,} requests are kept in flight for {drills.soak_s:g} s", setting, load, drills.soak_s, 0)

    def terms(director: Director, course: Course) -> Terms:
        return replace(script.terms(director, course), asks="steady")

    return replace(script, terms=terms)


SCRIPTS: dict[Drill, Callable[[Setting], DrillScript]] = {
    "burst": _burst,
    "long-context": _long_context,
    "mix": _mix,
    "overload": _overload,
    "replica-loss": partial(_loss, "replica"),
    "zone-loss": partial(_loss, "zone"),
    "cold-start": _cold_start,
    "upgrade": _upgrade,
    "soak": _soak,
}
