"""Reaching or launching the servers of one live candidate."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from threading import Event

import msgspec

from tokenplan.inputs.study_file import StudyFile
from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.probe.probe import Target, check_still_up, probe
from tokenplan.loadgen.progress import Progress
from tokenplan.scenarios.errors import ServerError
from tokenplan.servers.endpoint import Endpoint, endpoint_at
from tokenplan.servers.launch.engines import Running, launched, locate_weights, recipe_for
from tokenplan.servers.launch.process import free_port
from tokenplan.servers.launch.recipe import Recipe, Slot
from tokenplan.servers.launch.visibility import devices_for
from tokenplan.servers.telemetry.settings import Sources


@dataclass(frozen=True)
class Served:
    """The servers of one candidate, probed and ready for load."""

    targets: Sequence[Target]  # one for each replica that is measured
    running: Sequence[Running] = ()  # those that we launched

    @property
    def target(self) -> Target:
        return self.targets[0]

    @property
    def endpoints(self) -> tuple[Endpoint, ...]:
        return tuple(target.endpoint for target in self.targets)

    @property
    def warnings(self) -> tuple[str, ...]:
        texts = [text for running in self.running for text in running.warnings]
        texts += [text for target in self.targets for text in target.warnings]
        return tuple(dict.fromkeys(texts))

    def check(self) -> None:
        """Raises if one of the servers has gone."""
        try:
            for endpoint in self.endpoints:
                check_still_up(endpoint)
        finally:
            for running in self.running:
                running.process.check_alive()  # its log says more


def _endpoint(file: StudyFile, name: str, url: str, model: str, *, ours: bool) -> Endpoint:
    """Returns a candidate's endpoint at this URL. A server that is `ours`, since we launched it, is sent no key."""
    candidate = file.study.candidates[name]
    endpoint = endpoint_at(
        url,
        protocol=file.protocols[name],
        model=model,
        api_key_env=None if ours else candidate.api_key_env,
        headers=candidate.headers.items(),
        extra_body=candidate.extra_body,
        ca_file=candidate.ca_file,
    )
    return msgspec.structs.replace(endpoint, api_key_env=None) if ours else endpoint


def probe_endpoint(file: StudyFile, name: str, endpoint: Endpoint, allowance: Allowance) -> Target:
    study = file.study
    force_length = study.candidates[name].force_length
    timeout_s = study.search.timeout_s(study.sla)
    return probe(endpoint, study.workload, force_length=force_length, timeout_s=timeout_s, allowance=allowance)


def _what_runs(target: Target) -> str:
    """Returns a server's engine, weights and precision, as far as it told them."""
    engine = target.engine or "an unknown engine"
    weights = PurePosixPath(target.told.get("weights", "")).name
    precision = target.told.get("precision")
    return ", ".join(fact for fact in (engine, weights, precision) if fact)


def reach(file: StudyFile, name: str, allowance: Allowance) -> Served:
    """Probes the servers at a candidate's URLs, and checks that they are alike."""
    candidate = file.study.candidates[name]
    model = file.study.model_of(name)
    endpoints = [_endpoint(file, name, url, model, ours=False) for url in candidate.urls[: candidate.under_test]]
    targets = [probe_endpoint(file, name, endpoint, allowance) for endpoint in endpoints]
    first, *others = targets
    for other in others:
        if _what_runs(other) != _what_runs(first):
            raise ServerError(
                f"{first.endpoint!r} runs {_what_runs(first)} and {other.endpoint!r} runs {_what_runs(other)}; "
                "the URLs of one candidate must be alike"
            )
    return Served(targets)


def weights_of(file: StudyFile, name: str) -> str:
    return locate_weights(file.launches[name], file.study.model_of(name), file.document.path.parent)


def slot_of(file: StudyFile, name: str, number: int, port: int | str) -> Slot:
    candidate = file.study.candidates[name]
    devices = devices_for(file.launches[name], candidate.devices_per_replica, candidate.under_test)
    return Slot(
        model=file.study.model_of(name),
        weights=weights_of(file, name),
        port=port,
        number=number,
        device_ids=devices[number],
        folder=file.document.path.parent,
    )


def recipes_of(file: StudyFile, name: str) -> list[Recipe]:
    """Returns how each replica would be started, with the word PORT in place of its port."""
    numbers = range(file.study.candidates[name].under_test)
    return [recipe_for(file.launches[name], slot_of(file, name, number, "PORT")) for number in numbers]


def _new_log(folder: Path, number: int) -> Path:
    """Returns the path for a start's own log, and moves any earlier one aside. The first replica's is engine.log."""
    log = folder / ("engine.log" if number == 0 else f"engine-replica-{number + 1}.log")
    if log.exists():
        earlier_logs = list(folder.glob(f"{log.stem}.*"))
        log.rename(log.with_suffix(f".{len(earlier_logs)}.log"))
    return log


def start(
    file: StudyFile,
    name: str,
    number: int,
    port: int,
    logs: Path,
    stack: ExitStack,
    progress: Progress,
    cancelled: Event | None = None,
) -> Running:
    """Starts one replica and waits until it is ready. It stops when `stack` closes."""
    slot = slot_of(file, name, number, port)
    log = _new_log(logs, number)
    return stack.enter_context(launched(file.launches[name], slot, log, progress.say, cancelled))


def launch(
    file: StudyFile, name: str, logs: Path, stacks: Sequence[ExitStack], progress: Progress, allowance: Allowance
) -> Served:
    """Starts and probes a replica for each stack, one after another, so that each start is timed alone."""
    targets = []
    replicas = []
    for number, stack in enumerate(stacks):
        running = start(file, name, number, free_port(), logs, stack, progress)
        replicas.append(running)
        progress.tick("probing")
        endpoint = _endpoint(file, name, running.endpoint.base_url, running.endpoint.model, ours=True)
        try:
            targets.append(probe_endpoint(file, name, endpoint, allowance))
        except ServerError as error:
            running.process.check_alive()
            raise running.process.failure(f"is up, but {error}") from None
    return Served(targets, replicas)


def _common_ancestor(replicas: Sequence[Running]) -> int | None:
    """Returns the process from which all the launched engines descend, or None if none was launched."""
    if not replicas:
        return None
    return replicas[0].process.pid if len(replicas) == 1 else os.getpid()


def sources_of(file: StudyFile, name: str, served: Served) -> Sources:
    """Returns where the telemetry of a candidate's servers comes from."""
    launch_settings = file.launches.get(name)
    return Sources.for_endpoints(
        file.telemetry.get(name),
        served.endpoints,
        platform=launch_settings.stated_platform if launch_settings else None,
        devices=file.study.candidates[name].devices_per_replica,
        pid=_common_ancestor(served.running),
    )
