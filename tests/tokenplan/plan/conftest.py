import pytest

from tokenplan.plan.steps import runner


@pytest.fixture(autouse=True)
def _shared_steps(tmp_path_factory, monkeypatch):
    """Many of these tests size the same fleet, so they share one cache."""
    monkeypatch.setattr(runner, "CACHE_FOLDER", tmp_path_factory.getbasetemp() / "plan-cache")
