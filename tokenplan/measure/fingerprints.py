"""What a candidate was when it was measured, from its settings, its server, its log and this machine."""

import hashlib
import json
import os
import platform
import re
from pathlib import Path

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
from tokenplan.servers.launch.ollama import weights_on_disk
from tokenplan.servers.launch.settings import Launch
from tokenplan.servers.launch.weights import gguf_precision
from tokenplan.servers.telemetry.hardware import describe_devices, idle_power_w

_SAMPLE_BYTES = 2**20
_SAMPLES = 16
_SAMPLING = re.compile(r"temperature|top_[pk]|min_p|penalty|seed|reasoning|thinking")
_NOT_FLAGS = ("engine", "weights", "executable", "profile", "start_timeout")


def _digest(files: list[Path]) -> str | None:
    """Of each file's size and of samples spread through it, since weights are too large to read whole."""
    digest = hashlib.sha256()
    for path in files:
        digest.update(str(size := path.stat().st_size).encode())
        with path.open("rb") as file:
            for start in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                file.seek(start)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:12] if files else None


def _on_disk(weights: str) -> Path | None:
    if Path(weights).is_absolute():
        return Path(weights)
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(weights, "config.json") if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*\w", weights) else None
    return Path(config).parent if isinstance(config, str) else None


def _of_weights(weights: str) -> Fingerprint:
    if (path := _on_disk(weights)) is None:
        return {"weights": weights}
    digest = _digest(sorted(path.glob("*.safetensors")) if path.is_dir() else [path])
    name = path.name if Path(weights).is_absolute() else weights
    tokenizer = _digest(list(path.glob("tokenizer.json")))
    return {
        "weights": f"{name} ({digest})" if digest else name,
        "tokenizer": tokenizer and f"tokenizer.json ({tokenizer})",
    }


def _host() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*:\s*(.+)", info.read_text()) if info.exists() else None
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    system = f"{platform.system()} {platform.release()}"
    return f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, {memory}, {system}"


def _of_launch(file: StudyFile, name: str, launch: Launch) -> Fingerprint:
    settings = {key: value for key, value in (file.launch_settings(name) or {}).items() if key not in _NOT_FLAGS}
    weights = weights_of(file, name)
    if launch.engine == "ollama":
        weights = str(weights_on_disk(weights, print))  # it is there, since it is being served
    stored = gguf_precision(Path(weights)) if launch.engine == "llamacpp" and Path(weights).is_absolute() else None
    return (_of_weights(weights) if launch.engine != "emulator" else {}) | {
        "precision": launch.quantization or launch.dtype or stored,
        "flags": json.dumps(settings, sort_keys=True) if settings else "the engine's defaults",
        "devices": "CPU" if launch.stated_platform == "cpu" else None,
        "host": _host(),
    }


def fingerprint_of(file: StudyFile, name: str, served: Served, seen: Fingerprint) -> Fingerprint:
    """`seen` is what the log and the devices told, which stands before what was only asked for."""
    target, body = served.target, file.study.candidates[name].extra_body
    options = body | {key: value for inner in body.values() if isinstance(inner, dict) for key, value in inner.items()}
    ours = {
        key: value for key, value in options.items() if _SAMPLING.search(key) and not secrets_in_fields({key: value})
    }
    defaults = f"the server's defaults{f': {told}' if (told := seen.get('sampling')) else ''}"
    counting = f"one that adds {target.scale.overhead:.0f} tokens to a prompt" if target.counts_tokens else None
    layers: list[Fingerprint] = [
        {"model": file.study.model_of(name), "protocol": target.endpoint.protocol, "tokenizer": counting},
        {key: target.told.get(key) for key in ("weights", "precision")},
        _of_launch(file, name, launch) if (launch := file.launches.get(name)) else {},
        seen,
        {
            "engine": target.engine,
            "sampling": f"{json.dumps(ours, sort_keys=True)}, over {defaults}" if ours else defaults,
        },
    ]
    found: Fingerprint = dict.fromkeys(ASPECTS) | {key: own for layer in layers for key, own in layer.items() if own}
    if launch and launch.kv_cache_dtype not in (None, "auto"):
        found["precision"] = f"{found['precision'] or 'unknown'}, KV cache {launch.kv_cache_dtype}"
    return found


def audit_of(launch: Launch, logs: Path) -> Audit | None:
    """Of all its starts and replicas, the log that shows the most."""
    try:
        each = [audit_log(log, on_cpu=launch.stated_platform == "cpu") for log in sorted(logs.glob("engine*.log"))]
    except InputError as error:
        return Audit(status="not audited", reason=str(error))
    worst = max(each, key=lambda audit: (len(audit.findings), audit.status != "clean"), default=None)
    return None if launch.engine == "emulator" else worst


def facts_seen(file: StudyFile, name: str, served: Served, logs: Path) -> Facts:
    target, launch, sources = served.target, file.launches.get(name), sources_of(file, name, served)
    log = logs / "engine.log" if launch else file.study.candidates[name].log
    told = read_startup(log) if log else LogFacts()
    facts = replace(
        facts_of(name, target, file.study.workload),
        replicas=len(served.targets),
        fingerprint=fingerprint_of(file, name, served, of_log(told) | describe_devices(sources)),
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
        max_batch=launch.max_num_seqs,
        token_budget=launch.max_num_batched_tokens,
        devices_per_replica=launch.devices,
        startup=Startup(
            ready_s=served.running[0].ready_s,
            download_s=told.download_s,
            load_s=told.load_s,
            compile_s=told.compile_s,
            first_token_s=first_token_s,
        ),
    )
