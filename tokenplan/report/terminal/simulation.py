"""What `simulate` prints."""

from rich.console import Console

from tokenplan.report.sections import fleets, wording
from tokenplan.report.sections.wording import counted, figure
from tokenplan.report.terminal.console import rule_verdicts, say, stage_table, table, warn
from tokenplan.schema.documents import SimulatedStage, Simulation

_MOST_INCIDENTS = 10


def _point_cells(stage: SimulatedStage, name: str) -> list[str]:
    metric, statistic = name.split("_")
    if (error := stage.errors.get(name)) is None:
        return [figure(getattr(getattr(stage, f"{metric}_ms"), statistic, None)), wording.UNKNOWN, wording.UNKNOWN]
    return [figure(stage.measured_ms[name] * (1 + error)), figure(stage.measured_ms[name]), f"{error:+.1%}"]


def _show_points(console: Console, result: Simulation) -> None:
    names = list(result.median_error) or ["ttft_mean", "tpot_mean"]
    headings = ["In", "Out", "Load"]
    headings += [
        heading for name in names for heading in (name.upper().replace("_MEAN", "").replace("_", " "), "real", "error")
    ]
    rows = [
        [
            *map(wording.count, stage.lengths or ()),
            wording.level(stage),
            *(cell for name in names for cell in _point_cells(stage, name)),
        ]
        for stage in result.stages
    ]
    table(console, headings, rows)
    say(console, f"Median error: {wording.errors(result.median_error)}." if result.median_error else None, "bold")


def show_simulation(console: Console, result: Simulation) -> None:
    say(
        console,
        f"{counted(result.replicas, 'replica')} of {result.profile} (simulated; the profile is {result.evidence})",
        "bold",
    )
    is_points = result.stages[0].lengths is not None
    say(console, f"{wording.sentence(result.workload)} Latencies are {'' if is_points else 'P50/P99 '}in ms.")
    if is_points:
        _show_points(console, result)
    else:
        stage_table(console, result.stages)
    say(console, wording.fit(result.held_out_error))
    for stage in result.stages:
        at = f"At {wording.level(stage)}"
        if stage.requests.failed or stage.incidents or (stage.rules and not is_points):
            say(console, f"{at}, {fleets.outcomes(stage.outcomes)}.")
        if stage.mean_replicas != result.replicas:
            say(
                console,
                f"{at}, the fleet holds {figure(stage.mean_replicas)} replicas on average, "
                f"and up to {stage.most_replicas:,}.",
            )
        for incident in stage.incidents[:_MOST_INCIDENTS]:
            say(console, fleets.incident(incident))
        if more := len(stage.incidents[_MOST_INCIDENTS:]):
            say(console, f"--json lists {counted(more, 'more failure')}.")
        rule_verdicts(console, stage)
    warn(console, result.warnings)
    own = (
        f"At {wording.level(s)}: {text}" for s in result.stages for text in s.warnings if text not in result.warnings
    )
    warn(console, dict.fromkeys(own))
