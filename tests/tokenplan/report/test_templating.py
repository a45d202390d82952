"""The pages' templates, the cache of their compiled code, and what the reports load."""

import subprocess
import sys

import pytest
from plotly.offline import get_plotlyjs

from tokenplan.report.templating import new_environment, plotly_script

ESCAPED_WARNING = '<ul class="warnings"><li>&lt;b&gt;</li></ul>'


def render_a_warning(environment):
    return environment.get_template("macros.html").module.warnings(["<b>"]).strip()


def test_a_template_is_compiled_only_on_the_first_run(tmp_path):
    assert render_a_warning(new_environment(tmp_path / "cache")) == ESCAPED_WARNING
    later_run = new_environment(tmp_path / "cache")
    later_run.compile = lambda *_: pytest.fail("compiled again")
    assert render_a_warning(later_run) == ESCAPED_WARNING


def test_a_cache_that_was_cut_short_is_written_again(tmp_path):
    render_a_warning(new_environment(tmp_path))
    [path] = tmp_path.glob("*.cache")
    path.write_bytes(path.read_bytes()[:30])
    assert render_a_warning(new_environment(tmp_path)) == ESCAPED_WARNING
    assert path.stat().st_size > 30


def test_templates_render_where_no_cache_can_be_kept(tmp_path):
    (tmp_path / "file").touch()
    assert render_a_warning(new_environment(tmp_path / "file" / "cache")) == ESCAPED_WARNING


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
