"""What a log tells of an engine's last start. The phrases have the same sources as those in engines.py."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tokenplan.scenarios.records.audits import LogFacts
from tokenplan.servers.audit.engines import OLLAMA_LOADED, SGLANG_START, VLLM_START
from tokenplan.servers.audit.lines import log_lines, scan

_N = r"(\d{1,9}(?:\.\d+)?)"
_WORD = r"([\w.+-]{1,60})"
_CLOCK = r"(?<![\d.])(\d{1,6})\.(\d\d\.\d{3})\.\d{3} [IW] "  # llama.cpp's minutes, seconds and milliseconds
_PATTERNS = {
    "download": (rf"Time spent downloading weights for .{{1,300}}: {_N} seconds",),
    "download and load": (rf"Model loading took [\d.]+ ?Gi?B (?:memory )?and {_N} seconds",),
    "load": (rf"Loading weights took {_N} seconds", rf"Load weight end\. elapsed={_N} s", OLLAMA_LOADED),
    "all warm-up": (rf"init engine \(profile, create kv cache, warmup model\) took {_N} s",),
    "compile": (rf"torch\.compile (?:took|takes) {_N} s in total",),
    "capture": (rf"Graph capturing finished in {_N} secs", rf"Warmup finished in {_N} secs"),
    "captures": (rf"Capture (.{{1,60}}?) end\. .{{0,2000}}?(?:elapsed=|Time elapsed: ){_N} s",),
    "loading at": (r"srv +load_model: loading model",),
    "warming at": (r": warming up the model",),
    "loaded at": (r"srv +load_model: initializing slots",),
    "kv": (
        r"KV cache size: (\d[\d,]{0,15}) tokens",
        r"max_total_num_tokens=(\d{1,12})",
        r"llama_context: n_ctx += (\d{1,12})",
        r"Operation:commit .{0,300}? KvSize:(\d{1,12})",
    ),
    "vLLM": (rf"{VLLM_START}{_WORD}\)",),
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
        r"(Flash Attention) was auto, set to enabled",
    ),
    "sampling": (
        r"sampling parameters have been overridden by .{0,200}?(\{.{0,500}?\})",
        r"Using default chat sampling params from .{0,60}?(\{.{0,500}?\})",
    ),
    "start": (r"(non-default args:)", f"({SGLANG_START})", r'(msg="server config")'),
    "started": (r"(Starting vLLM (?:API )?server|is fired up|Listening on )", f"({VLLM_START})"),
}
_NAME_OF = {pattern: name for name, patterns in _PATTERNS.items() for pattern in patterns}


class _Told:
    """Ranks work side by side, so the slowest one's time counts. Of other facts, the last stands."""

    def __init__(self) -> None:
        self.words: dict[str, str] = {}
        self.times_s: dict[str, float] = {}
        self.captures_s: dict[str, float] = defaultdict(float)

    def add(self, name: str, match: re.Match[str]) -> None:
        if name == "captures":
            self.captures_s[match[1]] = max(self.captures_s[match[1]], float(match[2]))
        elif name.endswith(" at"):
            if clock := re.search(_CLOCK, match.string):
                self.times_s[name] = 60 * int(clock[1]) + float(clock[2])
        elif name in ("download", "download and load", "load", "all warm-up", "compile", "capture"):
            self.times_s[name] = max(self.times_s.get(name, 0), float(match[1]))
        else:
            self.words[name] = match[1].strip()

    def _between(self, first: str, last: str) -> float | None:
        known = {first, last} <= self.times_s.keys() and self.times_s[last] >= self.times_s[first]
        return round(self.times_s[last] - self.times_s[first], 6) if known else None

    def _load_s(self) -> float | None:
        times_s = self.times_s
        if "download and load" in times_s:
            return self._between("download", "download and load") or times_s["download and load"]
        return times_s.get(
            "load", self._between("loading at", "warming at" if "warming at" in times_s else "loaded at")
        )

    def _compile_s(self) -> float | None:
        parts_s = [*self.captures_s.values(), *(self.times_s[n] for n in ("compile", "capture") if n in self.times_s)]
        return self.times_s.get("all warm-up", sum(parts_s) if parts_s else self._between("warming at", "loaded at"))

    def facts(self) -> LogFacts:
        words = self.words
        sampling = re.findall(r"'(\w{1,40})': (-?\d{1,12}(?:\.\d+)?(?:e-\d+)?)", words.get("sampling", ""))
        return LogFacts(
            download_s=self.times_s.get("download"),
            load_s=self._load_s(),
            compile_s=self._compile_s(),
            kv_tokens=int(words["kv"].replace(",", "")) or None if "kv" in words else None,
            engine=next((f"{name} {words[name]}" for name in ("vLLM", "Ollama", "llama.cpp") if name in words), None),
            dtype=words.get("dtype"),
            quantization="none" if words.get("quantization") == "None" else words.get("quantization"),
            attention_backend=words.get("attention"),
            sampling={name: float(value) for name, value in sampling} or None,
        )


def startup_of(lines: Iterable[str]) -> LogFacts:
    told = _Told()
    for _, _, matches in scan(lines, _NAME_OF):
        if "started" in told.words and "start" in map(_NAME_OF.get, matches):
            told = _Told()
        for pattern, match in matches.items():
            told.add(_NAME_OF[pattern], match)
    return told.facts()


def read_startup(path: Path) -> LogFacts:
    return startup_of(log_lines(path))
