"""Measuring a study's candidates: reach or launch each, probe it, and search it."""

from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial

import msgspec

from tokenplan import __version__
from tokenplan.loadgen.probe import Target, check_still_up, probe
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import Facts, Measurement, RunFolder
from tokenplan.loadgen.search import History, search
from tokenplan.loadgen.stage import Rig
from tokenplan.loadgen.swarm import Swarm
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.workload import Workload
from tokenplan.servers.endpoint import Endpoint, endpoint_at
from tokenplan.servers.launch.engines import describe, launched, locate_weights
from tokenplan.study_file import StudyFile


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
        warnings=target.warnings,
    )


def probe_endpoint(file: StudyFile, name: str, endpoint: Endpoint) -> Target:
    study = file.study
    forced, timeout_s = study.candidates[name].force_length, study.search.request_timeout_s
    return probe(endpoint, study.workload.lengths, force_length=forced, timeout_s=timeout_s)


def probe_url(file: StudyFile, name: str) -> Target:
    candidate, model = file.study.candidates[name], file.study.model_of(name)
    assert candidate.url
    endpoint = endpoint_at(candidate.url, protocol=candidate.protocol, model=model, api_key_env=candidate.api_key_env)
    return probe_endpoint(file, name, endpoint)


def _weights(file: StudyFile, name: str) -> str:
    return locate_weights(file.launches[name], file.study.model_of(name), file.document.path.parent)


def launch_command(file: StudyFile, name: str) -> str:
    """Raises if the engine cannot be found."""
    return describe(file.launches[name], file.study.model_of(name), _weights(file, name))


class Job:
    """What is left to measure of one live candidate."""

    def __init__(self, file: StudyFile, name: str, folder: RunFolder, progress: Progress) -> None:
        self.name = name
        self._file, self._progress = file, progress
        self._measurement: Measurement = file.measurement(folder, name)
        self._stages = self._measurement.stages()
        self._earlier = self._measurement.facts() if self._stages else None
        self._target: Target | None = None

    def _history(self, facts: Facts) -> History:
        return History(self._stages, self._file.study.sla, self._file.study.search, facts.evidence)

    def prepare(self) -> bool:
        """Find in seconds whatever can be found without launching. Returns whether there is anything to measure."""
        if self._earlier:
            self._progress.say(f"reusing {len(self._stages)} stages measured from {self._earlier.started}")
            if self._history(self._earlier).next_step() is None:
                return False
        if self.name in self._file.launches:
            launch_command(self._file, self.name)
        else:
            self._progress.tick("probing")
            self._target = probe_url(self._file, self.name)
        return True

    def _launch(self, stack: ExitStack) -> tuple[Target, Facts, Callable[[], None]]:
        file, name = self._file, self.name
        launch, model, protocol = file.launches[name], file.study.model_of(name), file.study.candidates[name].protocol
        self._measurement.create()
        log = self._measurement.path / "engine.log"
        running = stack.enter_context(launched(launch, model, _weights(file, name), protocol, log, self._progress.say))
        self._progress.tick("probing")
        target = probe_endpoint(file, name, running.endpoint)

        def check_server() -> None:
            running.process.check_alive()
            check_still_up(running.endpoint)

        facts = msgspec.structs.replace(
            facts_of(name, target, file.study.workload),
            model=model,
            url=None,
            launch=file.launch_settings(name),
            max_batch=launch.max_num_seqs,
            token_budget=launch.max_num_batched_tokens,
            warnings=running.warnings + target.warnings,
        )
        return target, facts, check_server

    def _record(self, facts: Facts) -> None:
        earlier = self._earlier
        if earlier is None:
            self._measurement.save_facts(facts)
        elif (earlier.engine, earlier.evidence) != (facts.engine, facts.evidence):
            raise InputError(
                f'"{self.name}" was measured on {earlier.engine or "an unknown engine"} and now runs '
                f"{facts.engine or 'an unknown engine'}, so its stages cannot be continued; choose another folder"
            )

    def measure(self) -> None:
        study = self._file.study
        with ExitStack() as stack:
            swarm = stack.enter_context(Swarm(study.search.workers))
            if (target := self._target) is None:
                target, facts, check_server = self._launch(stack)
            else:
                facts = facts_of(self.name, target, study.workload)
                check_server = partial(check_still_up, target.endpoint)
            self._record(facts)
            lengths = study.workload.lengths
            rig = Rig(swarm, target, lengths, study.sla, study.seed, self._measurement, self._progress, check_server)
            search(rig, self._history(facts), study.search)
