"""Which edits of a study find its stored stages, and which do not."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.synthetic import FACTS, record, recorded
from tokenplan.inputs.stored import named_results, stored_for
from tokenplan.inputs.study_file import load_study
from tokenplan.loadgen.client.portable import too_slow
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import open_run
from tokenplan.pipeline import measure_study
from tokenplan.scenarios.errors import InputError

URL = "http://127.0.0.1:9/v1"
OK = record()
TIMED_OUT = record(outcome="failed", error=too_slow(2), ttft_s=None, tokens=1, ended_s=2)


@pytest.fixture
def folder():
    with open_run(Path("out")) as opened:
        yield opened


@pytest.fixture
def store(study, folder):
    def write(candidate, stages=([OK],), **changes):
        file = load_study(study({"a": candidate}, **changes))
        measurement = file.measurement(folder, "a")
        signature = file.study.workload.signature
        measurement.save_facts(replace(FACTS, model="mock", workload_signature=signature))
        for records in stages:
            log = measurement.new_stage()
            log.append(records)
            log.describe(recorded(records).stage, len(records))
        return measurement

    return write


@pytest.fixture
def found(study, folder):
    return lambda candidate, **changes: stored_for(load_study(study({"a": candidate}, **changes)), "a", folder)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"url": f"{URL}?pool=fast"}, {"url": f"{URL}?pool=slow"}),
        ({"url": URL}, {"url": f"{URL}?pool=slow"}),
        ({"url": f"{URL}?pool=fast"}, {"url": URL}),
        ({"url": f"{URL}?canary"}, {"url": URL}),
        ({"url": f"{URL}?api-version=1&key=k"}, {"url": f"{URL}?api-version=2&key=k"}),
        ({"url": f"{URL}?routing_key=a"}, {"url": f"{URL}?routing_key=b"}),
        ({"url": [URL, f"{URL}?n=1"]}, {"url": [URL, f"{URL}?n=2"]}),
        ({"url": "http://team-a:pw@127.0.0.1:9/v1"}, {"url": "http://team-b:pw@127.0.0.1:9/v1"}),
        ({"url": URL, "api_key_env": "FREE_KEY"}, {"url": URL, "api_key_env": "PAID_KEY"}),
        ({"url": URL, "headers": {"X-Pool": "a"}}, {"url": URL, "headers": {"X-Pool": "b"}}),
    ],
)
def test_whatever_can_change_who_answers_is_another_measurement(store, found, before, after):
    store(before)
    assert found(after) is None
    store(after, stages=[[record()]] * 2)
    assert (len(found(before).stages), len(found(after).stages)) == (1, 2)


@pytest.mark.parametrize(
    "url",
    [
        *(f"{URL}?pool=a&{name}=SECRET" for name in ("key", "api_key", "apiKey", "access_token", "code", "sig")),
        "http://team:SECRET@127.0.0.1:9/v1",
        "http://SECRET@127.0.0.1:9/v1",
    ],
)
def test_a_new_secret_finds_the_same_stages(store, found, url):
    store({"url": url})
    assert found({"url": url.replace("SECRET", "ROTATED")})


def test_the_order_of_a_query_does_not_matter(store, found):
    store({"url": f"{URL}?a=1&b=2"})
    assert found({"url": f"{URL}?b=2&a=1"})


def test_a_header_from_the_environment_counts_unless_it_is_a_key(store, found, monkeypatch):
    candidate = {"url": URL, "headers": {"X-Pool": "${POOL}", "X-Api-Key": "${ONE}", "X-Login": "${MY_TOKEN}"}}
    for name in ("POOL", "ONE", "MY_TOKEN"):
        monkeypatch.setenv(name, "first")
    store(candidate)
    monkeypatch.setenv("ONE", "second")
    monkeypatch.setenv("MY_TOKEN", "second")
    assert found(candidate)
    monkeypatch.delenv("POOL")
    assert found(candidate)
    monkeypatch.setenv("POOL", "second")
    assert found(candidate) is None

    store(candidate)
    monkeypatch.delenv("POOL")
    with pytest.raises(InputError, match=r"several values of \$POOL"):
        found(candidate)


def test_a_folder_of_the_first_release_is_found_and_then_tied_to_its_query(store, found, study, folder):
    said = []
    progress = Progress()
    progress.say = said.append
    fast = {"url": f"{URL}?pool=fast"}
    (store(fast).path / "setup.txt").unlink()
    for _ in range(2):
        measure_study(load_study(study({"a": fast})), folder, [], progress)
    assert ["do not say which query" in text for text in said] == [True]
    assert found(fast)
    assert found({"url": f"{URL}?pool=slow"}) is None


def test_drills_at_another_query_are_not_reused(study, folder):
    def home(pool):
        candidate = {"url": URL, "drill": {"url": f"{URL}?pool={pool}"}}
        return load_study(study({"a": candidate})).drill_folder(folder, "a")

    home("a").create()
    assert (home("a").path.exists(), home("b").path.exists()) == (True, False)


@pytest.mark.parametrize("more", [{"p90": 390}, {"max": 400}, {"mean": 130}])
def test_every_stated_length_of_the_answers_to_own_prompts_counts(store, found, study, more):
    Path("prompts.jsonl").write_text(json.dumps({"prompt": "Why?"}))
    plain = {"prompts": "prompts.jsonl", "output_tokens": {"median": 100, "p99": 400}}
    other = plain | {"output_tokens": plain["output_tokens"] | more}
    store({"url": URL}, workload=plain)
    assert found({"url": URL}, workload=plain)
    assert found({"url": URL}, workload=other) is None
    with pytest.raises(InputError, match="the study needs"):
        named_results(load_study(study({"b": {"results": "out"}}, workload=other)), "b")


@pytest.mark.parametrize(("timeout", "kept"), [("2s", [1, 2, 3]), ("60s", [1, 3]), ("1s", [1, 2])])
def test_a_stage_that_another_timeout_decided_is_left_out(store, found, timeout, kept):
    store({"url": URL}, stages=[[record()], [record(), TIMED_OUT], [record(ttft_s=1.5)] * 3])
    stored = found({"url": URL}, search={"request_timeout": timeout})
    assert [len(stage.rows) for stage in stored.stages] == kept
    assert any("request_timeout" in warning for warning in stored.warnings) == (len(kept) < 3)
