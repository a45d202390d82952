"""Every report of a run folder. They are drawn from plan.json alone."""

from pathlib import Path

from tokenplan.loadgen.results.folder import RunFolder, open_run, read_json, write_file, writing
from tokenplan.report.markdown import render_markdown, render_record
from tokenplan.report.page import render_page, render_record_page
from tokenplan.report.tables import render_tables
from tokenplan.report.workbook import render_workbook
from tokenplan.scenarios.errors import InputError
from tokenplan.schema.documents import Plan


def write_reports(plan: Plan, out: Path) -> None:
    write_file(out / "report.html", render_page(plan))
    write_file(out / "report.md", render_markdown(plan))
    write_file(out / "report.xlsx", render_workbook(plan))
    write_file(out / "record.html", render_record_page(plan))
    write_file(out / "record.md", render_record(plan))
    with writing(tables := out / "tables"):
        tables.mkdir(exist_ok=True)
    for name, text in render_tables(plan).items():
        write_file(tables / f"{name}.csv", text)


def rebuild_reports(out: Path) -> Plan:
    RunFolder(out).check_format()
    again = f"make one with: tokenplan plan STUDY -o {out}"
    if not (path := out / "plan.json").is_file():
        raise InputError(f"{out}: has no plan.json; {again}")
    with open_run(out):
        plan = read_json(path, Plan)
        if any(one.lines and not one.months for one in plan.candidates):
            raise InputError(f"{path}: lacks the monthly figures that the reports need; {again}")
        write_reports(plan, out)
    return plan
