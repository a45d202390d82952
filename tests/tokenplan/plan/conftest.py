import pytest

from tests.tokenplan.plan.test_fleets import STEADY
from tokenplan.plan.steps import runner


@pytest.fixture(autouse=True)
def _shared_steps(tmp_path_factory, monkeypatch):
    """Many of these tests size the same fleet, so they share one cache."""
    monkeypatch.setattr(runner, "CACHE_FOLDER", tmp_path_factory.getbasetemp() / "plan-cache")


@pytest.fixture
def decide(cli, study):
    def run(candidates, traffic=STEADY, **changes):
        changes = {"fleet": {"window": "2min"}} | changes
        result = cli("plan", study(candidates, traffic=traffic, **changes), "-o", "out", "--json")
        document = result.json
        return document | {"by_name": {one["name"]: one for one in document.get("candidates", [])}, "result": result}

    return run
