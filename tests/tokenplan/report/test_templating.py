"""What the reports load."""

import subprocess
import sys

from plotly.offline import get_plotlyjs

from tokenplan.report.templating import plotly_script


def test_the_script_in_the_page_is_the_one_that_plotly_gives():
    assert plotly_script() == get_plotlyjs()


def test_the_reports_of_a_plan_load_no_heavy_package_that_its_document_does_not():
    code = """
import sys
import tokenplan.schema.documents
before = set(sys.modules)
import tokenplan.report.files, tokenplan.report.terminal.plan
tokenplan.report.templating.plotly_script()
print(*set(sys.modules) - before)
"""
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert not {"plotly", "pandas", "scipy", "numba", "httpx"} & set(loaded)
