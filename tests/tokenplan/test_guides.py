"""The guides, followed as they are written."""

import re
import shlex
from pathlib import Path

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]


@pytest.mark.parametrize("guide", sorted(ROOT.glob("docs/guides/*.md")), ids=lambda path: path.stem)
def test_every_command_of_a_guide_works(cli, guide):
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", guide.read_text(), re.DOTALL):
        if kind != "sh":
            title, _, content = text.partition("\n")
            Path(title.removeprefix("# ")).write_text(content)
        for program, *words in map(shlex.split, text.splitlines() if kind == "sh" else ()):
            result = cli(*words)
            assert (program, result.status) == ("tokenplan", 0), result.out + result.err
    assert list(Path("runs").glob("*/report.html"))


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}


def test_every_link_in_the_manual_leads_somewhere():
    links = [
        (page, *link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    targets = [(page.name, page.parent / (path or page.name), anchor) for page, path, anchor in links]
    assert not [one for one in targets if not one[1].exists() or (one[2] and one[2] not in anchors(one[1]))]
