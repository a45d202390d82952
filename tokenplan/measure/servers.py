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
from tokenplan.servers.launch.engines import Running, devices_for, launched, locate_weights, recipe_for
from tokenplan.servers.launch.process import free_port
from tokenplan.servers.launch.recipe import Recipe, Slot
from tokenplan.servers.telemetry.settings import Sources


@dataclass(frozen=True)
class Served:
    """One for each replica that is measured."""

    targets: Sequence[Target]
    running: Sequence[Running] = ()  # those that we launched

    @property
    def target(self) -> Target:
        return self.targets[0]

    @property
    def endpoints(self) -> tuple[Endpoint, ...]:
        return tuple(target.endpoint for target in self.targets)

    @property
    def warnings(self) -> tuple[str, ...]:
        each = [one.warnings for one in self.running] + [one.warnings for one in self.targets]
        return tuple({text: None for own in each for text in own})

    def check(self) -> None:
        """Raises if one has gone."""
        try:
            for endpoint in self.endpoints:
                check_still_up(endpoint)
        finally:
            for running in self.running:
                running.process.check_alive()  # its log says more


def _endpoint(file: StudyFile, name: str, url: str, model: str, *, ours: bool) -> Endpoint:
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
    forced, timeout_s = study.candidates[name].force_length, study.search.timeout_s(study.sla)
    return probe(endpoint, study.workload, force_length=forced, timeout_s=timeout_s, allowance=allowance)


def _kind(target: Target) -> str:
    weights = PurePosixPath(target.told.get("weights", "")).name
    return ", ".join(filter(None, (target.engine or "an unknown engine", weights, target.told.get("precision"))))


def reach(file: StudyFile, name: str, allowance: Allowance) -> Served:
    candidate, model = file.study.candidates[name], file.study.model_of(name)
    endpoints = [_endpoint(file, name, url, model, ours=False) for url in candidate.urls[: candidate.under_test]]
    first, *others = targets = [probe_endpoint(file, name, endpoint, allowance) for endpoint in endpoints]
    for other in others:
        if _kind(other) != _kind(first):
            raise ServerError(
                f"{first.endpoint!r} runs {_kind(first)} and {other.endpoint!r} runs {_kind(other)}; "
                "the URLs of one candidate must be alike"
            )
    return Served(targets)


def weights_of(file: StudyFile, name: str) -> str:
    return locate_weights(file.launches[name], file.study.model_of(name), file.document.path.parent)


def slot_of(file: StudyFile, name: str, number: int, port: int | str) -> Slot:
    candidate = file.study.candidates[name]
    devices = devices_for(file.launches[name], candidate.devices_per_replica, candidate.under_test)
    return Slot(
        file.study.model_of(name), weights_of(file, name), port, number, devices[number], file.document.path.parent
    )


def recipes_of(file: StudyFile, name: str) -> list[Recipe]:
    numbers = range(file.study.candidates[name].under_test)
    return [recipe_for(file.launches[name], slot_of(file, name, number, "PORT")) for number in numbers]


def _new_log(folder: Path, number: int) -> Path:
    """Each start has a log of its own, and the first replica's latest is engine.log."""
    log = folder / ("engine.log" if number == 0 else f"engine-replica-{number + 1}.log")
    if log.exists():
        log.rename(log.with_suffix(f".{len(list(folder.glob(f'{log.stem}.*')))}.log"))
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
    slot, log = slot_of(file, name, number, port), _new_log(logs, number)
    return stack.enter_context(launched(file.launches[name], slot, log, progress.say, cancelled))


def launch(
    file: StudyFile, name: str, logs: Path, stacks: Sequence[ExitStack], progress: Progress, allowance: Allowance
) -> Served:
    """One after another, so that each start is timed alone. Each replica stops when its stack closes."""
    targets, each = [], []
    for number, stack in enumerate(stacks):
        each.append(running := start(file, name, number, free_port(), logs, stack, progress))
        progress.tick("probing")
        endpoint = _endpoint(file, name, running.endpoint.base_url, running.endpoint.model, ours=True)
        try:
            targets.append(probe_endpoint(file, name, endpoint, allowance))
        except ServerError as error:
            running.process.check_alive()
            raise running.process.failure(f"is up, but {error}") from None
    return Served(targets, each)


def sources_of(file: StudyFile, name: str, served: Served) -> Sources:
    launch, pids = file.launches.get(name), [one.process.pid for one in served.running]
    pid = pids[0] if len(pids) == 1 else os.getpid() if pids else None
    devices = file.study.candidates[name].devices_per_replica
    return Sources.of(
        file.telemetry.get(name), served.endpoints, launch.stated_platform if launch else None, devices, pid
    )
