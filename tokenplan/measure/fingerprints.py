"""What a candidate was when it was measured, from its settings, its server, its log and this machine."""

import hashlib
import json
import os
import platform
import re
from pathlib import Path
from typing import Any

import psutil
from msgspec.structs import replace

from tokenplan.inputs.study_file import StudyFile
from tokenplan.loadgen.probe.probe import facts_of
from tokenplan.loadgen.results.folder import Facts
from tokenplan.measure.servers import Served, sources_of, weights_of
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.records.audits import Audit, LogFacts
from tokenplan.scenarios.records.setups import ASPECTS, Fingerprint, Startup, of_log
from tokenplan.scenarios.secrets import secrets_in_fields
from tokenplan.servers.audit.fallbacks import audit_log
from tokenplan.servers.audit.startup import read_startup
from tokenplan.servers.launch.settings import Launch
from tokenplan.servers.launch.vendors.ollama import weights_on_disk
from tokenplan.servers.launch.weights import gguf_precision
from tokenplan.servers.telemetry.hardware import describe_devices, idle_power_w

_SAMPLE_BYTES = 2**20
_SAMPLES = 16
_SAMPLING = re.compile(r"temperature|top_[pk]|min_p|penalty|seed|reasoning|thinking")
_NOT_FLAGS = ("engine", "weights", "executable", "profile", "start_timeout")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*\w")


def _digest(files: list[Path]) -> str | None:
    """Hashes each file's size and samples spread through it, since weights are too large to read whole."""
    if not files:
        return None
    digest = hashlib.sha256()
    for path in files:
        size = path.stat().st_size
        digest.update(str(size).encode())
        with path.open("rb") as file:
            for start in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                file.seek(start)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:12]


def _on_disk(weights: str) -> Path | None:
    """Returns where the weights lie on this machine: at their own path, or in the Hugging Face cache."""
    if Path(weights).is_absolute():
        return Path(weights)
    if not _HUB_NAME.fullmatch(weights):
        return None
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(weights, "config.json")
    return Path(config).parent if isinstance(config, str) else None


def _weights_fingerprint(weights: str) -> Fingerprint:
    path = _on_disk(weights)
    if path is None:
        return {"weights": weights}
    name = path.name if Path(weights).is_absolute() else weights
    weights_digest = _digest(sorted(path.glob("*.safetensors")) if path.is_dir() else [path])
    tokenizer_digest = _digest(list(path.glob("tokenizer.json")))
    return {
        "weights": f"{name} ({weights_digest})" if weights_digest else name,
        "tokenizer": f"tokenizer.json ({tokenizer_digest})" if tokenizer_digest else None,
    }


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model_name = re.search(r"model name\s*:\s*(.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model_name[1] if model_name else platform.machine()


def _describe_host() -> str:
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    system = f"{platform.system()} {platform.release()}"
    return f"{_processor()}, {os.cpu_count()} cores, {memory}, {system}"


def _launch_fingerprint(file: StudyFile, name: str, launch: Launch) -> Fingerprint:
    settings = file.launch_settings(name) or {}
    flags = {key: value for key, value in settings.items() if key not in _NOT_FLAGS}
    weights = weights_of(file, name)
    if launch.engine == "ollama":
        weights = str(weights_on_disk(weights, print))  # it is there, since it is being served
    stored_precision = None
    if launch.engine == "llamacpp" and Path(weights).is_absolute():
        stored_precision = gguf_precision(Path(weights))
    of_weights = {} if launch.engine == "emulator" else _weights_fingerprint(weights)
    return of_weights | {
        "precision": launch.quantization or launch.dtype or stored_precision,
        "flags": json.dumps(flags, sort_keys=True) if flags else "the engine's defaults",
        "devices": "CPU" if launch.stated_platform == "cpu" else None,
        "host": _describe_host(),
    }


def _describe_sampling(extra_body: dict[str, Any], server_defaults: str | None) -> str:
    """Returns the sampling options that our requests set, at the top or one block down, over the server's defaults."""
    options = dict(extra_body)
    for block in extra_body.values():
        if isinstance(block, dict):
            options |= block
    ours = {}
    for key, value in options.items():
        if _SAMPLING.search(key) and not secrets_in_fields({key: value}):
            ours[key] = value
    defaults = "the server's defaults"
    if server_defaults:
        defaults += f": {server_defaults}"
    return f"{json.dumps(ours, sort_keys=True)}, over {defaults}" if ours else defaults


def fingerprint_of(file: StudyFile, name: str, served: Served, seen: Fingerprint) -> Fingerprint:
    """Returns what the candidate was. `seen` is what the log and devices told, which beats what was only asked for."""
    target = served.target
    launch = file.launches.get(name)
    tokenizer = f"one that adds {target.scale.overhead:.0f} tokens to a prompt" if target.counts_tokens else None
    sampling = _describe_sampling(file.study.candidates[name].extra_body, seen.get("sampling"))
    # What a later layer knows replaces what an earlier one said.
    layers: list[Fingerprint] = [
        {"model": file.study.model_of(name), "protocol": target.endpoint.protocol, "tokenizer": tokenizer},
        {"weights": target.told.get("weights"), "precision": target.told.get("precision")},
        _launch_fingerprint(file, name, launch) if launch else {},
        seen,
        {"engine": target.engine, "sampling": sampling},
    ]
    fingerprint: Fingerprint = dict.fromkeys(ASPECTS)
    for layer in layers:
        fingerprint |= {aspect: value for aspect, value in layer.items() if value}
    if launch and launch.kv_cache_dtype not in (None, "auto"):
        fingerprint["precision"] = f"{fingerprint['precision'] or 'unknown'}, KV cache {launch.kv_cache_dtype}"
    return fingerprint


def audit_of(launch: Launch, logs: Path) -> Audit | None:
    """Audits the log of each start and replica, and returns the audit that shows the most."""
    on_cpu = launch.stated_platform == "cpu"
    try:
        audits = [audit_log(log, on_cpu=on_cpu) for log in sorted(logs.glob("engine*.log"))]
    except InputError as error:
        return Audit(status="not audited", reason=str(error))
    if launch.engine == "emulator" or not audits:
        return None
    not_clean = [audit for audit in audits if audit.status != "clean"]
    return max(not_clean or audits, key=lambda audit: len(audit.findings))


def facts_seen(file: StudyFile, name: str, served: Served, logs: Path) -> Facts:
    """Returns everything that is stored about a live candidate beside its stages."""
    target = served.target
    launch = file.launches.get(name)
    sources = sources_of(file, name, served)
    log = logs / "engine.log" if launch else file.study.candidates[name].log
    log_facts = read_startup(log) if log else LogFacts()
    facts = replace(
        facts_of(name, target, file.study.workload),
        replicas=len(served.targets),
        fingerprint=fingerprint_of(file, name, served, of_log(log_facts) | describe_devices(sources)),
        idle_power_w=idle_power_w(sources),
        honours=target.honours,
        warnings=served.warnings,
    )
    if launch is None:
        return facts
    first_token_s = target.cold_start.first_ttft_ms / 1000 if target.cold_start else None
    return replace(
        facts,
        model=file.study.model_of(name),
        url=None,
        launch=file.launch_settings(name),
        max_batch=launch.of_the_replica(launch.max_num_seqs),
        token_budget=launch.of_the_replica(launch.max_num_batched_tokens),
        devices_per_replica=launch.devices,
        startup=Startup(
            ready_s=served.running[0].ready_s,
            pull_s=served.running[0].pull_s,
            download_s=log_facts.download_s,
            load_s=log_facts.load_s,
            compile_s=log_facts.compile_s,
            first_token_s=first_token_s,
        ),
    )
