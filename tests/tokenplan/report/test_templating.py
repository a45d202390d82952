"""What the reports load."""

import subprocess
import sys


def test_the_reports_of_a_plan_load_no_heavy_package_that_its_document_does_not():
    code = """
import sys
import tokenplan.schema.documents
before = set(sys.modules)
import tokenplan.report.files, tokenplan.report.terminal.plan
print(*set(sys.modules) - before)
"""
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert not {"pandas", "scipy", "numba", "httpx"} & set(loaded)
