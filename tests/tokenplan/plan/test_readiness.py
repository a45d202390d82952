from datetime import date, timedelta
from pathlib import Path

import openpyxl
import pytest
from msgspec.structs import replace

from tests.synthetic import record, recorded
from tokenplan.inputs.study_file import load_study
from tokenplan.loadgen.results.summary import summarize
from tokenplan.plan.review.checklist import Observations, review_checklist
from tokenplan.report.sections.record import entry
from tokenplan.scenarios.records.audits import Audit, Fallback
from tokenplan.scenarios.records.rehearsals import Rehearsal
from tokenplan.scenarios.study.parity import ParityResult
from tokenplan.schema.documents import CandidatePlan

SMALL = {"traffic": {"mean_rate": "2/s"}, "fleet": {"window": "1min"}}
LOGGED = [{"what": "=cmd <img src=x> https://me:hunter2@wiki.test/a", "date": str(date.today()), "hours": 20}] * 2


def claim(status, days_ago=1, **more):
    return {"status": status, "date": str(date.today() - timedelta(days_ago)), "evidence": "<img src=x>"} | more


@pytest.fixture(autouse=True)
def _profile(_alone):
    Path("p.yaml").write_text("step: {base: 100ms}\nmax_batch: 2\n")


@pytest.fixture
def rows(study):
    stage = summarize(recorded([record(start_s=at) for at in range(5)]), (), "measured")
    served = {"model": "m", "evidence": "measured", "stages": [stage]}

    def of(claims, **changes):
        file = load_study(study({"a": {"profile": "p.yaml", "readiness": claims}}))
        return {row.row: row for row in review_checklist(file.study, "a", Observations(**served | changes)).rows}

    return of


def test_measurements_confirm_what_they_saw_and_the_emulator_nothing(rows):
    def confirmed(**changes):
        return [name for name, row in rows({}, **changes).items() if not row.is_risk]

    assert confirmed() == confirmed(audit=Audit(status="not audited", reason="short"))
    assert confirmed() == ["framework_support", "model_coverage"]
    assert confirmed(audit=Audit(status="clean"))[2:] == ["custom_operators", "kernel_libraries"]
    assert confirmed(evidence="emulated") == confirmed(stages=[], audit=Audit(status="clean")) == []


def test_a_claim_that_a_measurement_contradicts_is_flagged(rows):
    slow = Fallback(kind="slow attention", sentence="It fell back.", line="x", line_number=1, count=1)
    claims = {"kernel_libraries": claim("confirmed"), "framework_support": claim("missing")}
    seen = {"audit": Audit(status="findings", findings=(slow,)), "parity": ParityResult(verdict="fail", reason="no")}
    found = rows(claims, **seen)
    assert [(name, row.status) for name, row in found.items() if row.flag] == [
        ("framework_support", "missing"),
        ("kernel_libraries", "contradicted"),
    ]
    assert (found["model_coverage"].status, found["kernel_libraries"].is_risk) == ("problem", True)


def test_old_evidence_and_a_promise_that_is_overdue_are_flagged(rows):
    overdue = claim("roadmap", 30, promised_for=str(date.today() - timedelta(1)))
    found = rows({"portability": claim("confirmed", 200), "documentation": overdue, "profiling": claim("confirmed")})
    assert "200 days old" in found["portability"].flag
    assert ("has passed" in found["documentation"].flag, found["documentation"].is_risk) == (True, True)
    assert (found["profiling"].flag, found["profiling"].is_risk) == (None, False)


def test_risks_and_hours_reach_the_lines_the_cash_and_the_workbook(cli, study):
    own = {"portability": claim("roadmap", risk={"probability": "20..30%", "amount": 4800}), "obstacles": LOGGED}
    euros = {"profile": "p.yaml", "price": {"rent": "2/h", "currency": "EUR"}}
    changes = SMALL | {"currency": "USD", "finance": {"exchange_rates": {"EUR": 2}}}
    path = study({"a": euros | {"readiness": own}, "b": euros}, readiness={"hourly_rate": "150/h"}, **changes)
    bare, plan = cli("plan", path, "-o", "out", "--json").json["candidates"]
    assert (plan["lines"]["engineering"], plan["lines"]["risk"]) == pytest.approx((40 * 150 / 12, 0.25 * 9600 / 12))
    assert plan["cash"]["up_front"] == pytest.approx(6000) == plan["cash"]["total"] - bare["cash"]["total"]
    assert plan["mean_cost_spread"]["p10"] < plan["mean_cost_per_month"] < plan["mean_cost_spread"]["p90"]
    assert (bare["name"], bare["cost_per_month"], len(bare["risks"])) == ("b", pytest.approx(4 * 730), 10)
    inputs = {
        key.value: cell for who, key, cell, _ in openpyxl.load_workbook("out/report.xlsx")["Inputs"] if who.value == "a"
    }
    cells = [f"Inputs!$C${inputs[key].row}" for key in ("obstacles.hours", "obstacles.hourly_rate", "exchange_rate")]
    assert inputs["obstacles.once"].value.translate({40: None, 41: None}) == "={}*{}/{}".format(*cells)
    texts = {file.name: file.read_text() for file in Path("out").rglob("*.*") if file.suffix != ".xlsx"}
    assert not [name for name, text in texts.items() if "hunter2" in text]
    assert not [name for name in ("report.html", "record.html") if "<img src=x" in texts[name]]
    assert ("'=cmd" in texts["obstacles.csv"], "4,800" in texts["record.md"]) == (True, False)
    Path("out/record.html").unlink()
    assert (cli("report", "out").status, Path("out/record.html").read_text()) == (0, texts["record.html"])


def test_hours_with_no_rate_are_not_stated_and_warned_of(cli, study):
    path = study({"a": {"profile": "p.yaml", "readiness": {"obstacles": LOGGED}}}, **SMALL)
    [plan] = cli("plan", path, "-o", "out", "--json").json["candidates"]
    assert (plan["lines"]["engineering"], plan["obstacles"][0]["cost"]) == (None, None)
    assert any("40 logged hours are not in the total" in text for text in plan["warnings"])


def test_padding_planted_in_the_emulator_is_found_and_a_finished_staircase_is_not_sent_again(cli, study):
    Path("p.yaml").write_text("step: {base: 1ms, per_prefill_token: 60us}\n")
    launch = {"engine": "emulator", "profile": "p.yaml", "args": ["--fault", "pad_to=256"]}
    path = study(
        {"a": {"launch": launch, "readiness": {"variable_shapes": claim("confirmed")}}},
        workload={"input_tokens": 400, "output_tokens": 2},
        sla=["ttft p50 <= 1s"],
        search={"max_concurrency": 1, "arrival_rate": False, "prefill_decode": False},
        **SMALL,
    )
    [plan] = cli("run", path, "-o", "out", "--json").json["candidates"]
    assert plan["staircase"]["shape"] == "steps"
    assert any(abs(at - 256) < 12 for at in plan["staircase"]["steps_at"])
    assert (plan["checklist"][3]["status"], plan["checklist"][3]["finding"]["evidence"]) == ("contradicted", "emulated")
    assert "Nothing was run on real hardware" in Path("out/record.html").read_text()
    again = cli("run", path, "-o", "out", "--json")
    assert ("starting" in again.err, again.json["candidates"][0]["staircase"]) == (False, plan["staircase"])


def test_the_record_names_a_failed_drill_and_what_was_only_stated():
    stage = summarize(recorded([record(start_s=at) for at in range(5)]), (), "measured")
    told = dict.fromkeys(("engine", "rate", "measured", "predicted")) | {"own_balancer": True, "launched": True}
    told |= {"candidate": "a", "description": "", "sla": [], "replicas": 2, "events": [], "evidence": "measured"}
    drill = Rehearsal(drill="burst", started="2026-01-02T03:04", verdict="fail", reason="it never recovered", **told)
    seen = {"evidence": "measured", "stages": [stage], "drills": [drill], "audit": Audit(status="clean")}
    seen |= {"fingerprint": {"engine": "vLLM 1", "driver": "570"}, "stated_aspects": ["driver"]}
    own = entry(CandidatePlan(name="a", source="url", model="m", verdict="pass", reason="ok", exit_status=0, **seen))
    assert own.findings[0] == ("Overall", "pass, but a drill failed")
    assert [row[2] for sheet in own.sheets for row in sheet.rows] == ["recorded at the test", "stated", "2026-01-02"]
    assert {"That its answers are right.", "Versions that are only stated: driver."} < set(own.gaps)
    assert not [gap for gap in own.gaps if "burst" in gap or "fallback" in gap]


def test_the_record_does_not_say_that_the_references_answers_passed():
    def answers(name):
        parity = ParityResult(verdict="pass", reason="why", reference="a")
        plan = CandidatePlan(name=name, source="url", model="m", verdict="pass", reason="", exit_status=0)
        return dict(entry(replace(plan, parity=parity)).findings)["Answers (parity)"]

    assert (answers("a"), answers("b")) == ("why", "pass: why")
