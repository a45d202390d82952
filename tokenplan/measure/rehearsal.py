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
from tokenplan.loadgen.results.course import Course
from tokenplan.loadgen.stage import hold
from tokenplan.measure.drill_sites import CommandedSite, LaunchedSite
from tokenplan.scenarios.records.rehearsals import Drill, Event, Rehearsal
from tokenplan.scenarios.study.drills import Drills
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.kernel.simulation import closed_loop
from tokenplan.simulator.replica.levels import simulate_level
from tokenplan.simulator.replica.tally import Model
from tokenplan.simulator.runtime.rehearsal import predicted

_LONG_TIMES = 8  # the mean prompt
_USUAL_BURST = 2.0
# With no request lost for so long and for so many, a balancer is taken to have noticed a failure.
_QUIET_S = 2.0
_QUIET_REQUESTS = 30
_SLOW_TIMES = 2  # of a mean request at the limit


@dataclass(frozen=True)
class DrillSubject:
    """A candidate with the load that it is planned to carry, and its servers."""

    case: Case
    model: Model
    limit_rate: float
    concurrency: int
    site: LaunchedSite | CommandedSite
    rig: Rig


def _long_request(subject: DrillSubject, drills: Drills) -> tuple[int, int]:
    """Returns the tokens in and out of a long request, which must still fit the server's context."""
    lengths = subject.model.lengths
    answer = round(lengths.output_tokens.mean())
    if drills.long_input_tokens:
        return drills.long_input_tokens, answer
    context = subject.rig.target.told.get("context_length", "")
    room = min(int(context) if context.isdecimal() else 2**31, subject.model.profile.engine.longest_request) - answer
    return min(round(_LONG_TIMES * lengths.input_tokens.mean()), int(0.95 * room)), answer


def _mix_slowdown(model: Model, concurrency: int, long_request: tuple[int, int], share: float) -> float:
    """Simulates how many times longer the same number of requests take when this share of them is long."""
    plain = model.lengths.draw(max(2000, 20 * concurrency), np.random.default_rng(model.seed))
    is_long = np.diff(np.floor(np.arange(len(plain) + 1) * share)) > 0
    long_input, long_output = long_request
    mixed = Lengths(
        input_tokens=np.where(is_long, long_input, plain.input_tokens),
        output_tokens=np.where(is_long, long_output, plain.output_tokens),
        shared_tokens=None if plain.shared_tokens is None else plain.shared_tokens * ~is_long,
    )

    def took_s(lengths: Lengths) -> float:
        return float(closed_loop(model.profile.engine, np.zeros(concurrency), lengths).seconds("last_ns").max())

    return max(took_s(mixed) / took_s(plain), 1)


def _setting(subject: DrillSubject, drills: Drills, drill: Drill) -> Setting:
    traffic = subject.case.demand.traffic
    failures = subject.case.placement.fleet.failures
    long_request = _long_request(subject, drills)
    flat_out_rate = subject.limit_rate
    if drill == "overload":
        flat_out_rate = max(simulate_level(subject.model, 4 * subject.concurrency).requests_per_s, flat_out_rate)
    mix_slowdown = 1.0
    if drill == "mix":
        mix_slowdown = _mix_slowdown(subject.model, subject.concurrency, long_request, drills.long_share)
    return Setting(
        drills=drills,
        site=subject.site,
        limit_rate=subject.limit_rate,
        flat_out_rate=flat_out_rate,
        concurrency=subject.concurrency,
        e2e_s=_SLOW_TIMES * subject.concurrency / subject.limit_rate,
        burst_height=drills.burst_height or (traffic.bursts.height if traffic.bursts else _USUAL_BURST),
        long_request=long_request,
        mix_slowdown=mix_slowdown,
        mean_turns=subject.rig.workload.population.mean_turns,
        gap_cv=traffic.gap_cv,
        detection_s=failures.detection_s if "detection_s" in failures.model_fields_set else None,
        their_detection_s=failures.detection_s,
        seed=subject.case.requirements.seed,
    )


def _is_behind_one_url(site: LaunchedSite | CommandedSite) -> bool:
    return len(site.primary) < site.replicas


def _expected_events(subject: DrillSubject, setting: Setting, director: Director, first: Event) -> list[Event]:
    """Returns what was done, at the times it was done. A detection and a replacement take what was expected of them."""
    site = subject.site
    fleet = subject.case.placement.fleet
    killed = next((event for event in director.events if event.what == "killed"), None)
    if killed is None:
        return [first, *director.events] if len(site.primary) == site.replicas else []
    detected = next((event for event in director.events if event.what == "detected"), None)
    if detected:
        noticed_s = setting.detection_s or HEALTH_FAILURES * HEALTH_EVERY_S
        lost = killed.replicas
        everyone = tuple(site.primary)
        survivors = detected.routes
    else:  # behind the user's own balancer, so any one replica stands for the lost one
        noticed_s = fleet.failures.detection_s
        lost = (0,)
        everyone = tuple(range(site.replicas))
        survivors = everyone[1:]
        first = replace(first, routes=everyone)
    ordered_s = max((director.time_of("starting") or 0) - killed.at_s, noticed_s)
    start_s = min((running.ready_s for running in site.served.running), default=fleet.cold_start_s)
    return [
        first,
        replace(killed, replicas=lost),
        Event(killed.at_s + noticed_s, "detected", lost, survivors),
        Event(killed.at_s + ordered_s + start_s, "serving", lost, everyone),
    ]


def _detection_s(director: Director, course: Course) -> float | None:
    """Behind the user's balancer, detection lasts until the run of lost requests that began with the kill has ended."""
    killed_s = director.time_of("killed")
    if killed_s is None:
        return None
    while_down = (course.starts_s > killed_s) & (course.starts_s < (director.time_of("starting") or 0))
    losses_s = np.append(killed_s, course.starts_s[~course.ok & while_down])
    quiet_s = max(_QUIET_S, _QUIET_REQUESTS * float(np.diff(course.starts_s).mean()))
    ends_a_run = np.append(np.diff(losses_s) > quiet_s, True)
    last_s = float(losses_s[ends_a_run.argmax()])
    return round((director.time_of("detected") or last_s) - killed_s, 3) or None


def _replacement_s(subject: DrillSubject, director: Director) -> float | None:
    """A launched engine is timed until it is ready, so its first token is as it was at the first launch."""
    starting_s = director.time_of("starting")
    serving_s = director.time_of("serving")
    if not (director.saw_it_down and starting_s and serving_s):
        return None
    cold_start = subject.rig.target.cold_start
    first_token_s = cold_start.first_ttft_ms / 1000 if cold_start and subject.site.is_launched else 0
    return round(serving_s - starting_s + first_token_s, 3)


def rehearse(subject: DrillSubject, drills: Drills, drill: Drill) -> Rehearsal:
    site = subject.site
    rig = subject.rig
    rules = subject.case.requirements.rules
    site.arrange(drill)
    setting = _setting(subject, drills, drill)
    script = SCRIPTS[drill](setting)
    director = Director(script.act, script.routes, site.cancelled)
    started = datetime.now(UTC).isoformat(timespec="seconds")
    rig.progress.say(f"{drill}: {script.description}")
    try:
        [recorded] = hold(rig, dataclasses.replace(script.load, director=director), 0)
    finally:
        director.close()
    own_balancer = len(site.served.endpoints) > 1
    unfinished = Rehearsal(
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
        return unfinished

    course = Course.from_stage(recorded, rules, len(rig.kinds))
    terms = dataclasses.replace(script.terms(director, course), recover_within_s=drills.recover_within_s)
    measured = course.account(terms)
    prediction = None
    # What the user's own balancer does with a zone is not known, so it is not predicted.
    if drill != "zone-loss" or (own_balancer and not _is_behind_one_url(site)):
        events = _expected_events(subject, setting, director, Event(0, "begins", (), tuple(script.routes)))
        replicas = site.replicas if _is_behind_one_url(site) else len(site.served.endpoints)
        prediction = predicted(subject.model, recorded, replicas, events, len(rig.kinds)).account(terms)
    return replace(
        unfinished,
        verdict="unproven" if recorded.stage.invalid else measured.verdict,
        reason=recorded.stage.invalid or measured.reason,
        detection_s=_detection_s(director, course),
        replacement_s=None if drill == "zone-loss" else _replacement_s(subject, director),
        measured=measured,
        predicted=prediction,
    )
