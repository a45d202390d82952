"""Plans from profiles, whose answers can be worked by hand, and their reports."""

from html.parser import HTMLParser
from pathlib import Path

import msgspec
import pytest
import yaml

from tokenplan.report.charts import costs, fleets, replicas
from tokenplan.schema.documents import Plan

HOSTILE = "</script><img src=x onerror=alert(1)>'[red]"


def slots(count, **more):
    """Four tokens take 0.2 s, so each slot serves five requests a second."""
    Path(f"{count}.yaml").write_text(f"step: {{base: 50ms}}\nmax_batch: {count}")
    return {"profile": f"{count}.yaml"} | more


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += "" if self.cdata_elem else data


def test_the_cheapest_fleet_wins_not_the_cheapest_replica(cli, study):
    path = study({"cheap": slots(1, price={"rent": "1/h"}), "dear": slots(4, price={"rent": "2/h"})})
    result = cli("plan", path, "-o", "out", "--json")
    dear, cheap = result.json["candidates"]
    assert (result.status, result.json["recommended"], dear["evidence"]) == (0, "dear", "assumed")
    # The bursts bring 37.5 requests a second.
    assert (dear["output_tokens_per_s"], cheap["output_tokens_per_s"]) == pytest.approx((80, 20), rel=0.01)
    assert (dear["replicas"], cheap["replicas"]) == (2, 8)
    assert (dear["cost_per_month"], cheap["cost_per_month"]) == pytest.approx((3 * 2 * 730, 9 * 730))
    assert "in simulation (assumed profile)" in cli("plan", path, "-o", "out").out


def test_cost_reproduces_a_plan(cli, study):
    power = {"idle": "1kW", "busy": "5kW", "pue": 1.2, "per_kwh": 0.1}
    price = {"rent": "3/h per device", "devices_per_node": 8, "power": power}
    candidate = slots(1, price=price, devices_per_replica=2, fleet={"zones": 3, "survive": "1 zone"})
    [plan] = cli("plan", study({"a": candidate}), "-o", "out", "--json").json["candidates"]
    Path("price.yaml").write_text(yaml.safe_dump(price))
    keys = ("replicas", "spares", "zones", "utilization", "devices_per_replica")
    flags = [f"--{key.replace('_', '-')}={plan[key]}" for key in keys]
    cost = cli(
        "cost", "--price=price.yaml", f"--tokens-per-second={plan['output_tokens_per_s']}", *flags, "--json"
    ).json
    assert (cost["lines"], cost["cost_per_m_output_tokens"]) == (plan["lines"], plan["cost_per_m_output_tokens"])
    assert (plan["replicas"], plan["spares"]) == (8, 4)


def test_a_per_token_api_is_priced_and_unproven(cli, study):
    result = cli("plan", study({"api": {"price": {"per_million": {"input": 0.1, "output": 0.3}}}}), "-o", "o", "--json")
    [api] = result.json["candidates"]
    assert (result.status, api["verdict"], api["replicas"]) == (3, "unproven", None)
    assert api["cost_per_m_output_tokens"] == pytest.approx(0.3 + 0.1 * 30 / 4)


def test_a_profile_that_cannot_meet_a_rule_names_it(cli, study):
    result = cli("plan", study({"a": slots(4)}, sla=["ttft p99 <= 1s", "tpot p99 <= 40ms"]), "-o", "out")
    assert result.status == 1
    assert 'fails "tpot p99 <= 40ms"' in result.out


def test_an_undefined_metric_gets_no_fleet(cli, study):
    path = study({"a": slots(4)}, sla=["tpot p99 <= 1ms"], workload={"input_tokens": 5, "output_tokens": 1})
    result = cli("plan", path, "-o", "out", "--json")
    assert (result.status, result.json["recommended"]) == (3, None)


def test_absent_bursts_are_warned_of(cli, study):
    assert (
        "traffic.bursts is not stated"
        in cli("plan", study({"a": slots(4)}, traffic={"mean_rate": "1/s"}), "-o", "o").out
    )


def test_the_report_stands_alone_draws_the_plan_and_keeps_names_as_text(cli, study):
    result = cli("plan", study({HOSTILE: slots(4)}, name=HOSTILE, currency=HOSTILE), "-o", "out")
    page = Page("out/report.html")
    assert HOSTILE in result.out
    assert f"not yet proven: {HOSTILE}." in page.text
    assert not [tag for tag, attributes in page.tags if tag == "img" or {"src", "href"} & set(attributes)]
    assert "None" not in page.text

    plan = msgspec.json.decode(Path("out/plan.json").read_bytes(), type=Plan)
    [one] = plan.candidates
    colours = {HOSTILE: "red"}
    _, sla, planned_load = replicas.latencies(plan, colours)[0].series
    assert ([ms for _, ms in sla.points], planned_load.points[0][0]) == ([1000, 1000], one.max_concurrency)
    assert fleets.composition([one]).longest == one.paid_replicas
    curve, planned = costs.utilization(plan, colours, None).series
    assert planned.points == [(one.utilization, one.cost_per_m_output_tokens)]
    assert curve.points[-1][1] == pytest.approx(one.cost_per_m_output_tokens * one.utilization)
