"""tokenplan beside other load generators, at 256 streams with one worker each.

CPU per extra token is the difference between a run of 512 requests and one of 1,536, so start-up drops out.
Each peer is installed once, into an environment of its own in tokenplan's cache: about 3 GB in all.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.trial import INPUT_TOKENS, p99_ms, run_trial, tokenplan_command
from tokenplan.servers.launch.downloads import cache_folder

_STREAMS = 256
_OUTPUT_TOKENS = 256
_REQUESTS = (512, 1536)
_TOKENIZER = "openai-community/gpt2"


def _read(folder: Path, pattern: str) -> Any:
    return json.loads(next(folder.glob(pattern)).read_text())


def installed(package: str, version: str, *install_first: str) -> str:
    """Returns the path of the package's program, and installs it if it is not there."""
    environment = cache_folder() / "peers" / f"{package}-{version}"
    program = environment / "bin" / package
    if not program.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        for wanted in (*install_first, f"{package}=={version}"):
            subprocess.run([environment / "bin/pip", "install", "--quiet", wanted], check=True)
    return str(program)


@dataclass(frozen=True)
class Peer:
    package: str
    version: str
    arguments: str
    ttft_p99_ms: Callable[[Path], float]
    install_first: tuple[str, ...] = ()

    def command(self, url: str, requests: int) -> list[str]:
        program = installed(self.package, self.version, *self.install_first)
        return [program, *self.arguments.format(url=url, requests=requests).split()]


def _guidellm_ttft_p99_ms(folder: Path) -> float:
    metrics = _read(folder, "out.json")["benchmarks"][0]["metrics"]
    return metrics["time_to_first_token_ms"]["successful"]["percentiles"]["p99"]


_PEERS = (
    Peer(
        "genai-bench",
        "0.0.5",
        f"benchmark --api-backend vllm --api-base {{url}} --api-key dummy --api-model-name mock --task text-to-text "
        f"--model-tokenizer {_TOKENIZER} --traffic-scenario D({INPUT_TOKENS},{_OUTPUT_TOKENS}) "
        f"--num-concurrency {_STREAMS} --max-requests-per-run {{requests}} --max-time-per-run 1 "
        f"--experiment-folder-name out",
        lambda folder: _read(folder, "out/D*.json")["aggregated_metrics"]["stats"]["ttft"]["p99"] * 1000,
    ),
    Peer(
        "aiperf",
        "0.13.0",
        f"profile --model mock --url {{url}} --endpoint-type chat --streaming --tokenizer {_TOKENIZER} "
        f"--isl {INPUT_TOKENS} --osl {_OUTPUT_TOKENS} --concurrency {_STREAMS} --request-count {{requests}} "
        f"--use-server-token-count --ui none --no-gpu-telemetry --no-server-metrics --workers-max 1 "
        f"--record-processors 1 --artifact-dir out",
        lambda folder: _read(folder, "out/profile_export_aiperf.json")["time_to_first_token"]["p99"],
    ),
    Peer(
        "guidellm",
        "0.8.1",
        f"run --backend kind=openai_http,target={{url}},model=mock --profile kind=concurrent,streams={_STREAMS} "
        f"--constraint kind=max_requests,count={{requests}} --tokenizer kind=huggingface_auto,model={_TOKENIZER} "
        f"--data kind=synthetic_text,prompt_tokens={INPUT_TOKENS},output_tokens={_OUTPUT_TOKENS} "
        f"--metrics kind=generative,sample_size=0 --output kind=json,path=out.json --disable-console-interactive",
        _guidellm_ttft_p99_ms,
        install_first=("torch==2.13.0",),
    ),
)


def _measure(name: str, command: Callable[..., list[str]], ttft_p99_ms: Callable[[Path], float]) -> float:
    """Prints a tool's row, and returns its CPU for each extra token, in microseconds."""
    trials = []
    for requests in _REQUESTS:
        with tempfile.TemporaryDirectory() as scratch:
            trials.append(run_trial(partial(command, requests=requests), Path(scratch), 20, _OUTPUT_TOKENS))
            reported_ms = ttft_p99_ms(Path(scratch))
    short, long = trials
    cpu_us = (long.cpu_s - short.cpu_s) / (long.truth_s.size - short.truth_s.size) * 1e6
    print(
        f"{name:20}{reported_ms:12,.1f}{p99_ms(long.truth_s[:, 0]):10,.1f}{cpu_us:16,.1f}{long.peak_mb:10,.0f}",
        flush=True,
    )
    return cpu_us


def main() -> None:
    print(f"{'':20}{'TTFT P99 ms':>12}{'true':>10}{'µs extra token':>16}{'peak MB':>10}")
    ours_us = _measure(
        "tokenplan",
        partial(tokenplan_command, streams=_STREAMS),
        lambda folder: _read(folder, "out/bench.json")["stages"][0]["ttft_ms"]["p99"],
    )
    peers_us = []
    for peer in _PEERS:
        try:
            peers_us.append(_measure(f"{peer.package} {peer.version}", peer.command, peer.ttft_p99_ms))
        except (RuntimeError, subprocess.CalledProcessError) as error:
            print(f"{peer.package}: not measured: {error}")
    if peers_us:
        print(
            f"tokenplan's CPU is {ours_us / min(peers_us):.2f} of the lightest of {len(peers_us)} peers' (target 0.5)"
        )
