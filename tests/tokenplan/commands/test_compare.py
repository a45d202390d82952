import json
import shutil
import zlib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from msgspec.structs import replace

from benchmarks.regressions import DESIGN, run_of
from tests.conftest import ROOT
from tests.synthetic import FACTS, record
from tokenplan.commands.compare import verdict as comparing
from tokenplan.loadgen.results.folder import open_run
from tokenplan.scenarios.records.stages import Stage

STORY = "the tide comes in twice a day because the moon pulls on the sea as the earth turns"


def save(path, slow=1.0, levels=(4,), failing=0, tokens=5, rounds=40, stage=None, **facts):
    """A closed loop in which a first token takes 50 ms, and 10 ms for each user."""
    rng = np.random.default_rng(zlib.crc32(path.encode()))
    with open_run(Path(path)) as folder:
        measurement = folder.measurement(facts.get("candidate", "a"), "")
        measurement.save_facts(replace(FACTS, **facts))
        for users in levels:
            records = []
            now_s = 0.0
            for _ in range(rounds):
                by = slow * rng.lognormal(0, 0.01)
                outcomes = ["failed" if rng.random() < failing else "ok" for _ in range(users)]
                timing = (now_s, by * (0.05 + 0.01 * users), by * 0.01, tokens)
                records += [record(*timing, outcome=outcome, asked_output_tokens=5) for outcome in outcomes]
                now_s += records[-1].ended_s
            fields = {"purpose": "timed", "concurrency": users, "opens_s": 0, "closes_s": now_s, "duration_s": now_s}
            log = measurement.new_stage()
            log.append(records)
            log.describe(Stage(**fields | (stage or {})), len(records))
        (folder.path / "bench.json").write_text("{}")
    return path


def repeats(path, speeds, **more):
    for number, slow in enumerate(speeds):
        save(f"{path}/{number}", slow, **more)
    return path


def planned(path, change=None, study=None):
    shutil.copytree(ROOT / "tests/formats/1/run", path)
    for name, edit in (("plan.json", change), ("study.json", study)):
        document = json.loads(Path(path, name).read_text())
        if edit:
            edit(document)
        Path(path, name).write_text(json.dumps(document))
    return path


def figure(result, name, load=None):
    return next(c for c in result.json["candidates"][0]["changes"] if c["figure"] == name and load in (None, c["load"]))


@pytest.fixture
def compare(cli):
    return lambda *arguments: cli("compare", *arguments, "--json")


@pytest.mark.parametrize(
    ("slow", "flags", "status", "judgement"),
    [
        (1.1, (), 1, "regression"),
        (1.0, (), 0, "within tolerance"),
        (1.03, (), 0, "within tolerance"),
        (1.03, ("--tolerance", "1%"), 1, "regression"),
        (1.1, ("--tolerance", "20%"), 0, "within tolerance"),
        (0.7, (), 0, "improvement"),
    ],
)
def test_only_a_slowdown_beyond_the_tolerance_exits_1(compare, slow, flags, status, judgement):
    result = compare(save("a"), save("b", slow), *flags)
    e2e = figure(result, "E2E typical")
    assert (result.status, e2e["judgement"]) == (status, judgement)
    assert e2e["a"] == pytest.approx(130, rel=0.01)
    assert e2e["low"] < slow - 1 < e2e["high"] < e2e["low"] + 0.02
    assert figure(result, "output")["b"] == pytest.approx(4 * 5 / 0.13 / slow, rel=0.01)
    assert "noise between runs is unknown" in result.json["warnings"][0]
    assert result.json["candidates"][0]["noise_between_runs"] is None


def test_repeats_tell_a_drifting_machine_from_a_slowdown(compare):
    repeats("a", (0.9, 1.0, 1.12))
    repeats("b", (1.15, 0.95, 1.2))
    assert compare("a/0", "b/0").status == 1
    result = compare("a", "b")
    assert (result.status, figure(result, "E2E typical")["judgement"]) == (3, "within noise")
    assert result.json["candidates"][0]["noise_between_runs"] == pytest.approx(0.117, abs=0.005)
    assert "unknown" not in " ".join(result.json["warnings"])
    assert compare(repeats("c", (0.99, 1, 1.01)), repeats("d", (1.09, 1.1, 1.11))).status == 1


def test_on_the_emulators_scheduler_only_the_slower_runs_are_flagged():
    rng = np.random.default_rng(0)
    for _ in range(5):
        a, same, slower = ([run_of(DESIGN[2], by, rng)] for by in (1, 1, 1.1))
        assert [comparing.compare(a, b).exit_status for b in (same, slower)] == [0, 1]


def test_more_figures_widen_each_ones_interval(compare):
    alone = figure(compare(save("a"), save("b")), "TPOT typical", "4")
    among = figure(compare(save("a", levels=(8, 16)), save("b", levels=(8, 16))), "TPOT typical", "4")
    assert among["change"] == alone["change"]
    assert among["high"] > alone["high"]


def test_copies_are_not_repeats_and_other_setups_are_refused(compare):
    shutil.copytree(save("a/1"), "a/2")
    assert compare("a", save("b")).json["candidates"][0]["runs"] == [1, 1]
    save("a/3", engine="vllm 2")
    assert "differ in engine, so they are not repeats" in compare("a", "b").message(2)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"levels": (8,)}, "no load in common"),
        ({"stage": {"invalid": "the client was the limit"}}, "the client was the limit"),
        ({"workload_signature": "other"}, "differ in workload"),
        ({"evidence": "measured"}, "differ in evidence"),
        ({"tokens": 3}, "60% as long"),
        ({"rounds": 1}, "too few requests"),
        ({"model": "m2"}, "not judged"),
    ],
)
def test_what_cannot_be_compared_is_neither_passed_nor_failed(compare, change, words):
    result = compare(save("a"), save("b", 2, **change))
    assert result.status == 3
    assert words in result.json["candidates"][0]["reason"]


def test_a_quantized_copy_is_judged_when_the_user_says_so(compare):
    save("a", fingerprint={"precision": "bfloat16", "driver": "550"})
    save("b", 1.2, model="m-fp8", fingerprint={"precision": "fp8", "driver": "560"})
    result = compare("a", "b", "--same-model")
    assert result.status == 1
    assert "(A: bf16; B: fp8)" in result.json["unlike"][1]
    assert {"aspect": "driver", "a": "550", "b": "560"} in result.json["candidates"][0]["differences"]


def test_fast_survivors_do_not_hide_failures(compare):
    result = compare(save("a"), save("b", 0.5, failing=0.4))
    assert result.status == 1
    assert [change["figure"] for change in result.json["candidates"][0]["changes"]] == ["failed requests"]


def test_a_searchs_capacity_is_known_only_between_its_steps(compare):
    search = {"rounds": 60, "stage": {"purpose": "confirm", "sla": ("ttft p90 <= 160ms",)}}
    save("a", levels=(4, 8, 10, 12), **search)  # 10 users take 150 ms
    near = compare("a", save("near", 1.01, levels=(4, 8, 12), **search))
    batch = figure(near, "batch within the SLA")
    assert (near.status, batch["a"], batch["b"]) == (0, pytest.approx(10), pytest.approx(8))
    assert (batch["low"], batch["high"]) == pytest.approx((8 / 11 - 1, 11 / 10 - 1))
    far = compare("a", save("far", 1.6, levels=(3, 6), **search))
    assert (far.status, figure(far, "output within the SLA")["judgement"]) == (1, "regression")
    broken = compare("a", save("broken", 5, levels=(1,), **search))
    assert broken.status == 1
    assert "passed, and now fails" in broken.json["candidates"][0]["reason"]


def test_other_answers_are_a_regression_unless_as_runs_differ_as_much(compare):
    def answers(word):
        return {str(key): STORY.replace("in", word, 1) for key in range(40)}

    save("a/1", answers=answers("in"))
    assert compare("a", save("same", answers=answers("in"))).status == 0
    result = compare("a", save("b", answers=answers("up")))
    assert (result.status, figure(result, "words unlike A's")["b"]) == (1, 1 / 4)
    save("a/2", answers=answers("out"))
    assert figure(compare("a", "b"), "words unlike A's")["judgement"] != "regression"


def test_cost_is_judged_only_at_the_same_prices(compare):
    def costing(amount):
        def change(plan):
            for candidate in plan["candidates"]:
                candidate.update(source="api", cost_per_m_output_tokens=amount)

        return change

    planned("a", costing(1))
    planned("b", costing(1.5))
    result = compare("a", "b", "--candidate", "launched")
    assert (result.status, figure(result, "cost per million output tokens")["change"]) == (1, pytest.approx(0.5))
    planned("c", costing(1.5), lambda study: study["candidates"]["launched"]["price"].update(rent="9/h"))
    result = compare("a", "c", "--candidate", "launched")
    assert (result.status, figure(result, "cost per million output tokens")["judgement"]) == (0, "not judged")


def test_one_url_that_answers_otherwise_is_not_lost_among_the_rest(compare):
    good = {f"{key}{url}": STORY for key in range(40) for url in ("", "@1")}
    bad = good | {f"{key}@1": STORY.replace("in", "up", 1) for key in range(40)}
    one = {str(key): STORY for key in range(40)}
    for a in (save("two", answers=good), save("one", answers=one)):
        result = compare(a, save(f"{a}-b", answers=bad))
        assert (result.status, figure(result, "words unlike A's")["b"]) == (1, 1 / 4)


def test_questions_right_are_counted_once_however_many_urls_answer(compare):
    def marked(path, share, urls):
        def change(plan):
            for candidate in plan["candidates"]:
                candidate["parity"] = {"correct_share": share}

        [facts] = Path(planned(path, change)).glob("measurements/*/measurement.json")
        answers = {f"{key}{url}": "yes" for key in range(100) for url in urls}
        facts.write_text(json.dumps(json.loads(facts.read_text()) | {"answers": answers}))
        return path

    def right(a, b):
        found = figure(compare(a, b, "--candidate", "launched"), "questions right")
        return found["change"], found["judgement"], found["high"]

    a, b = marked("a", 0.95, ("",)), marked("b", 0.5, ("",))
    a2, b2 = marked("a2", 0.95, ("", "@1")), marked("b2", 0.5, ("", "@1"))
    assert right(a, b)[:2] == (pytest.approx(-0.45), "regression")
    assert right(a, b) == right(a, b2) == right(a2, b2)


def test_a_new_gate_is_no_regression_and_no_miss_of_the_sla(compare):
    def failing(sla):
        return lambda plan: [one.update(verdict="fail", sla_verdict=sla) for one in plan["candidates"]]

    def gated(study):
        study["gates"] = {"region": ["eu-*"]}

    planned("a")
    planned("b", failing("pass"), gated)
    planned("c", failing("fail"), gated)
    result = compare("a", "b", "--candidate", "launched")
    assert (result.status, result.json["candidates"][0]["sla_verdicts"]) == (3, ["pass", "pass"])
    assert compare("a", "c", "--candidate", "launched").status == 1


@pytest.mark.parametrize(
    "own",
    [
        {"readiness": {"obstacles": [{"hours": 14}]}},
        {"readiness": {"portability": {"risk": {"probability": 0.2, "amount": 500}}}},
        {"overflow": "stored"},
    ],
)
def test_hours_risks_and_an_overflow_are_prices_too(compare, own):
    def costing(amount):
        return lambda plan: [one.update(source="api", cost_per_m_output_tokens=amount) for one in plan["candidates"]]

    def priced(study):
        study["readiness"] = {"hourly_rate": "150/h"}
        study["candidates"]["launched"].update(own)

    result = compare(planned("a", costing(1)), planned("b", costing(1.5), priced), "--candidate", "launched")
    assert (result.status, figure(result, "cost per million output tokens")["judgement"]) == (0, "not judged")


def test_a_missing_candidate_is_unproven(compare):
    result = compare(planned("a"), planned("b", lambda plan: plan["candidates"].pop()))
    assert result.status == 3
    assert [one["name_in_b"] is None for one in result.json["candidates"]] == [False, False, False, True]
    assert 'did you mean "launched"?' in compare("a", "b", "--candidate", "lunched").message(2)
    assert compare("a", "a", "--candidate", "launched=stored").json["candidates"][0]["name_in_b"] == "stored"


@pytest.mark.parametrize("holds", [True, False])
def test_a_successor_model_shows_whether_the_winner_holds(compare, holds):
    def successor(plan):
        plan["recommended"] = plan["candidates"][not holds]["name"]
        for candidate in plan["candidates"]:
            candidate.update(model="tiny-2", source="api", cost_per_m_output_tokens=1000)

    [facts] = Path(planned("b", successor)).glob("measurements/*/measurement.json")
    facts.write_text(facts.read_text().replace('"tiny"', '"tiny-2"'))
    result = compare(planned("a"), "b")
    assert (result.status, result.json["outcome"], result.json["winner"]["holds"]) == (0, "another model", holds)
    assert "(A: tiny; B: tiny-2)" in result.json["unlike"][0]


@pytest.mark.parametrize(("verdict", "holds"), [("fail", False), ("unproven", None)])
def test_a_winner_that_fails_does_not_hold_even_if_nothing_else_wins(compare, verdict, holds):
    def none_left(plan):
        plan["recommended"] = None
        for candidate in plan["candidates"]:
            candidate["verdict"] = verdict

    assert compare(planned("a"), planned("b", none_left)).json["winner"]["holds"] is holds


def test_names_stay_text_in_every_output(cli):
    name = "<b>|[x](y)&\x1b\x00"
    result = cli("compare", save("a"), save("b", 1.2, candidate=name), "--markdown", "o/c.md", "--junit", "o/c.xml")
    assert result.status == 1
    assert "\x1b" not in result.out
    assert r"\<b\>\|\[x\](y)\&" in Path("o/c.md").read_text()
    root = ElementTree.parse("o/c.xml").getroot()
    assert root[1].get("name") == "a → <b>|[x](y)&\ufffd\ufffd"
    failed = [case.get("name") for case in root.iter("testcase") if case.find("failure") is not None]
    assert "E2E typical (ms), load 4" in failed
    assert int(root.get("failures")) == len(failed)


def test_bad_input_names_its_cause(compare):
    Path("empty").mkdir()
    assert "nowhere: no such folder" in compare(save("a"), "nowhere").message(2)
    assert "holds none" in compare("a", "empty").message(2)
    assert "--tolerance" in compare("a", "a", "--tolerance", "5").message(2)
    assert "must end in .xml" in compare("a", "a", "--junit", "a/run.json").message(2)


def test_the_example_workflows_command_runs(cli):
    steps = yaml.safe_load((ROOT / "docs/compare-ci.yml").read_text())["jobs"]["compare"]["steps"]
    repeats("runs/old", (1, 1, 1))
    repeats("runs/new", (1, 1, 1))
    assert cli(*next(step["run"] for step in steps if step.get("name") == "Compare").split()[1:]).status == 0
    assert Path("compare.md").read_text().startswith("# No regression.")
