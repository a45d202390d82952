import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenplan.scenarios.study.failures import parse_loss
from tokenplan.simulator.runtime.layout import Siting
from tokenplan.simulator.runtime.outages import fullest


@pytest.mark.parametrize(
    ("replicas", "survive", "zones", "devices", "per_node", "spares_paid_nodes", "survives_a_node"),
    [
        (12, "nothing", 1, 1, None, (0, 12, 12), False),
        (12, "1 replica", 1, 1, None, (1, 13, 13), True),
        (12, "2 replicas", 1, 1, 8, (2, 16, 2), False),
        (12, "1 zone", 3, 1, None, (6, 18, 18), True),
        (13, "1 zone", 3, 1, 8, (8, 24, 3), True),
        (12, "1 node", 1, 1, 8, (6, 24, 3), True),
        (3, "1 replica", 1, 16, 8, (1, 4, 8), True),
        (5, "nothing", 1, 3, 8, (0, 6, 3), False),
        (5, "1 region", 2, 1, None, (5, 12, 12), True),
    ],
)
def test_layouts_worked_by_hand(replicas, survive, zones, devices, per_node, spares_paid_nodes, survives_a_node):
    layout = Siting(parse_loss(survive), zones, devices, per_node).layout(replicas)
    assert (layout.spares, layout.paid_replicas, layout.nodes) == spares_paid_nodes
    assert layout.survives(parse_loss("1 node")) == survives_a_node


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    replicas=st.integers(1, 60),
    survive=st.sampled_from(["nothing", "2 replicas", "1 node", "2 nodes", "1 zone", "1 region"]),
    zones=st.integers(2, 4),
    per_node=st.sampled_from([1, 4, 8]),
    drained=st.integers(0, 2),
    packed=st.booleans(),
)
def test_striking_the_fullest_places_during_maintenance_leaves_enough(
    replicas, survive, zones, per_node, drained, packed
):
    layout = Siting(loss := parse_loss(survive), zones, 1, per_node, drained, packed).layout(replicas)
    out = fullest(layout.places(), parse_loss(f"{drained} nodes"), lost := fullest(layout.places(), loss))
    assert layout.size - len({*lost, *out}) >= replicas
