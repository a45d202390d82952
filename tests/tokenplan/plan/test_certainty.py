"""A plan claims no more than its evidence shows, and says how to get more."""

import shutil
from pathlib import Path

from tests.conftest import ROOT


def api(price):
    return {"price": {"per_million": {"input": 0, "output": price}}}


def test_no_chance_is_printed_where_nothing_was_varied(cli, study):
    def report(price):
        cli("plan", study({"a": api(price), "b": api(5)}), "-o", "out")
        return Path("out/report.md").read_text()

    assert "over 99%" in report("1..2")
    assert "over 99%" not in report(1)
    assert "Too close to call: another candidate costs the same." in report(5)


def test_a_cheaper_unproven_candidate_shows_its_saving_and_the_command_that_would_prove_it(cli):
    shutil.copytree(ROOT / "tests/frozen/studies", "s")
    study = Path("s/measured.study.yaml")
    text = study.read_text().partition("scenarios:")[0].replace("parity: {max_tokens: 3}\n", "")
    study.write_text(f"""{text}candidates:
  pair: {{url: ["http://127.0.0.1:18731/v1", "http://127.0.0.1:18732/v1"], price: {{rent: 2/h}}}}
  an api: {{price: {{per_million: {{input: 0, output: 1}}}}}}
""")
    plan = cli("plan", study, "-o", "s/run", "--json").json
    proven, cheaper = plan["candidates"]
    assert (proven["name"], proven["verdict"]) == ("pair", "pass")
    saving = proven["paid_replicas"] * 2 * 730 - 30 * 4 * 730 * 3600 / 1e6
    assert (
        f"{cheaper['name']} would cost {saving:,.0f} a month less, but is unproven. "
        "Load-test an api. Give it the API's url in the study, then: tokenplan run STUDY -o DIR --only 'an api'"
    ) in plan["warnings"]

    study.write_text(study.read_text().replace("output: 1}", f"output: {proven['cost_per_m_output_tokens'] * 2}}}"))
    plan = cli("plan", study, "-o", "s/run", "--json").json
    assert plan["winners_by_demand"][0]["below"] == "an api"
    assert plan["leaders_by_demand"] == []  # no demand makes it proven


def test_candidates_of_one_profile_are_wrong_together(decide):
    """However many replicas it turns out to take, the lower rent for the same ones is the cheaper."""
    fit = "{evidence: measured, max_concurrency: 2, mean_input_tokens: 30, mean_output_tokens: 4}"
    for name, step_ms in (("a", 50), ("b", 49.9)):
        Path(f"{name}.yaml").write_text(f"step: {{base: {step_ms}ms}}\nmax_batch: 2\nfit: {fit}")
    cheaper = {"cheaper": {"profile": "a.yaml", "price": {"rent": "2/h"}}}
    assert decide(cheaper | {"dearer": {"profile": "a.yaml", "price": {"rent": "2.1/h"}}})["leader_wins"] == 1
    assert decide(cheaper | {"dearer": {"profile": "b.yaml", "price": {"rent": "2.1/h"}}})["leader_wins"] < 0.7
