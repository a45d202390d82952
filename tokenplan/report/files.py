"""Every report of a run folder. They are drawn from plan.json alone."""

from pathlib import Path

from tokenplan.loadgen.results.folder import write_file, writing
from tokenplan.report.markdown import render_markdown, render_record
from tokenplan.report.page import render_page, render_record_page
from tokenplan.report.tables import render_tables
from tokenplan.report.workbook.book import render_workbook
from tokenplan.schema.documents import Plan


def write_reports(plan: Plan, out: Path) -> None:
    write_file(out / "report.html", render_page(plan))
    write_file(out / "report.md", render_markdown(plan))
    write_file(out / "report.xlsx", render_workbook(plan))
    write_file(out / "record.html", render_record_page(plan))
    write_file(out / "record.md", render_record(plan))
    tables = out / "tables"
    with writing(tables):
        tables.mkdir(exist_ok=True)
    for name, text in render_tables(plan).items():
        write_file(tables / f"{name}.csv", text)
