"""Measuring all of a study's candidates: in turn, in a race between variants, or at the same time."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

from tokenplan.inputs.study_file import StudyFile
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import RunFolder
from tokenplan.loadgen.swarm import Swarm, cores
from tokenplan.measure.job import Job
from tokenplan.measure.outlay import describe_outlay, outlay_of
from tokenplan.measure.race import Promise, Wants, race, races_among
from tokenplan.scenarios.errors import MeasurementError, ServerError, TokenplanError


@dataclass(frozen=True)
class _Campaign:
    file: StudyFile
    folder: RunFolder
    failures: dict[str, TokenplanError]

    def attempt(self, job: Job, action: Callable[[], bool | None]) -> bool | None:
        """A server that fails costs its own candidate alone."""
        job.progress.begin(job.name)
        try:
            return action()
        except (ServerError, MeasurementError) as error:
            if len(self.file.study.candidates) == 1 and not self.file.measurement(self.folder, job.name).stage_logs():
                raise
            job.progress.say(f"error: {error}")
            self.failures[job.name] = error
            return False

    def measure(self, job: Job, swarm: Swarm, wants: Wants | None = None) -> bool:
        self.attempt(job, partial(job.measure, swarm, wants))
        if job.allowance.is_spent:
            self.failures.setdefault(job.name, MeasurementError(job.allowance.warnings[0]))
        return job.name not in self.failures

    def measure_apart(self, job: Job) -> None:
        """Gives the candidate a Locust of its own."""
        with Swarm(self.file.study.search, job.progress) as swarm:
            self.measure(job, swarm)
        job.progress.end()


@dataclass
class _RacingJob:
    name: str
    job: Job
    measure: Callable[[Wants], bool]

    def go_on(self, wants: Wants) -> bool:
        return self.measure(wants)

    def promise(self) -> Promise | None:
        return self.job.promise()

    def is_proven(self) -> bool:
        return self.job.is_proven()

    def drop(self, reason: str) -> None:
        self.job.progress.begin(self.name)
        self.job.drop(reason)


def _on_their_own_servers(file: StudyFile, jobs: Sequence[Job]) -> list[Job]:
    """Launched engines share this machine's devices, and so may two URLs with one host and port."""
    candidates = file.study.candidates
    servers = {job.name: {urlsplit(url).netloc.rpartition("@")[2] for url in candidates[job.name].urls} for job in jobs}

    def is_alone(name: str) -> bool:
        return not any(servers[name] & theirs for other, theirs in servers.items() if other != name)

    return [job for job in jobs if servers[job.name] and is_alone(job.name)]


def _room(file: StudyFile, progress: Progress) -> int:
    """Returns how many candidates this client can load at once, with a core for each worker."""
    settings = file.study.search
    room = max(cores() // settings.workers, 1)
    if room < settings.at_once:
        progress.say(f"this machine's cores allow {room} of the {settings.at_once} candidates in search.at_once")
    return min(room, settings.at_once)


def _measure_together(campaign: _Campaign, jobs: Sequence[Job], at_once: int, progress: Progress) -> None:
    for job in jobs:
        job.progress = progress.beside()
    with ThreadPoolExecutor(at_once) as pool:
        futures = [pool.submit(campaign.measure_apart, job) for job in jobs]
        try:
            for future in futures:
                future.result()
        finally:
            for future, job in zip(futures, jobs, strict=True):
                future.cancel()
                job.interrupted.set()


def measure_all(
    file: StudyFile, names: Sequence[str], folder: RunFolder, progress: Progress
) -> dict[str, TokenplanError]:
    """Returns the failures of servers, by candidate."""
    campaign = _Campaign(file, folder, {})
    jobs = {name: Job(file, name, folder, progress) for name in names}
    races = races_among(file.study, names)
    jobs = {name: job for name, job in jobs.items() if not (name in races and job.was_dropped)}
    left = [job for job in jobs.values() if campaign.attempt(job, job.prepare)]
    if not left:
        return campaign.failures
    progress.begin("")
    at_once = _room(file, progress)
    together = _on_their_own_servers(file, left) if at_once > 1 else []
    progress.say(describe_outlay(outlay_of(file, [job.name for job in left]), file.study.currency))
    if len(together) > 1:
        _measure_together(campaign, together, at_once, progress)
        left = [job for job in left if job not in together]

    with Swarm(file.study.search, progress) as swarm:
        while left:
            field = races.get(left[0].name, [left[0].name])
            rivals = [jobs[name] for name in field if name in jobs and name not in campaign.failures]
            if len(rivals) == 1:
                campaign.measure(rivals[0], swarm)
            else:
                race([_RacingJob(job.name, job, partial(campaign.measure, job, swarm)) for job in rivals])
            left = [job for job in left if job not in rivals]
    return campaign.failures
