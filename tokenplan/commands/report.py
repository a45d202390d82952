"""`tokenplan report`: the reports again, from plan.json alone."""

from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from tokenplan.loadgen.results.folder import RunFolder, open_run, read_json
from tokenplan.plan.decision.headroom import rankings_by_headroom
from tokenplan.report.files import report_files
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.outputs import write_together
from tokenplan.schema.documents import Plan, Ranking

R = TypeVar("R", bound=Ranking)


def _with_headroom_ranks(ranking: R) -> R:
    """The first release did not store these."""
    if ranking.by_headroom:
        return ranking
    return replace(ranking, by_headroom=rankings_by_headroom(ranking.candidates, ranking.after_horizon))


def rebuild_reports(out: Path) -> Plan:
    RunFolder(out).check_format()
    again = f"make one with: tokenplan plan STUDY -o {out}"
    path = out / "plan.json"
    if not path.is_file():
        raise InputError(f"{out}: has no plan.json; {again}")
    with open_run(out):
        plan = read_json(path, Plan)
        if any(candidate.lines and not candidate.months for candidate in plan.candidates):
            raise InputError(f"{path}: lacks the monthly figures that the reports need; {again}")
        plan = replace(_with_headroom_ranks(plan), scenarios=list(map(_with_headroom_ranks, plan.scenarios)))
        write_together(report_files(plan, out), make_folders=True)
    return plan
