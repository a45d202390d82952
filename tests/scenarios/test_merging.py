from tokenplan.scenarios.merging import laid_over
from tokenplan.scenarios.study.fleet import Fleet


def test_blocks_merge_key_by_key_and_none_removes():
    base = {"a": {"x": 1, "y": 2}, "b": 1, "c": [1]}
    assert laid_over(base, {"a": {"y": None, "z": 3}, "b": None, "c": [2]}) == {"a": {"x": 1, "z": 3}, "c": [2]}
    assert base == {"a": {"x": 1, "y": 2}, "b": 1, "c": [1]}


def test_a_fleet_keeps_the_exact_values_that_another_does_not_state():
    node = {"every": "1234567.891s", "repair": "1h"}
    base = Fleet(zones=3, timeout="9s", failures={"node": node, "zone": node}, autoscaler={"min": 2})
    merged = base.overridden_by(Fleet(timeout=None, failures={"retries": 1, "zone": None}, autoscaler={"max": 5}))
    assert merged == Fleet(zones=3, failures={"node": node, "retries": 1}, autoscaler={"min": 2, "max": 5})
    assert "cold_start_s" not in merged.model_fields_set
