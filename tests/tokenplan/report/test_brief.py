"""The few things that every report opens with."""

import re
import shlex
import textwrap
from pathlib import Path

import pytest

from tests.tokenplan.plan.test_decision import api, fleet
from tests.tokenplan.plan.test_fleets import STEADY
from tests.tokenplan.plan.test_plan import Page

ALL_IN = ["hosting", "software", "energy", "networking", "operations", "engineering"]


@pytest.fixture
def printed(cli, study):
    def run(candidates, *flags, **changes):
        path = study(candidates, traffic=STEADY, fleet={"window": "2min"}, **changes)
        return cli("plan", path.name, "-o", "my run", *flags).out

    return run


def plain(text):
    return " ".join(re.sub(r"[\\*:()\u2060]", "", text).split())


def test_the_terminal_the_markdown_and_the_page_open_with_the_same_figures_worked_by_hand(printed):
    """Four nodes at 4,800 last two years, and renting them takes 4,000 a month, for 399.456 million tokens."""
    owned = fleet(own={"purchase": 4800, "life": "2y"}, includes=ALL_IN)
    out = printed({"rented": fleet(rent="1000/month", includes=ALL_IN), "owned": owned}, currency="EUR")
    expected = [
        "Recommended, but not yet proven: owned. Buy 4 nodes.",
        "Cost a month: 800 EUR",
        "Per million output tokens: 2.00 EUR",
        "Cash up front: 19,200 EUR",
        "Total cash over 12 months: 19,200 EUR",
        "Present cost: 9,600 EUR (not discounted; credits 9,600 of book value, not cash)",
        "Payback: month 5 (against rented)",
        "Fleet: 4 serving replicas and no spare.",
        "Runner-up: rented costs 38,400 (400%) more in present cost.",
        "It wins at a price 80.1% lower (199/month per node)",
        "How sure: Not load-tested",
        "Next: Load-test owned.",
    ]
    markdown, _, _ = Path("my run/report.md").read_text().partition("\n## ")
    page, _, _ = Page("my run/report.html").text.partition("Candidate")
    for text in (out, markdown, page):
        assert [line for line in expected if plain(line) not in plain(text)] == []
    assert shlex.split(re.search(r"tokenplan run .*", out)[0])[2:] == ["study.yaml", "-o", "my run", "--only", "owned"]


def test_the_summary_fits_a_screen_and_counts_the_warnings_that_do_not(printed):
    candidates = {f"vendor {n}": fleet(rent=f"{100 + n}/month", includes=ALL_IN[: 1 + n % 5]) for n in range(12)}
    summary = printed(candidates)
    assert "Not stated: software, energy, networking, operations, engineering." in summary
    assert sum(len(textwrap.wrap(line, 80)) or 1 for line in summary.splitlines()) <= 24
    left_out = int(re.search(r"(\d+) (more )?warnings? (is|are)", summary)[1])
    before_acting = Path("my run/report.md").read_text().split("## Before you act")[1].split("##")[0]
    assert summary.count("! ") - 1 + left_out == before_acting.count("\n- ")

    details = printed(candidates, "--details")
    assert all(name in details for name in candidates)
    assert summary[summary.index("Recommended") : summary.index("Next:")] in details[-1500:]


def test_an_api_is_quoted_as_its_vendor_does_and_no_step_is_named_for_bursts(printed):
    tokens = {"price": {"per_million": {"input": 0.88, "output": 0.88}}}
    out = printed({"api": tokens, "own": fleet(rent="9000/month")})
    assert "Pay 0.88 in, 0.88 out, per million tokens." in out
    assert "Per million output tokens: 7.48 (all in" in out  # 30 tokens in for every 4 out
    tables = [line for line in Path("my run/report.md").read_text().splitlines() if line.startswith("|")]
    assert "| API tokens | 2,988 | – |" in tables
    assert not [row for row in tables if re.search("list price|bursts|hosting \\| 2", row)]


def test_with_no_leader_each_candidate_s_reason_is_given(printed):
    out = printed({"slow": fleet(rent="1/h")}, sla=["tpot p99 <= 10ms"])
    assert out.count("No candidate meets the SLA.\nslow: ") == 1
    assert "Cost a month" not in out


def test_a_price_in_another_currency_says_which(printed):
    euros = api(2, currency="EUR")
    assert "Pay EUR 0 in, 2 out" in printed({"api": euros}, currency="USD", finance={"exchange_rates": {"EUR": 1.1}})


def test_with_no_leader_the_reasons_that_are_left_out_are_counted(printed):
    out = printed({f"slow {n}": fleet(rent="1/h") for n in range(7)}, sla=["tpot p99 <= 10ms"])
    assert (out.count("one request at a time"), "The reasons of 2 more" in out) == (5, True)


def test_a_commitment_gives_its_term_and_a_rent_its_vendor_s_period(printed):
    candidates = {"bound": fleet(committed={"rent": "3700/y", "term": "3y"}), "free": fleet(rent="400/month")}
    out = printed(candidates, finance={"discount_rate": "7.5%/y"})
    assert "Rent 4 nodes, committed for 36 months." in out
    assert "at 7.5%/y" in out
    report = Path("my run/report.md").read_text()
    assert "| bound | 3,700/y committed per node |\n| free | 400/month per node |" in report


def test_scenarios_limits_and_unmeasured_candidates_are_not_hidden(printed):
    candidates = {
        "few": fleet(rent="400/month") | {"facts": {"quota": "4 nodes"}},
        "api": api(5) | {"facts": {"quota": "unlimited"}},
        "new": {"url": "http://127.0.0.1:9/v1"},  # `plan` sends nothing
    }
    out = printed(candidates, scenarios={"quiet": {"demand": 0.1}, "same": {"demand": 0.99}})
    assert "Not compared: new (not measured yet)." in out
    assert "Scenarios: api leads in quiet." in out
    assert "The forecast is 38; quotas and caps may rule those demands out." in out
    assert "At 1.1 times the forecast, few would break a quota" in out


def test_the_next_step_says_what_a_url_replaces_since_a_candidate_cannot_have_both(printed):
    assert "url or launch in place of its profile" in printed({"a": fleet(rent="1/h")})


def test_a_tiny_cost_is_not_written_as_zero(printed):
    assert "Cost a month: 0.00040\n" in printed({"api": api(1e-6)})  # 399.456 million tokens
