"""Measuring a study's candidates: reach or launch each, probe it, and search it."""

from contextlib import ExitStack
from functools import partial

from msgspec.structs import replace

from tokenplan.inputs.modelling import guess_rate_step
from tokenplan.inputs.study_file import StudyFile
from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.load import Rig
from tokenplan.loadgen.probe.questions import ask_all
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import Facts, Measurement, RunFolder
from tokenplan.loadgen.search.history import History, search
from tokenplan.loadgen.search.peak import PeakHistory
from tokenplan.loadgen.swarm import Swarm
from tokenplan.measure.estimates import describe_estimate, peak_estimate, search_estimate
from tokenplan.measure.fingerprints import audit_of, facts_seen
from tokenplan.measure.servers import Served, launch, reach, recipes_of, sources_of
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.study.parity import Question, of_replica, stored_key
from tokenplan.schema.documents import Estimate
from tokenplan.servers.launch.engines import check_installed


def estimate_for(file: StudyFile, name: str, alone_s: float | None) -> Estimate:
    study = file.study
    if file.source(name) == "api":
        return peak_estimate(study.workload, study.sla, study.search, file.case(name).peak_rate, alone_s or 0)
    return search_estimate(study.workload, study.sla, study.search, alone_s)


class Job:
    """What is left to measure of one live candidate."""

    def __init__(self, file: StudyFile, name: str, folder: RunFolder, progress: Progress) -> None:
        self.name = name
        self._file, self._progress = file, progress
        self._measurement: Measurement = file.measurement(folder, name)
        self._stages = self._measurement.stages(file.study.sla)
        self._earlier = self._measurement.facts() if self._stages else None
        self._served: Served | None = None
        self.allowance = Allowance(file.study.candidates[name].limits)

    def _history(self, facts: Facts) -> History:
        study = self._file.study
        if self._file.source(self.name) == "api":
            peak = self._file.case(self.name).peak_rate
            return PeakHistory(self._stages, study.sla, study.search, facts.evidence, study.workload.lengths, peak)
        return History(self._stages, study.sla, study.search, facts.evidence, study.workload.lengths)

    def _unanswered(self, replica: int) -> list[Question]:
        parity, known = self._file.study.parity, of_replica(self._earlier.answers if self._earlier else {}, replica)
        return [question for question in parity.asked if question.key not in known] if parity else []

    @property
    def _asked(self) -> range:
        """Launched replicas are alike, and those behind URLs may not be."""
        candidate = self._file.study.candidates[self.name]
        return range(candidate.under_test if candidate.urls else 1)

    def prepare(self) -> bool:
        """Find in seconds whatever can be found without launching. Returns whether there is anything to measure."""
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
        """Those of the first visit stand, since the stages go on from there."""
        facts, earlier = facts_seen(self._file, self.name, served, self._measurement.path), self._earlier
        if earlier is None:
            self._measurement.save_facts(facts)
        elif (earlier.engine, earlier.evidence) != (facts.engine, facts.evidence):
            raise InputError(
                f'"{self.name}" was measured on {earlier.engine or "an unknown engine"} and now runs '
                f"{facts.engine or 'an unknown engine'}, so its stages cannot be continued; choose another folder"
            )
        return earlier or facts

    def _ask(self, served: Served, replica: int, facts: Facts, timeout_s: float) -> Facts:
        questions = self._unanswered(replica)
        each = ask_all(served.endpoints[replica], questions, timeout_s, self.allowance) if questions else ()
        for number, (question, answer, error) in enumerate(each, 1):
            self._progress.tick(f"parity: {number} of {len(questions)} questions")
            if answer is None:
                served.check()
                self._progress.say(f"a parity question failed: {error}")
            else:
                self._measurement.save_facts(
                    facts := replace(facts, answers=facts.answers | {stored_key(question, replica): answer})
                )
        return facts

    def _audit(self) -> None:
        """After the load, under which an engine may go on compiling."""
        if (own := self._file.launches.get(self.name)) and (facts := self._measurement.facts()):
            self._measurement.save_facts(replace(facts, audit=audit_of(own, self._measurement.path)))

    def measure(self, swarm: Swarm) -> None:
        file, name, study = self._file, self.name, self._file.study
        timeout_s = study.search.timeout_s(study.sla)
        swarm.start()
        self._measurement.create()
        with ExitStack() as stack:
            logs, stacks = self._measurement.path, [stack] * study.candidates[name].under_test
            served = self._served or launch(file, name, logs, stacks, self._progress, self.allowance)
            facts = self._facts(served)
            stack.callback(self._audit)
            for replica in self._asked:
                facts = self._ask(served, replica, facts, timeout_s)
            self._progress.say(describe_estimate(estimate_for(file, name, served.target.e2e_s), self.allowance))
            rig = Rig(
                swarm=swarm,
                target=served.target,
                peers=served.endpoints[1:],
                workload=study.workload,
                rules=study.sla,
                seed=study.seed,
                timeout_s=timeout_s,
                measurement=self._measurement,
                progress=self._progress,
                check_server=served.check,
                allowance=self.allowance,
                sources=sources_of(file, name, served),
            )
            history = self._history(facts)
            search(rig, history, partial(guess_rate_step, file.case(name), history, facts))
