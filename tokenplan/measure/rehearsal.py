"""One drill of one candidate: its load and actions, its verdict, and the simulator's prediction."""

import dataclasses
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from msgspec.structs import replace

from tokenplan.inputs.case import Case
from tokenplan.loadgen.director import Director
from tokenplan.loadgen.drills.scripts import HEALTH_EVERY_S, HEALTH_FAILURES, SCRIPTS, Setting
from tokenplan.loadgen.load import Rig
from tokenplan.loadgen.results.course import Course, Terms
from tokenplan.loadgen.stage import hold
from tokenplan.measure.drill_sites import CommandedSite, LaunchedSite
from tokenplan.scenarios.records.rehearsals import Drill, Event, Rehearsal
from tokenplan.scenarios.study.drills import Drills
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.schema.documents import CandidatePlan
from tokenplan.simulator.kernel.simulation import closed_loop
from tokenplan.simulator.replica.levels import simulate_level
from tokenplan.simulator.replica.tally import Model
from tokenplan.simulator.runtime.rehearsal import predicted

_LONG_TIMES = 8  # the mean prompt
_USUAL_BURST = 2.0
_QUIET_S, _QUIET_REQUESTS = 2.0, 30  # with no loss, after which a balancer is taken to have noticed
_SLOW_TIMES = 2  # of a mean request at the limit


@dataclass(frozen=True)
class DrillSubject:
    """A candidate with a plan, and its servers."""

    case: Case
    plan: CandidatePlan
    model: Model
    site: LaunchedSite | CommandedSite
    rig: Rig


def _long_request(subject: DrillSubject, drills: Drills) -> tuple[int, int]:
    lengths, told = subject.model.lengths, subject.rig.target.told.get("context_length", "")
    answer = round(lengths.output_tokens.mean())
    room = min(int(told) if told.isdecimal() else 2**31, subject.model.profile.engine.longest_request) - answer
    return drills.long_input_tokens or min(round(_LONG_TIMES * lengths.input_tokens.mean()), int(0.95 * room)), answer


def _mix_slowdown(model: Model, concurrency: int, long_request: tuple[int, int], share: float) -> float:
    plain = model.lengths.draw(max(2000, 20 * concurrency), np.random.default_rng(model.seed))
    is_long = np.diff(np.floor(np.arange(len(plain) + 1) * share)) > 0
    pairs = zip(long_request, (plain.input_tokens, plain.output_tokens), strict=True)
    shared = None if plain.shared_tokens is None else plain.shared_tokens * ~is_long
    mixed = Lengths(*(np.where(is_long, long, usual) for long, usual in pairs), None, shared)  # type: ignore[call-arg]
    took_s = [
        closed_loop(model.profile.engine, np.zeros(concurrency), one).seconds("last_ns").max() for one in (mixed, plain)
    ]
    return max(float(took_s[0] / took_s[1]), 1)


def _setting(subject: DrillSubject, drills: Drills, drill: Drill) -> Setting:
    case, plan, model = subject.case, subject.plan, subject.model
    limit_rate, concurrency, traffic = plan.requests_per_s or 0, plan.max_concurrency or 1, case.demand.traffic
    long_request, failures = _long_request(subject, drills), case.fleet.failures
    flat_out = simulate_level(model, 4 * concurrency).requests_per_s if drill == "overload" else limit_rate
    return Setting(
        drills=drills,
        site=subject.site,
        limit_rate=limit_rate,
        flat_out_rate=max(flat_out, limit_rate),
        concurrency=concurrency,
        e2e_s=_SLOW_TIMES * concurrency / limit_rate,
        burst_height=drills.burst_height or (traffic.bursts.height if traffic.bursts else _USUAL_BURST),
        long_request=long_request,
        mix_slowdown=_mix_slowdown(model, concurrency, long_request, drills.long_share) if drill == "mix" else 1,
        mean_turns=subject.rig.workload.population.mean_turns,
        gap_cv=traffic.gap_cv,
        detection_s=failures.detection_s if "detection_s" in failures.model_fields_set else None,
        their_detection_s=failures.detection_s,
        seed=case.seed,
    )


def _foreseen(subject: DrillSubject, setting: Setting, director: Director, first: Event, terms: Terms) -> list[Event]:
    """What was done, at the times it was done. A detection and a replacement take what was expected beforehand."""
    site, fleet = subject.site, subject.case.fleet
    if (killed := next((event for event in director.events if event.what == "killed"), None)) is None:
        return [first, *director.events] if len(site.primary) == site.replicas else []
    launches_s = [one.ready_s for one in site.served.running]
    if detected := next((event for event in director.events if event.what == "detected"), None):
        noticed_s, lost, others = (
            setting.detection_s or HEALTH_FAILURES * HEALTH_EVERY_S,
            killed.replicas,
            detected.routes,
        )
        whole = tuple(site.primary)
    else:
        noticed_s, lost, whole = fleet.failures.detection_s, (0,), tuple(range(site.replicas))
        first, others = replace(first, routes=whole), whole[1:]
    ordered_s = max((director.time_of("starting") or 0) - killed.at_s, noticed_s)
    return [
        first,
        replace(killed, replicas=lost),
        Event(killed.at_s + noticed_s, "detected", lost, others),
        Event(killed.at_s + ordered_s + min(launches_s, default=fleet.cold_start_s), "serving", lost, whole),
    ]


def _detection_s(director: Director, course: Course) -> float | None:
    """Behind the user's balancer, until the run of lost requests that began with the kill has ended."""
    if (killed_s := director.time_of("killed")) is None:
        return None
    lost_s = course.starts_s[
        ~course.ok & (course.starts_s > killed_s) & (course.starts_s < (director.time_of("starting") or 0))
    ]
    quiet_s = max(_QUIET_S, _QUIET_REQUESTS * float(np.diff(course.starts_s).mean()))
    moments_s = np.append(killed_s, lost_s)
    last_s = float(moments_s[np.append(np.diff(moments_s) > quiet_s, True).argmax()])
    return round((director.time_of("detected") or last_s) - killed_s, 3) or None


def _replacement_s(subject: DrillSubject, director: Director) -> float | None:
    """A launched engine is timed until it is ready, so its first token is as it was at the first launch."""
    starting_s, serving_s, cold = (
        director.time_of("starting"),
        director.time_of("serving"),
        subject.rig.target.cold_start,
    )
    first_token_s = cold.first_ttft_ms / 1000 if cold and subject.site.is_launched else 0
    return (
        round(serving_s - starting_s + first_token_s, 3) if director.saw_it_down and starting_s and serving_s else None
    )


def rehearse(subject: DrillSubject, drills: Drills, drill: Drill) -> Rehearsal:
    site, rig, rules = subject.site, subject.rig, subject.case.rules
    site.arrange(drill)
    script = SCRIPTS[drill](setting := _setting(subject, drills, drill))
    director, started = (
        Director(script.act, script.routes, site.cancelled),
        datetime.now(UTC).isoformat(timespec="seconds"),
    )
    rig.progress.say(f"{drill}: {script.description}")
    try:
        [recorded] = hold(rig, dataclasses.replace(script.load, director=director), 0)
    finally:
        director.close()
    own_balancer, one_url = len(site.served.endpoints) > 1, len(site.primary) < site.replicas
    result = Rehearsal(
        drill=drill,
        candidate=subject.case.name,
        description=script.description,
        started=started,
        evidence=rig.target.evidence,
        engine=rig.target.engine,
        sla=list(map(str, rules)),
        replicas=site.replicas,
        rate=script.load.rate,
        verdict="fail" if director.problem else "unproven",
        reason=director.problem or "it was cut short by the candidate's limits",
        events=director.events,
        own_balancer=own_balancer,
        launched=site.is_launched,
        measured=None,
        predicted=None,
    )
    if director.problem or recorded.stage.cut_short:
        return result
    course = Course.of(recorded, rules, len(rig.kinds))
    terms = dataclasses.replace(script.terms(director, course), recover_within_s=drills.recover_within_s)
    measured, events = (
        course.account(terms),
        _foreseen(subject, setting, director, Event(0, "begins", (), tuple(script.routes)), terms),
    )
    # What the user's own balancer does with a zone is not known, so it is not predicted.
    knowable = not (drill == "zone-loss" and (one_url or not own_balancer))
    count = site.replicas if one_url else len(site.served.endpoints)
    invalid = recorded.stage.invalid
    return replace(
        result,
        verdict="unproven" if invalid else measured.verdict,
        reason=invalid or measured.reason,
        detection_s=_detection_s(director, course),
        replacement_s=_replacement_s(subject, director) if drill != "zone-loss" else None,
        measured=measured,
        predicted=predicted(subject.model, recorded, count, events, len(rig.kinds)).account(terms)
        if knowable
        else None,
    )
