"""Whether a candidate's devices hold the model, estimated from its headers before anything is started or sent."""

import re

import psutil
from msgspec.structs import replace

from tokenplan.inputs.study_file import StudyFile
from tokenplan.measure.servers import weights_of
from tokenplan.scenarios.errors import DownloadError
from tokenplan.scenarios.records.setups import MemoryFit, plain_precision
from tokenplan.servers.launch.memory import GIB, memory_fit, weight_bytes
from tokenplan.servers.launch.settings import Launch
from tokenplan.servers.launch.weights import ModelSize, read_size
from tokenplan.servers.telemetry.hardware import device_memory_bytes


def _size(file: StudyFile, weights: str) -> ModelSize | MemoryFit:
    """Read once, since it may take the network, and every variant and scenario asks."""
    if weights not in file.model_sizes:
        try:
            file.model_sizes[weights] = read_size(weights)
        except DownloadError as error:
            file.model_sizes[weights] = MemoryFit(fits=None, reason=str(error))
    return file.model_sizes[weights]


def _fit(file: StudyFile, launch: Launch, size: ModelSize, device_bytes: float | None) -> MemoryFit:
    lengths = file.study.workload.lengths
    tokens = lengths.input_tokens + lengths.output_tokens
    return memory_fit(launch, size, device_bytes, int(tokens.max()), float(tokens.mean()))


def _of_launch(file: StudyFile, name: str, launch: Launch) -> MemoryFit:
    if isinstance(size := _size(file, weights_of(file, name)), MemoryFit):
        return size
    if stated := file.study.candidates[name].device_gib:
        return _fit(file, launch, size, stated * GIB)
    if launch.platform == "cpu":
        return _fit(file, launch, size, psutil.virtual_memory().available)
    return _fit(file, launch, size, device_memory_bytes(launch.platform, launch.devices, launch.env))


def _as_stated(file: StudyFile, name: str) -> MemoryFit:
    """Its engine's settings are not known, so it gets all of its devices' memory, and needs room for one request."""
    candidate = file.study.candidates[name]
    if candidate.device_gib is None:
        return MemoryFit(fits=None, reason="device_memory is not stated")
    weights = candidate.facts.weights or candidate.fingerprint.get("model") or file.study.model_of(name)
    local = file.document.path.parent / weights
    if isinstance(size := _size(file, str(local.absolute()) if local.exists() else weights), MemoryFit):
        return replace(size, reason=f"{size.reason}; name its folder or its Hugging Face name as facts.weights")
    precision, _, cache = plain_precision(candidate.fingerprint.get("precision", "")).partition(", kv cache ")
    plain = Launch.model_construct(engine="command", tensor_parallel_size=candidate.devices_per_replica)
    dtype = precision if precision == "fp32" else None
    launch = plain.model_copy(update={"quantization": precision, "dtype": dtype, "kv_cache_dtype": cache or None})
    fit = _fit(file, launch, size, candidate.device_gib * GIB)
    if fit.fits is not False or size.other_bytes or re.fullmatch("(bf|fp)16", precision):
        return fit
    if not precision:
        return replace(fit, reason=f"{fit.reason}. If it is quantized, state fingerprint.precision")
    if weight_bytes(launch, size) == weight_bytes(plain, size):
        return replace(fit, fits=None, reason=f'it does not fit in 16 bits, and the size of "{precision}" is unknown')
    return fit


def memory_of(file: StudyFile, name: str) -> MemoryFit:
    launch = file.launches.get(name)
    return _of_launch(file, name, launch) if launch and launch.engine != "emulator" else _as_stated(file, name)
