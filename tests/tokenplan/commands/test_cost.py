from pathlib import Path

import pytest

OWNED = """
devices_per_node: 8
own: {purchase: 320000, life: 4y, resale: 32000}
hosting: 3000/y
software: 4500/y
power: {idle: 2kW, busy: 8kW, pue: 1.3, per_kwh: 0.10}
networking: 500/month
operations: 90000/y
engineering: {once: 60000, over: 2y}
"""


@pytest.fixture
def cost(cli):
    def run(flags, price=None):
        Path("price.yaml").write_text(price or "")
        return cli("cost", *flags.split(), *(["--price", "price.yaml"] if price else []))

    return run


def test_the_worked_example(cost):
    flags = "--tokens-per-second 2500 --replicas 12 --spares 2 --utilization 60%"
    result = cost(f"{flags} --json", OWNED).json
    assert list(result["lines"].values()) == pytest.approx([12000, 500, 750, 892.06, 500, 7500, 2500], abs=0.005)
    assert result["cost_per_month"] == pytest.approx(24642.06, abs=0.005)
    assert (result["output_tokens_per_month"], result["paid_utilization"]) == pytest.approx((47304e6, 7.2 / 16))
    assert "0.5209 per million" in cost(flags, OWNED).out


@pytest.mark.parametrize(("hourly", "tokens", "published"), [(1.41, 384.4, 1.019), (1.95, 3879.3, 0.140)])
def test_inferencex_prices(cost, hourly, tokens, published):
    result = cost(f"--hourly {hourly} --tokens-per-second {tokens} --devices-per-replica 4 --json").json
    assert round(result["cost_per_m_output_tokens"], 3) == published


def test_nvidias_server_year(cost):
    price = "own: {purchase: 320000, life: 4y}\nhosting: 3000/y\nsoftware: 4500/y"
    assert cost("--tokens-per-second 1 --json", price).json["cost_per_month"] * 12 == pytest.approx(87_500)


def test_a_line_left_out_is_not_zero(cost):
    assert cost("--hourly 1 --tokens-per-second 1 --json").json["lines"]["energy"] is None
    assert "not stated" in cost("--hourly 1 --tokens-per-second 1").out


@pytest.mark.parametrize(
    ("flags", "price", "named"),
    [
        ("--tokens-per-second 1", None, "exactly one of --hourly and --price"),
        ("--hourly nan --tokens-per-second 1", None, "--hourly"),
        ("--hourly 1 --tokens-per-second 0", None, "--tokens-per-second"),
        ("--hourly 1 --tokens-per-second 1 --utilization 60", None, "--utilization"),
        ("--hourly 1 --tokens-per-second 1 --spares -1", None, "--spares"),
        ("--tokens-per-second 1 --devices-per-replica 2", "rent: 3/h", "per device"),
        ("--tokens-per-second 1", "rent: 3", "price.yaml:1: rent"),
    ],
)
def test_doubtful_input_is_refused(cost, flags, price, named):
    assert named in cost(flags, price).message(2)
