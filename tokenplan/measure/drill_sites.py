"""The servers of a drill: those that tokenplan launches, or the user's own with the user's commands."""

import dataclasses
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

from tokenplan.inputs.study_file import StudyFile
from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.client.exchange import Exchange
from tokenplan.loadgen.client.portable import PortableTransport
from tokenplan.loadgen.client.prompts import Ask
from tokenplan.loadgen.drills.scripts import HEALTH_EVERY_S
from tokenplan.loadgen.drills.site import Unit
from tokenplan.loadgen.progress import Progress
from tokenplan.measure.servers import Served, launch, reach, recipes_of, start
from tokenplan.scenarios.errors import ServerError
from tokenplan.scenarios.records.rehearsals import Drill
from tokenplan.scenarios.study.drills import Commands
from tokenplan.servers.control import get_page, http_client
from tokenplan.servers.endpoint import Endpoint
from tokenplan.servers.launch.engines import Running
from tokenplan.servers.launch.process import EngineProcess

_HEALTH_TIMEOUT_S = 2.0
_NEEDS: dict[Drill, tuple[str, ...]] = {
    "replica-loss": ("stop_replica",),
    "zone-loss": ("stop_zone", "start_zone"),
    "cold-start": ("stop_replica", "start_replica"),
    "upgrade": ("upgrade", "rollback"),
}


def _counts(file: StudyFile, name: str) -> tuple[tuple[str, ...], int]:
    """The URLs, and the replicas behind them. With no URLs, they are launched."""
    candidate, site = file.study.candidates[name], file.study.candidates[name].drill
    if name in file.drill_launches:
        return (), site.replicas or max(candidate.under_test, 2)
    urls = site.urls or candidate.urls[: candidate.under_test]
    return urls, (site.replicas or 1) if len(urls) == 1 else len(urls)


def obstacle(file: StudyFile, name: str, drill: Drill, *, allow_commands: bool) -> str | None:
    """Why a candidate cannot have this drill."""
    site, (urls, replicas) = file.study.candidates[name].drill, _counts(file, name)
    if file.source(name) == "api":
        return "a per-token API has no replicas to drill"
    if not urls and name not in file.drill_launches:
        return "it has no server; give it drill.url or drill.launch"
    if drill not in _NEEDS:
        return None
    if replicas < 2 and not (drill == "zone-loss" and site.failover_urls):
        return "it takes two replicas or more; give more URLs, or drill.replicas"
    if missing := [key for key in _NEEDS[drill] if urls and not getattr(site.commands, key)]:
        return f"tokenplan did not launch its servers, so it takes drill.commands.{' and '.join(missing)}"
    if drill == "zone-loss" and len(urls) > 1 and not site.failover_urls:
        return "it takes drill.failover_url"
    return "it runs the study's commands, which takes --allow-commands" if urls and not allow_commands else None


def _as_measured_on(file: StudyFile, name: str, urls: Sequence[str], count: int, *, upgraded: bool) -> StudyFile:
    """The study, had the candidate been these servers."""
    changes = {"urls": tuple(urls), "replicas_under_test": (count,)}
    candidates = file.study.candidates | {name: file.study.candidates[name].model_copy(update=changes)}
    launches = {} if urls else {name: file.drill_launches[name][upgraded]}
    return dataclasses.replace(file, study=file.study.model_copy(update={"candidates": candidates}), launches=launches)


def _answers(endpoint: Endpoint) -> bool:
    exchange = Exchange(endpoint, time.perf_counter(), Ask(1, 2))
    with closing(PortableTransport(endpoint, _HEALTH_TIMEOUT_S)) as transport:
        transport.send(endpoint.request("Hello", 2), exchange)
    return exchange.error is None


class LaunchedSite:
    """It serves drill after drill, while each leaves it as it was. For the loss of a zone, half of it stands by."""

    is_launched = True

    def __init__(self, file: StudyFile, name: str, logs: Path, progress: Progress, allowance: Allowance) -> None:
        self._name, self._logs, self._progress, self._count = name, logs, progress, _counts(file, name)[1]
        self._files = [_as_measured_on(file, name, (), self._count, upgraded=new) for new in (False, True)]
        self._stacks = [ExitStack() for _ in range(self._count)]
        self.cancelled = threading.Event()
        self.primary: Sequence[int] = range(self._count)
        self.failover: Sequence[int] = ()
        try:
            self.served: Served = launch(self._files[0], name, logs, self._stacks, progress, allowance)
        except BaseException:
            self.close()
            raise
        self._running: list[Running] = list(self.served.running)

    @property
    def replicas(self) -> int:
        return len(self.primary)

    def arrange(self, drill: Drill) -> None:
        serving = self._count // 2 if drill == "zone-loss" else self._count
        self.primary, self.failover = range(serving), range(serving, self._count)

    def stop(self, unit: Unit, endpoints: Sequence[int]) -> None:
        for number in endpoints:
            self._running[number].process.kill()

    def change(self, endpoints: Sequence[int], *, upgraded: bool) -> None:
        for number in endpoints:
            self._stacks[number].close()
            port = urlsplit(self._running[number].endpoint.base_url).port or 0
            place = (self._files[upgraded], self._name, number, port, self._logs)
            self._running[number] = start(*place, self._stacks[number], Progress(), self.cancelled)

    def start(self, unit: Unit, endpoints: Sequence[int]) -> None:
        self.change(endpoints, upgraded=False)

    def answers(self, endpoint: int) -> bool:
        own, route = self._running[endpoint].endpoint, recipes_of(self._files[0], self._name)[0].ready
        with http_client(own, _HEALTH_TIMEOUT_S) as client:
            return get_page(client, own.url(route, from_root=True)) is not None

    def close(self) -> None:
        for stack in self._stacks:
            stack.close()


class CommandedSite:
    """Whatever a drill leaves stopped or upgraded is put back on closing."""

    is_launched = False

    def __init__(self, file: StudyFile, name: str, progress: Progress, allowance: Allowance) -> None:
        site, (urls, self.replicas) = file.study.candidates[name].drill, _counts(file, name)
        every = (*urls, *site.failover_urls)
        self._commands: Commands = site.commands
        self._folder, self._progress, self._undo = file.document.path.parent, progress, ""
        self.cancelled = threading.Event()
        self.served = reach(_as_measured_on(file, name, every, len(every), upgraded=False), name, allowance)
        self.primary, self.failover = range(len(urls)), range(len(urls), len(every))

    def arrange(self, drill: Drill) -> None:
        """The user's servers stand as they are."""

    def _run(self, key: str, undo: str = "") -> None:
        self._undo = undo
        if words := getattr(self._commands, key):
            self._progress.say(f"running drill.commands.{key}")
            with (
                tempfile.TemporaryDirectory() as scratch,
                EngineProcess(
                    f"drill.commands.{key}",
                    words,
                    {},
                    Path(scratch, "output"),
                    folder=self._folder,
                    owns_children=False,
                    secrets=[text for one in self.served.endpoints for text in one.secrets],
                ) as process,
            ):
                process.wait_for_success(self._commands.timeout_s)

    def stop(self, unit: Unit, endpoints: Sequence[int]) -> None:
        self._run(f"stop_{unit}", f"start_{unit}")

    def start(self, unit: Unit, endpoints: Sequence[int]) -> None:
        self._run(f"start_{unit}")
        deadline = time.monotonic() + self._commands.timeout_s
        while not all(map(self.answers, endpoints)) and not self.cancelled.wait(HEALTH_EVERY_S):
            if time.monotonic() > deadline:
                raise ServerError(f"the {unit} did not answer again within {self._commands.timeout_s:g} s")

    def change(self, endpoints: Sequence[int], *, upgraded: bool) -> None:
        self._run(*(("upgrade", "rollback") if upgraded else ("rollback",)))

    def answers(self, endpoint: int) -> bool:
        return _answers(self.served.endpoints[endpoint])

    def close(self) -> None:
        if self._undo:
            self._run(self._undo)
