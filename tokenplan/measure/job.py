"""Measuring a study's candidates: reach or launch each, probe it, and search it."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from msgspec.structs import replace

from tokenplan.inputs.case import Requirements, case_of
from tokenplan.inputs.stored import current_stages
from tokenplan.inputs.study_file import StudyFile
from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.load import Rig
from tokenplan.loadgen.probe.questions import ask_all
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import Facts, Measurement, RunFolder
from tokenplan.loadgen.results.rate_limit import STEPS
from tokenplan.loadgen.search.history import History, search, without_blips
from tokenplan.loadgen.search.peak import PeakHistory
from tokenplan.loadgen.swarm import Swarm
from tokenplan.measure.estimates import describe_estimate, peak_estimate, search_estimate
from tokenplan.measure.fingerprints import audit_of, facts_seen
from tokenplan.measure.servers import Served, launch, reach, recipes_of, sources_of
from tokenplan.scenarios.errors import InputError, MeasurementError, ServerError, TokenplanError
from tokenplan.scenarios.study.parity import Question, of_replica, stored_key
from tokenplan.schema.documents import Estimate
from tokenplan.servers.launch.engines import check_installed
from tokenplan.simulator.fit.fitting import fit_profile
from tokenplan.simulator.fit.stages import known_from, origin_of, replays_of
from tokenplan.simulator.fit.structure import Known
from tokenplan.simulator.fit.tail import with_tail_gap
from tokenplan.simulator.replica.levels import provable_rate_step


def estimate_for(file: StudyFile, name: str, alone_s: float | None) -> Estimate:
    study = file.study
    if file.is_api(name):
        return peak_estimate(study.workload, study.sla, study.search, case_of(file, name).peak_rate, alone_s or 0)
    return search_estimate(study.workload, study.sla, study.search, alone_s)


def guess_rate_step(requirements: Requirements, history: History, facts: Facts) -> int:
    """Fits a profile to the stages so far, and simulates it to choose the first arrival rate to try."""
    replays = replays_of(without_blips(history.stages))
    if not (replays and history.operating and history.closed_rate):
        return STEPS // 2
    profile = fit_profile(replays, [], known_from(history.stages, facts, Known()), origin_of(facts), checked=False)
    profile = with_tail_gap(profile, history.operating, requirements.rules)
    model = requirements.on_one_replica.model_of(profile, requirements.counted_lengths(history.stages))
    return provable_rate_step(model, history.closed_rate / STEPS, STEPS - 1)


def rig_for(
    file: StudyFile,
    served: Served,
    swarm: Swarm,
    measurement: Measurement,
    progress: Progress,
    allowance: Allowance,
) -> Rig:
    """Returns what it takes to load these servers, with no watch on them."""
    study = file.study
    return Rig(
        swarm=swarm,
        target=served.target,
        peers=served.endpoints[1:],
        workload=study.workload,
        rules=study.sla,
        seed=study.seed,
        timeout_s=study.search.timeout_s(study.sla),
        measurement=measurement,
        progress=progress,
        check_server=lambda: None,
        allowance=allowance,
    )


class Job:
    """What is left to measure of one live candidate."""

    def __init__(self, file: StudyFile, name: str, folder: RunFolder, progress: Progress) -> None:
        self.name = name
        self._file = file
        self._progress = progress
        self._measurement: Measurement = file.measurement_of(file.study.workload.signature, folder, name)
        stored = self._measurement.stages(file.study.sla)
        self._stages = current_stages(file, stored)
        self._outdated = len(stored) - len(self._stages)
        self._earlier = self._measurement.facts() if stored else None
        self._served: Served | None = None
        self.allowance = Allowance(file.study.candidates[name].limits)

    def _history(self, facts: Facts) -> History:
        study = self._file.study
        if self._file.is_api(self.name):
            peak = case_of(self._file, self.name).peak_rate
            return PeakHistory(self._stages, study.sla, study.search, facts.evidence, study.workload.lengths, peak)
        return History(self._stages, study.sla, study.search, facts.evidence, study.workload.lengths)

    def _unanswered(self, replica: int) -> list[Question]:
        parity = self._file.study.parity
        if parity is None:
            return []
        answered = of_replica(self._earlier.answers if self._earlier else {}, replica)
        return [question for question in parity.asked if question.key not in answered]

    @property
    def _asked(self) -> range:
        """The replicas that get the parity questions. Launched ones are alike, and those behind URLs may not be."""
        candidate = self._file.study.candidates[self.name]
        return range(candidate.under_test if candidate.urls else 1)

    def prepare(self) -> bool:
        """Find in seconds whatever can be found without launching. Returns whether there is anything to measure."""
        if self._outdated:
            self._progress.say(f"leaving out {self._outdated} stages that another request_timeout decided")
        if self._earlier:
            self._progress.say(f"reusing {len(self._stages)} stages measured from {self._earlier.started}")
            if self._history(self._earlier).is_over and not any(map(self._unanswered, self._asked)):
                return False
        if self.name in self._file.launches:
            check_installed(self._file.launches[self.name], recipes_of(self._file, self.name)[0])
        else:
            self._progress.tick("probing")
            self._served = reach(self._file, self.name, self.allowance)
            sources_of(self._file, self.name, self._served)  # so that a wrong block stops the run before any load
        return True

    def _facts(self, served: Served) -> Facts:
        """The facts of the first visit stand, since the stages go on from there."""
        facts = facts_seen(self._file, self.name, served, self._measurement.path)
        earlier = self._earlier
        if earlier is None:
            self._measurement.save_facts(facts)
        elif (earlier.engine, earlier.evidence) != (facts.engine, facts.evidence):
            raise InputError(
                f'"{self.name}" was measured on {earlier.engine or "an unknown engine"} and now runs '
                f"{facts.engine or 'an unknown engine'}, so its stages cannot be continued; choose another folder"
            )
        return earlier or facts

    def _ask(self, served: Served, replica: int, facts: Facts) -> Facts:
        """Asks the parity questions that are still open, and saves each answer as it comes."""
        questions = self._unanswered(replica)
        if not questions:
            return facts
        study = self._file.study
        replies = ask_all(served.endpoints[replica], questions, study.search.timeout_s(study.sla), self.allowance)
        for number, (question, answer, error) in enumerate(replies, 1):
            self._progress.tick(f"parity: {number} of {len(questions)} questions")
            if answer is None:
                served.check()
                self._progress.say(f"a parity question failed: {error}")
            else:
                facts = replace(facts, answers=facts.answers | {stored_key(question, replica): answer})
                self._measurement.save_facts(facts)
        return facts

    def _audit(self) -> None:
        """Reads a launched engine's log after the load, under which it may go on compiling."""
        settings = self._file.launches.get(self.name)
        facts = self._measurement.facts()
        if settings and facts:
            self._measurement.save_facts(replace(facts, audit=audit_of(settings, self._measurement.path)))

    def measure(self, swarm: Swarm) -> None:
        file = self._file
        name = self.name
        swarm.start()
        self._measurement.create()
        with ExitStack() as stack:
            stacks = [stack] * file.study.candidates[name].under_test
            served = self._served or launch(file, name, self._measurement.path, stacks, self._progress, self.allowance)
            facts = self._facts(served)
            stack.callback(self._audit)
            for replica in self._asked:
                facts = self._ask(served, replica, facts)
            self._progress.say(describe_estimate(estimate_for(file, name, served.target.e2e_s), self.allowance))
            rig = rig_for(file, served, swarm, self._measurement, self._progress, self.allowance)
            rig = dataclasses.replace(rig, check_server=served.check, sources=sources_of(file, name, served))
            history = self._history(facts)
            search(rig, history, partial(guess_rate_step, case_of(file, name).requirements, history, facts))


def measure_all(
    file: StudyFile, names: Sequence[str], folder: RunFolder, progress: Progress
) -> dict[str, TokenplanError]:
    """A server that fails costs its own candidate alone. Returns those failures."""
    failures: dict[str, TokenplanError] = {}

    def attempt(job: Job, action: Callable[[], bool | None]) -> bool | None:
        progress.begin(job.name)
        try:
            return action()
        except (ServerError, MeasurementError) as error:
            if len(file.study.candidates) == 1 and not file.measurement(folder, job.name).stage_logs():
                raise
            progress.say(f"error: {error}")
            failures[job.name] = error
            return False

    jobs = [Job(file, name, folder, progress) for name in names]
    with Swarm(file.study.search, progress) as swarm:
        prepared = [job for job in jobs if attempt(job, job.prepare)]
        for job in prepared:
            attempt(job, partial(job.measure, swarm))
            if job.allowance.is_spent:
                failures.setdefault(job.name, MeasurementError(job.allowance.warnings[0]))
    return failures
