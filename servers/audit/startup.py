"""What a log tells of an engine's last start. The phrases have the same sources as those in engines.py."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tokenplan.scenarios.records.audits import LogFacts
from tokenplan.servers.audit.engines import OLLAMA_LOADED, SGLANG_START, TRTLLM_START, VLLM_START
from tokenplan.servers.audit.lines import log_lines, scan

_NUMBER = r"(\d{1,9}(?:\.\d+)?)"
_WORD = r"([\w.+-]{1,60})"
_CLOCK = r"(?<![\d.])(\d{1,6})\.(\d\d\.\d{3})\.\d{3} [IW] "  # llama.cpp's minutes, seconds and milliseconds
_PATTERNS = {
    "download": (rf"Time spent downloading weights for .{{1,300}}: {_NUMBER} seconds",),
    "download and load": (rf"Model loading took [\d.]+ ?Gi?B (?:memory )?and {_NUMBER} seconds",),
    "load": (
        rf"Loading weights took {_NUMBER} seconds",
        rf"Load weight end\. elapsed={_NUMBER} s",
        rf"Model init total -- {_NUMBER}s",
        OLLAMA_LOADED,
    ),
    "all warm-up": (rf"init engine \(profile, create kv cache, warmup model\) took {_NUMBER} s",),
    "compile": (rf"torch\.compile (?:took|takes) {_NUMBER} s in total",),
    "capture": (rf"Graph capturing finished in {_NUMBER} secs", rf"Warmup finished in {_NUMBER} secs"),
    "captures": (rf"Capture (.{{1,60}}?) end\. .{{0,2000}}?(?:elapsed=|Time elapsed: ){_NUMBER} s",),
    "loading at": (r"srv +load_model: loading model",),
    "warming at": (r": warming up the model",),
    "loaded at": (r"srv +load_model: initializing slots",),
    "kv": (
        r"KV cache size: (\d[\d,]{0,15}) tokens",
        r"max_total_num_tokens=(\d{1,12})",
        r"for max tokens in paged KV cache \((\d{1,12})\)",
        r"llama_context: n_ctx += (\d{1,12})",
        r"Operation:commit .{0,300}? KvSize:(\d{1,12})",
    ),
    "vLLM": (rf"{VLLM_START}{_WORD}\)",),
    "TensorRT-LLM": (rf"{TRTLLM_START}{_WORD}",),
    "Ollama": (rf"Listening on \S+ \(version {_WORD}\)",),
    "llama.cpp": (r"build(?:: |_info: b)(\d{1,6})[ -]\(?[0-9a-f]{7}",),
    "dtype": (r" dtype=torch\.(\w{1,20})", rf"{SGLANG_START}.*?[ ']dtype'?[=:] ?'(?!auto)(\w{{1,20}})'"),
    "quantization": (
        rf"LLM engine \(v.*? quantization={_WORD}",
        # SGLang's own None leaves it to the model's files.
        rf"{SGLANG_START}.*?[ ']quantization'?[=:] ?'{_WORD}'",
        rf"Load weight end\..{{0,200}} quant={_WORD}",
        r"print_info: file type += (\w[\w -]{0,30})",
        r" file_type=(\w{1,20})",
    ),
    "attention": (
        r"Using (?:AttentionBackendEnum\.)?(\w{1,40}) (?:attention backend|backend out of potential)",
        r"(?:cuda|rocm|xpu|cpu|selector)\.py:\d+\] Using (?:AttentionBackendEnum\.)?"
        r"(\w[\w -]{0,40}?)(?<!prefill) backend(?:\.| on V\d| \(selected)",
        r"Attention backend not specified\. Use (\w{1,40}) backend",
        rf"{SGLANG_START}.*?[ ']attention_backend'?[=:] ?'(\w{{1,40}})'",
        r" attn_backend='(\w{1,40})'",
        r"(Flash Attention) was auto, set to enabled",
    ),
    "sampling": (
        r"sampling parameters have been overridden by .{0,200}?(\{.{0,500}?\})",
        r"Using default chat sampling params from .{0,60}?(\{.{0,500}?\})",
    ),
    # A "start" line that comes after a "started" line means that the engine was started again.
    "start": (r"(non-default args:)", f"({SGLANG_START})", r'(msg="server config")'),
    "started": (r"(Starting vLLM (?:API )?server|is fired up|Listening on )", f"({VLLM_START})"),
}
_NAME_OF = {pattern: name for name, patterns in _PATTERNS.items() for pattern in patterns}
_DURATIONS = ("download", "download and load", "load", "all warm-up", "compile", "capture")
_MOMENTS = ("loading at", "warming at", "loaded at")
_SAMPLING_PARAMETER = re.compile(r"'(\w{1,40})': (-?\d{1,12}(?:\.\d+)?(?:e-\d+)?)")


class _StartupLog:
    """What the lines of one start have told, under the names in `_PATTERNS`.

    Ranks work side by side, so the slowest one's time counts. Of other facts, the last stands.
    """

    def __init__(self) -> None:
        self._words: dict[str, str] = {}
        self._times_s: dict[str, float] = {}  # durations, and moments on the log's own clock
        self._captures_s: dict[str, float] = defaultdict(float)  # by what was captured

    @property
    def has_started(self) -> bool:
        return "started" in self._words

    def add(self, name: str, match: re.Match[str]) -> None:
        if name == "captures":
            captured = match[1]
            self._captures_s[captured] = max(self._captures_s[captured], float(match[2]))
        elif name in _MOMENTS:
            if clock := re.search(_CLOCK, match.string):
                self._times_s[name] = 60 * int(clock[1]) + float(clock[2])
        elif name in _DURATIONS:
            self._times_s[name] = max(self._times_s.get(name, 0), float(match[1]))
        else:
            self._words[name] = match[1].strip()

    def _between(self, first: str, last: str) -> float | None:
        """Returns the second time less the first, or None if one is unknown or they are out of order."""
        first_s = self._times_s.get(first)
        last_s = self._times_s.get(last)
        if first_s is None or last_s is None or last_s < first_s:
            return None
        return round(last_s - first_s, 6)

    def _load_s(self) -> float | None:
        times_s = self._times_s
        if "download and load" in times_s:
            return self._between("download", "download and load") or times_s["download and load"]
        if "load" in times_s:
            return times_s["load"]
        end_of_loading = "warming at" if "warming at" in times_s else "loaded at"
        return self._between("loading at", end_of_loading)

    def _compile_s(self) -> float | None:
        times_s = self._times_s
        if "all warm-up" in times_s:
            return times_s["all warm-up"]
        parts_s = list(self._captures_s.values())
        parts_s += [times_s[name] for name in ("compile", "capture") if name in times_s]
        if parts_s:
            return sum(parts_s)
        return self._between("warming at", "loaded at")

    def _kv_tokens(self) -> int | None:
        if "kv" not in self._words:
            return None
        return int(self._words["kv"].replace(",", "")) or None

    def _engine(self) -> str | None:
        for name in ("vLLM", "TensorRT-LLM", "Ollama", "llama.cpp"):
            if name in self._words:
                return f"{name} {self._words[name]}"
        return None

    def facts(self) -> LogFacts:
        quantization = self._words.get("quantization")
        sampling = _SAMPLING_PARAMETER.findall(self._words.get("sampling", ""))
        return LogFacts(
            download_s=self._times_s.get("download"),
            load_s=self._load_s(),
            compile_s=self._compile_s(),
            kv_tokens=self._kv_tokens(),
            engine=self._engine(),
            dtype=self._words.get("dtype"),
            quantization="none" if quantization == "None" else quantization,
            attention_backend=self._words.get("attention"),
            sampling={name: float(value) for name, value in sampling} or None,
        )


def startup_of(lines: Iterable[str]) -> LogFacts:
    """Returns the facts of the last start in a log."""
    log = _StartupLog()
    for _, _, matches in scan(lines, _NAME_OF):
        is_a_start = any(_NAME_OF[pattern] == "start" for pattern in matches)
        if is_a_start and log.has_started:
            log = _StartupLog()
        for pattern, match in matches.items():
            log.add(_NAME_OF[pattern], match)
    return log.facts()


def read_startup(path: Path) -> LogFacts:
    return startup_of(log_lines(path))
