"""Every report of a run folder. They are drawn from plan.json alone."""

from pathlib import Path

from tokenplan.report.markdown import render_markdown, render_record
from tokenplan.report.page import render_page, render_record_page
from tokenplan.report.tables import render_tables
from tokenplan.report.workbook.book import render_workbook
from tokenplan.schema.documents import Plan


def report_files(plan: Plan, out: Path) -> dict[Path, str | bytes]:
    """Returns the content of each report by its path."""
    files: dict[Path, str | bytes] = {
        out / "report.html": render_page(plan),
        out / "report.md": render_markdown(plan),
        out / "report.xlsx": render_workbook(plan),
        out / "record.html": render_record_page(plan),
        out / "record.md": render_record(plan),
    }
    for name, text in render_tables(plan).items():
        files[out / "tables" / f"{name}.csv"] = text
    return files
