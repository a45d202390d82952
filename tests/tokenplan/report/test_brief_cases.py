"""The brief where only a load test could have made the plan. One small plan is changed to stand for each case."""

import io
import json
import shutil
from pathlib import Path

import msgspec
import pytest
import yaml
from msgspec.structs import replace
from rich.console import Console

import tokenplan
from tests.frozen import FORMATS, frozen
from tests.tokenplan.conftest import STUDY
from tokenplan.report import page
from tokenplan.report.brief.brief import brief_of
from tokenplan.report.charts.figures import palette
from tokenplan.report.headroom import at_headroom
from tokenplan.report.sections.finance import lines_sheet
from tokenplan.report.terminal.summary import show_summary
from tokenplan.scenarios.errors import Exit
from tokenplan.scenarios.records.accounts import OnceDelivered
from tokenplan.scenarios.records.projections import Range
from tokenplan.scenarios.records.rehearsals import Rehearsal
from tokenplan.schema.documents import Plan

PROVEN = {"verdict": "pass", "evidence": "measured", "max_proven_concurrency": 2}


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    """Four replicas for a year cost 9,600 from `dear`, 14,400 from `dearer` and 4,800 from `cheap`, in that order."""
    folder = tmp_path_factory.mktemp("brief")
    (folder / "p.yaml").write_text("step: {base: 50ms}\nmax_batch: 2")
    rents = {"dear": "190..210/month", "dearer": "300/month", "cheap": "100/month"}
    study = STUDY | {
        "traffic": {"mean_rate": "38/s", "gap_cv": 0},
        "fleet": {"window": "2min"},
        "candidates": {name: {"profile": "p.yaml", "price": {"rent": rent}} for name, rent in rents.items()},
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        return msgspec.convert(tokenplan.plan(folder / "study.yaml", folder / "out"), Plan)


def with_leader(plan, **changes):
    return replace(plan, candidates=[replace(plan.candidates[0], **changes), *plan.candidates[1:]])


def facts(plan):
    return dict(brief_of(plan, plan).facts)


def test_the_study_s_order_settles_a_tie_on_the_sliders(plan):
    assert {tuple(one.name for one in stop.candidates) for stop in plan.what_if} == {("dear", "dearer", "cheap")}


def test_rivals_that_leave_out_the_same_lines_share_a_warning(cli, study):
    stated = {"per_million": {"input": 0, "output": 2}, "operations": "1/month"}
    candidates = {"bare": {"price": {"per_million": {"input": 0, "output": 1}}}}
    candidates |= {"far": {"price": stated | {"operations": "900/month"}}, "near": {"price": stated}}
    warnings = cli("plan", study(candidates), "-o", "out", "--json").json["warnings"]
    assert [text.split()[2] for text in warnings if "different cost lines" in text] == ["near"]


def test_a_cheaper_candidate_in_third_place_is_named_and_the_chance_is_among_the_proven(plan):
    cheap, dear, dearer = plan.candidates
    candidates = [replace(dear, **PROVEN), replace(dearer, **PROVEN), cheap]
    said = facts(replace(plan, candidates=candidates, recommended="dear", runner_up=None, leader_wins=1))
    assert said["Cheaper"] == "cheap costs 4,800 (50%) less in present cost, but it is not proven on a real server."
    assert "It is the cheapest of those as well proven in over 99%" in said["How sure"]
    assert "Cheaper" not in facts(plan)


def test_a_proven_leader_does_not_hide_a_poor_fit_a_failed_drill_or_an_unbounded_cost(plan):
    [drill, *_] = [drill for one in frozen("format-1-rehearsed")["candidates"] for drill in one["drills"]]
    failed = replace(msgspec.convert(drill, Rehearsal), verdict="fail")
    doubts = {"poor_fit": "its TTFT is 50% off", "drills": [failed], "replicas_range": Range(3, None)}
    how_sure = facts(with_leader(plan, **PROVEN, **doubts))["How sure"]
    assert "from a profile that fits the test poorly" in how_sure
    assert f"It failed 1 drill: {failed.drill}." in how_sure
    assert "no upper bound" in how_sure


def test_a_leader_whose_server_could_not_be_reached_says_so(plan):
    unreached = with_leader(plan, source="api", exit_status=Exit.SERVER_UNUSABLE, reason="the key was refused")
    assert facts(unreached)["How sure"].startswith("It is priced, but its load test could not be run.")
    assert brief_of(unreached, unreached).warnings[0] == "cheap: the key was refused."


def test_another_headroom_does_not_show_the_planned_cost_once_delivered(plan):
    later = OnceDelivered(month=3, cost_per_month=777, cost_per_m_output_tokens=1, paid_until_delivery=1)
    resized = at_headroom(with_leader(plan, once_delivered=later), "1 replica")
    assert resized.candidates[0].once_delivered is None


def test_the_summary_always_says_that_candidates_are_not_comparable_and_still_fits(plan):
    unlike = f"The candidates name different models ({'a long name, ' * 32})."
    out = io.StringIO()
    show_summary(Console(file=out, width=80, height=24, force_terminal=True), replace(plan, unlike=[unlike]), "s -o r")
    assert "different models" in out.getvalue()
    assert len(out.getvalue().splitlines()) <= 21  # the command's line wraps, and the report's path and a prompt follow


def test_a_page_that_is_too_large_gives_up_its_menu_and_then_its_sliders(plan, monkeypatch):
    html = page.render_page(plan)
    shown = []
    for _ in range(3):
        shown.append(('id="headroom"' in html, 'id="what-if"' in html, "small enough to mail" in html))
        monkeypatch.setattr(page, "MOST_BYTES", len(html.encode()) - 1)
        html = page.render_page(plan)
    assert shown == [(True, True, False), (False, True, True), (False, False, True)]


def test_twelve_candidates_have_twelve_colours(plan):
    many = [replace(plan.candidates[0], name=str(n)) for n in range(12)]
    assert len(set(palette(replace(plan, candidates=many)).values())) == 12


def test_a_table_of_many_candidates_is_cut_to_fit_a_printed_page(plan):
    many = [replace(plan.candidates[0], name=f"vendor {n}") for n in range(8)]
    first, second = lines_sheet(replace(plan, candidates=many)).in_parts(6)
    assert (len(first.headings), second.headings) == (7, ["Line", "vendor 6", "vendor 7"])
    assert second.rows[-1] == ["total", "400", "400"]


def test_the_next_step_after_a_failed_drill_is_not_to_sign(cli):
    """The stored run is of the emulator, so its copy is relabelled to stand for a real server's."""
    shutil.copytree(FORMATS["format-1-rehearsed"], "s")
    for path in Path("s/run/measurements").rglob("*.json"):
        record = json.loads(path.read_text().replace('"emulated"', '"measured"'))
        path.write_text(json.dumps(record | {"verdict": "fail"} if path.name == "drill.json" else record))
    out = cli("plan", "s/study.yaml", "-o", "s/run").out
    assert "Recommended: launched." in out
    assert "Next: Find why launched failed the replica-loss drill" in out
