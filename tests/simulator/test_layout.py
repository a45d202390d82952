import pytest

from tokenplan.scenarios.fleet import parse_loss
from tokenplan.simulator.layout import lay_out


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
    layout = lay_out(replicas, parse_loss(survive), zones, devices, per_node)
    assert (layout.spares, layout.paid_replicas, layout.nodes) == spares_paid_nodes
    assert layout.survives_nodes(1) == survives_a_node
