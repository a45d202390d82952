"""The commands that make a profile and run one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tokenplan.cli.options import Json, MoreRules, Sla
from tokenplan.cli.result_commands import Columns, InputTokens, OutputTokens, Units, Where, layout_of
from tokenplan.scenarios.errors import Exit, InputError

_MOST = 10**9
_MOST_REPLICAS = 10_000


def fit(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Run folders, or whatever `import` reads or saves.")],
    out: Annotated[Path, Option("--out", "-o", metavar="PROFILE", help="The YAML file to write.")],
    max_batch: Annotated[int | None, Option(min=1, max=_MOST, metavar="N", help="Of one engine, if known.")] = None,
    token_budget: Annotated[int | None, Option(min=1, max=_MOST, metavar="N", help="Of one step, if known.")] = None,
    kv_tokens: Annotated[int | None, Option(min=1, max=_MOST, metavar="N", help="Of one engine, if known.")] = None,
    engines: Annotated[int | None, Option(min=1, max=64, metavar="N", help="Behind the endpoint, if known.")] = None,
    candidate: Annotated[str | None, Option(metavar="NAME", help="Which of a run's candidates.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="Record the model that was measured.")] = None,
    engine_version: Annotated[str | None, Option(metavar="TEXT", help='Record it, like "vLLM 0.19".')] = None,
    column: Columns = None,
    unit: Units = None,
    where: Where = None,
    input_tokens: InputTokens = None,
    output_tokens: OutputTokens = None,
    as_json: Json = False,
) -> int:
    """Fit a replica's profile to measured latencies."""
    from tokenplan.cli.output import TerminalProgress, show
    from tokenplan.commands.fit import fit_files
    from tokenplan.report.terminal.fit import show_fit
    from tokenplan.simulator.fit.structure import Known

    labels = {key: value for key, value in {"model": model, "engine": engine_version}.items() if value}
    layout = layout_of(column, unit, where, input_tokens, output_tokens)
    with TerminalProgress() as progress:
        progress.tick("fitting")
        result = fit_files(files, out, Known(max_batch, token_budget, kv_tokens, engines), candidate, labels, layout)
    show(result, as_json, show_fit)
    return Exit.DONE


def simulate(
    profile: Annotated[Path, Option(metavar="FILE", help="One replica's timing model.")],
    more_rules: MoreRules = None,
    replicas: Annotated[
        int, Option(min=1, max=_MOST_REPLICAS, metavar="N", help="An autoscaler starts with these.")
    ] = 1,
    concurrency: Annotated[str | None, Option(metavar="N,...", help="Closed-loop users, who start together.")] = None,
    rate: Annotated[str | None, Option(metavar="RATE,...", help="Open-loop arrivals, like 5/s.")] = None,
    trace: Annotated[Path | None, Option(metavar="FILE", help="These requests' times and lengths.")] = None,
    traffic: Annotated[Path | None, Option(metavar="FILE", help="A study's traffic block, for one period.")] = None,
    points: Annotated[Path | None, Option(metavar="FILE", help="Predict each row of this point table.")] = None,
    requests: Annotated[int | None, Option(min=1, max=2 * _MOST, metavar="N", help="Default: 10,000.")] = None,
    duration: Annotated[str | None, Option(metavar="TIME", help="Of the arrivals, instead.")] = None,
    gap_cv: Annotated[float | None, Option(metavar="X", help="Of gamma gaps: 0 is constant, 1 Poisson.")] = None,
    speed: Annotated[float | None, Option(metavar="X", help="Play the trace this many times as fast.")] = None,
    input_tokens: Annotated[str | None, Option(metavar="N", help="Prompt length. Default: 256.")] = None,
    output_tokens: Annotated[str | None, Option(metavar="N", help="Answer length. Default: 128.")] = None,
    workload: Annotated[Path | None, Option(metavar="FILE", help="A study's workload block.")] = None,
    sla: Sla = None,
    routing: Annotated[
        str | None, Option(metavar="KIND", help="least-outstanding (the default), round-robin, random or power-of-two.")
    ] = None,
    max_queue: Annotated[int | None, Option(metavar="N", help="Waiting in one engine; more are refused.")] = None,
    timeout: Annotated[str | None, Option(metavar="TIME", help="A request is abandoned after this.")] = None,
    fleet: Annotated[
        Path | None, Option(metavar="FILE", help="A study's fleet block, for failures and scaling.")
    ] = None,
    replicas_per_node: Annotated[int, Option(min=1, max=_MOST_REPLICAS, metavar="N", help="For node failures.")] = 1,
    requests_out: Annotated[Path | None, Option(metavar="FILE", help="Write a request table.")] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, metavar="N")] = 0,
    as_json: Json = False,
) -> int:
    """Simulate a fleet of one profile under a load."""
    from tokenplan.cli.offers import Asked, fleet_of
    from tokenplan.cli.options import rules_of, workload_of
    from tokenplan.cli.output import TerminalProgress, show
    from tokenplan.commands import simulate as simulating
    from tokenplan.report.terminal.simulation import show_simulation
    from tokenplan.scenarios.files.settings import parse_option
    from tokenplan.scenarios.profile import load_profile

    asked = Asked(concurrency, rate, trace, traffic, points, requests, duration, gap_cv, speed, seed)
    asked.check(has_lengths=bool(input_tokens or output_tokens or workload))
    if requests_out and (points or "," in (concurrency or rate or "")):
        raise InputError("--requests-out: goes with one load")
    if requests_out and requests_out.resolve() in [
        p.resolve() for p in (profile, trace, traffic, workload, fleet) if p
    ]:
        raise InputError(f"--requests-out: {requests_out} is an input, and would be overwritten")
    if requests_out:
        simulating.check_writable(requests_out)
    chosen = workload_of(workload, {"input_tokens": input_tokens, "output_tokens": output_tokens})
    rules = parse_option("--sla", lambda _: chosen.rules(rules_of(sla, more_rules)), None)
    settings = fleet_of(fleet, {"routing": routing, "max_queue": max_queue, "timeout": timeout})
    bench = simulating.Testbed(
        load_profile(profile), replicas, replicas_per_node, settings, rules, seed, chosen.population.names
    )
    lengths, notes = chosen.lengths, chosen.warnings
    if (replicas > 1 or settings.scaling != "fixed") and not settings.session_affinity:
        lengths = lengths.without_history([part.shared_prefix for part in chosen.classes])
    with TerminalProgress() as progress:
        progress.tick("simulating")
        if points:
            stages = [simulating.predict_point(bench, point) for point in asked.read_points()]
        else:
            stages = [
                simulating.simulate_stage(bench, offer, requests_out)[0] for offer in asked.offers(lengths, notes)
            ]
    described = f"the rows of {source.name}" if (source := trace or points) else str(chosen)
    result = simulating.document(bench, profile, described, stages, notes)
    show(result, as_json, show_simulation)
    return result.exit_status
