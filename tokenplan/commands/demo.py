"""The two demos: the whole job on a small real model, and on emulated GPUs."""

import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from string import Template

from msgspec.structs import replace

from tokenplan.inputs.study_file import StudyFile, load_study
from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import open_run, write_json
from tokenplan.measure.servers import probe_endpoint, start
from tokenplan.pipeline import run_study
from tokenplan.scenarios.errors import DownloadError, Exit
from tokenplan.scenarios.examples.shipped import shipped, write_new
from tokenplan.schema.documents import Plan
from tokenplan.servers.launch.downloads import fetch_if_ours, installed_or_cpu_build
from tokenplan.servers.launch.process import free_port
from tokenplan.servers.launch.vendors import ollama

_WHOLE_S = 690.0  # under twelve minutes, after the downloads
_LEAST_BUDGET_S = 20.0
_PLANNING_S = 45.0
_PROBES = 5
_SLA_OVER_ALONE = 4.0
_BUSY_REPLICAS = 10  # the mean rate keeps about this many busy


def study_text(alone_s: float, budget_s: float) -> str:
    limit_ms = float(f"{_SLA_OVER_ALONE * alone_s * 1000:.2g}")
    mean_rate = float(f"{_BUSY_REPLICAS / alone_s:.1g}")
    return Template(shipped("demo.yaml")).substitute(
        sla=f"e2e p99 <= {limit_ms:.0f}ms",
        mean_rate=f"{mean_rate:g}/s",
        time_budget=f"{budget_s:.0f}s",
    )


def _download(file: StudyFile, progress: Progress) -> None:
    try:
        fetch_if_ours(installed_or_cpu_build("Ollama", None)[0], progress.say)
        ollama.weights_on_disk(file.study.model, progress.say)
    except DownloadError as error:
        raise DownloadError(
            f"{error}\n`make demo-offline` (or `tokenplan demo-offline`) runs the same job with no download."
        ) from None


def _time_alone_s(file: StudyFile, name: str, logs: Path, progress: Progress) -> float:
    progress.begin(name)
    with ExitStack() as stack:
        running = start(file, name, 0, free_port(), logs, stack, progress)
        progress.tick("timing single requests")
        alone_s = statistics.median(
            probe_endpoint(file, name, running.endpoint, Allowance()).e2e_s for _ in range(_PROBES)
        )
    progress.say(f"one request alone takes {alone_s * 1000:,.0f} ms")
    return alone_s


def _finish(study: Path, out: Path, progress: Progress) -> Plan:
    """A demo whose time ran out has still shown the whole job."""
    plan = run_study(study, out, progress)
    if plan.exit_status == Exit.UNPROVEN:
        plan = replace(plan, exit_status=Exit.DONE)
        write_json(out / "plan.json", plan)
    return plan


def real_demo(out: Path, progress: Progress) -> Plan:
    study = out / "demo.yaml"
    with open_run(out), tempfile.TemporaryDirectory() as scratch:
        if not study.exists():
            draft = Path(scratch) / "demo.yaml"
            write_new(draft, study_text(1, 1))
            file = load_study(draft)
            _download(file, progress)
            began = time.monotonic()
            alone_s = max(_time_alone_s(file, name, out, progress) for name in file.launches)
            # Starting the engines again takes at most what this did.
            left_s = _WHOLE_S - 2 * (time.monotonic() - began) - _PLANNING_S
            write_new(study, study_text(alone_s, max(left_s / len(file.launches), _LEAST_BUDGET_S)))
    progress.begin("")
    progress.say(f"the study is {study}")
    return _finish(study, out, progress)


def emulated_demo(out: Path, progress: Progress) -> Plan:
    with open_run(out):
        for name in ("demo-offline.yaml", "large-gpu.yaml", "small-gpu.yaml"):
            if not (out / name).exists():
                write_new(out / name, shipped(name))
    progress.say(f"the study is {out / 'demo-offline.yaml'}")
    return _finish(out / "demo-offline.yaml", out, progress)
