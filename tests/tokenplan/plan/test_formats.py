"""Each folder in tests/formats was written under that format version, and must never be edited."""

import json
import shutil
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tokenplan.scenarios.profile import load_profile


def keys(document, at=""):
    if isinstance(document, list):
        return {key for item in document for key in keys(item, at)}
    if isinstance(document, dict):
        return {key for name, value in document.items() for key in {f"{at}.{name}", *keys(value, f"{at}.{name}")}}
    return set()


def as_it_was(new, old):
    """Returns `new` without the keys that have been added since, and with the old wording of its reasons."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: old[key] if key == "reason" and new[key] else as_it_was(new[key], old[key]) for key in old}
    if isinstance(old, list) and isinstance(new, list) and len(new) == len(old):
        return list(map(as_it_was, new, old))
    return new


@pytest.mark.parametrize("sample", sorted((ROOT / "tests/formats").iterdir()), ids=lambda path: path.name)
def test_a_stored_study_profile_and_run_open_whole(cli, sample):
    shutil.copytree(sample, "moved")
    then = json.loads(Path("moved/run/plan.json").read_text())
    [fitted] = Path("moved/run").glob("measurements/launched-*/profile.yaml")
    assert load_profile(fitted).fit.evidence == "emulated"

    now = cli("plan", "moved/study.yaml", "-o", "moved/run", "--json").json
    assert keys(then) <= keys(now)
    today = {candidate["name"]: candidate for candidate in now["candidates"]}
    for old in then["candidates"]:
        new = today[old["name"]]
        assert [stage["requests"] for stage in new["stages"]] == [stage["requests"] for stage in old["stages"]]
        stored = {key: old[key] for key in ("fingerprint", "parity", "startup", "drills", "imported") if key in old}
        assert as_it_was(new, stored) == stored
        assert (new["max_concurrency"], new["verdict"]) == (old["max_concurrency"], old["verdict"])
        assert new["cost_per_month"] == pytest.approx(old["cost_per_month"], rel=0.1)


def test_a_report_that_cannot_be_written_leaves_the_earlier_plan_and_reports(cli):
    def outputs():
        files = [*Path("then/run").glob("*"), *Path("then/run").glob("tables/*"), *Path("then").rglob("profile.yaml")]
        return {path: path.read_bytes() for path in files if path.is_file()}

    shutil.copytree(ROOT / "tests/formats/1", "then")
    Path("then/run/record.md").mkdir()
    earlier = outputs()
    assert "record.md: cannot write there" in cli("plan", "then/study.yaml", "-o", "then/run", "--json").json["error"]
    assert outputs() == earlier
