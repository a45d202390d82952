"""A study with everything that it refers to, read and checked before any work starts."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenplan.inputs.case import Case
from tokenplan.inputs.ranges import StudyRange, inputs_for, parse_with_ranges
from tokenplan.loadgen.probe.probe import check_context
from tokenplan.loadgen.results.folder import Measurement, RunFolder
from tokenplan.scenarios import units
from tokenplan.scenarios.files.settings import Document
from tokenplan.scenarios.profile import Profile, load_profile
from tokenplan.scenarios.records.setups import MemoryFit
from tokenplan.scenarios.secrets import public_url, with_public_urls
from tokenplan.scenarios.study.study import Study
from tokenplan.scenarios.study.variants import REPLICAS
from tokenplan.scenarios.workload.traffic import Traffic
from tokenplan.schema.documents import Forecast, Source
from tokenplan.servers.launch.settings import Launch
from tokenplan.servers.launch.weights import ModelSize
from tokenplan.servers.protocol_block import protocol_in
from tokenplan.servers.protocols.mapping import StreamMapping
from tokenplan.servers.telemetry.settings import TelemetrySettings
from tokenplan.simulator.traffic.demand import Demand


@dataclass(frozen=True)
class StudyFile:
    document: Document
    study: Study
    demands: dict[str | None, Demand]  # the study's own, and each scenario's
    launches: dict[str, Launch]
    profiles: dict[str, Profile]  # a candidate's own, or the one that its emulator serves
    ranges: list[StudyRange]
    protocols: dict[str, str | StreamMapping | None]
    telemetry: dict[str, TelemetrySettings]
    drill_launches: dict[str, tuple[Launch, Launch]]  # as it is, and upgraded
    model_sizes: dict[str, ModelSize | MemoryFit] = field(default_factory=dict)  # as read so far, or why not

    def source(self, name: str) -> Source:
        candidate = self.study.candidates[name]
        if candidate.price.per_million:
            return "api"
        return (
            "url" if candidate.url else "launch" if candidate.launch else "results" if candidate.results else "profile"
        )

    def measurement(self, folder: RunFolder, name: str) -> Measurement:
        """Found by what decides a replica's speed, and by nothing else.

        Stored runs are found through this, so it holds the user's own words, not defaults that a release may add.
        """
        candidate = self.study.candidates[name]
        emulated = self.profiles.get(name)
        identity: dict[str, Any] = {
            "model": self.study.model_of(name),
            "workload": self.study.workload.signature,
            "url": " ".join(public_url(url).rstrip("/") for url in candidate.urls[: candidate.under_test]) or None,
            "launch": {k: v for k, v in (candidate.launch or {}).items() if k not in ("start_timeout", "profile")},
            "emulated": emulated and emulated.model_dump(exclude_defaults=True, exclude={"fit"}),
            "protocol": candidate.protocol,
            "force_length": candidate.force_length,
        }
        identity |= {key: value for key in ("headers", "extra_body") if (value := getattr(candidate, key))}
        identity |= {"replicas": candidate.under_test} if candidate.under_test > 1 else {}
        return folder.measurement(name, json.dumps(identity, sort_keys=True))

    def drill_folder(self, folder: RunFolder, name: str) -> Measurement:
        """Drills of other servers, or under another SLA, are kept but not reused."""
        site = self.study.candidates[name].drill.model_dump_json(exclude_defaults=True, exclude={"commands"})
        key = hashlib.sha256(f"{site}{list(map(str, self.study.sla))}".encode()).hexdigest()[:6]
        return Measurement(self.measurement(folder, name).path / f"drills-{key}")

    def launch_settings(self, name: str) -> dict[str, Any] | None:
        launch = self.launches.get(name)
        settings = launch and launch.model_dump(mode="json", exclude_unset=True)
        return _public(settings) if settings else None

    def resolved_settings(self) -> dict[str, Any]:
        settings = self.study.model_dump(mode="json")
        for name, candidate in settings["candidates"].items():
            candidate["launch"] = self.launch_settings(name)
            candidate["telemetry"], candidate["drill"] = _public(candidate["telemetry"]), _public(candidate["drill"])
            candidate["fleet"] = self.study.fleet_of(name).model_dump(mode="json")
        return settings

    def case(self, name: str, scenario: str | None = None) -> Case:
        study, candidate, workload = self.study, self.study.candidates[name], self.study.workload
        fleet = study.fleet_of(name, scenario)
        if spot := candidate.price.spot:
            fleet = fleet.model_copy(
                update={"failures": fleet.failures.with_interruptions(spot.interrupted_every_s / spot.share)}
            )
        if study.gates:  # the cap is then one of them
            fleet = fleet.model_copy(update={"power_cap_kw": None})
        return Case(
            name=name,
            source=self.source(name),
            model=study.model_of(name),
            engine=candidate.engine,
            price=candidate.full_price,
            devices_per_replica=candidate.devices_per_replica,
            inputs=inputs_for(study, name),
            overflow=candidate.overflow,
            ranges=[span.moves(study, name, scenario) for span in self.ranges],
            finance=study.finance,
            fleet=fleet,
            demand=self.demands[scenario],
            rules=study.sla_of(scenario),
            search=study.search,
            seed=study.seed,
            lengths=workload.lengths,
            kinds=workload.population.names,
            prefix_tokens=tuple(part.shared_prefix for part in workload.classes),
            own_prompts=bool(workload.population.texts),
            has_tokenizer=bool(workload.tokenizer),
        )

    def warnings(self, scenario: str | None = None) -> list[str]:
        return list(dict.fromkeys(self.study.workload.warnings + self.demands[scenario].warnings))

    def forecast(self, scenario: str | None = None) -> Forecast:
        demand, window_s = self.demands[scenario], self.study.fleet.window_s
        return Forecast(
            description=str(demand.traffic),
            mean_rate=demand.mean_rate,
            busiest_hour_rate=demand.busiest_rate(units.HOUR_S, window_s),
            busiest_minute_rate=demand.busiest_rate(60, window_s),
        )


def _demands(document: Document, study: Study) -> dict[str | None, Demand]:
    demands: dict[str | None, Demand] = {None: Demand.of(study.traffic)}
    for name, scenario in study.scenarios.items():
        demand = demands[None]
        if scenario.traffic:
            of_the_shape = ("peak_to_mean", "weekend") if "shape" in scenario.traffic else ()
            inherited = {key: value for key, value in document.data["traffic"].items() if key not in of_the_shape}
            demand = Demand.of(document.parse(Traffic, ("scenarios", name, "traffic"), inherited))
        demands[name] = demand.times(scenario.demand)
    return demands


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _public(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_public(item) for item in value]
    return with_public_urls(value) if isinstance(value, str) else value


def _launch(document: Document, study: Study, name: str) -> Launch:
    candidate, at = study.candidates[name], (*study.written(name), "launch")
    written = document.data[at[0]][at[1]]
    block, written["launch"] = (
        written["launch"],
        candidate.launch,
    )  # a variant's own settings, at the lines of the lists
    launch, written["launch"] = document.parse(Launch, at), block
    if launch.devices > candidate.devices_per_replica:
        problem = f"uses more devices than the {candidate.devices_per_replica} priced; set devices_per_replica"
        raise document.error((*at, "tensor_parallel_size") if launch.tensor_parallel_size else at, problem)
    for key in (candidate.variant[1].keys() - {REPLICAS}) if candidate.variant and launch.command else ():
        if not any(f"{{{key}}}" in text for text in (*launch.command, *launch.env.values())):
            raise document.error((*at, key), f"is searched, so the command must hold {{{key}}}")
    check_context(study.workload, launch.max_model_len, f'"{name}" (launch.max_model_len)')
    return launch


def _drill_launches(document: Document, study: Study, name: str, own: Launch | None) -> tuple[Launch, Launch] | None:
    candidate, at = study.candidates[name], (*study.written(name), "drill")
    site = candidate.drill
    now = None if site.urls else document.parse(Launch, (*at, "launch")) if site.launch else own
    if now is None:
        if site.upgrade:
            raise document.error((*at, "upgrade"), "is for a launched engine; give commands.upgrade instead")
        return None
    return now, document.parse(Launch, (*at, "upgrade"), site.launch or candidate.launch) if site.upgrade else now


def load_study(path: Path) -> StudyFile:
    document = Document(path)
    study, ranges = parse_with_ranges(document)
    _ = study.workload.population, study.parity and study.parity.asked  # reads their files now
    launches = {
        name: _launch(document, study, name) for name, one in study.candidates.items() if one.launch is not None
    }
    profiles = {}
    for name, candidate in study.candidates.items():
        if profile_path := launches[name].profile if name in launches else candidate.profile:
            profile = profiles[name] = load_profile(profile_path)
            check_context(
                study.workload, profile.kv_tokens and profile.engine.longest_request, f"{profile_path} (kv_tokens)"
            )
    named = {name: (study.written(name), candidate) for name, candidate in study.candidates.items()}
    return StudyFile(
        document,
        study,
        _demands(document, study),
        launches,
        profiles,
        ranges,
        {name: protocol_in(document, (*at, "protocol"), installed=one.is_live) for name, (at, one) in named.items()},
        {
            name: document.parse(TelemetrySettings, (*at, "telemetry"))
            for name, (at, one) in named.items()
            if one.telemetry
        },
        {name: pair for name in named if (pair := _drill_launches(document, study, name, launches.get(name)))},
    )
