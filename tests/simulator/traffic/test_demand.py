import numpy as np
import pytest

from tests.synthetic import BURSTS, demand, lengths_of
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.workload.traffic import Traffic


def test_the_mean_rate_includes_the_bursts_and_the_peak_is_as_asked():
    day = demand(mean_rate="40/s", shape="business-day", peak_to_mean=2.5, bursts=BURSTS)
    assert day.shape.with_bursts(day.traffic.bursts).mean_rate == pytest.approx(40)
    assert day.busiest_rate(3600, 3600) == pytest.approx(100)
    assert day.busiest_rate(60, 3600) == pytest.approx(100 / 1.1 * 2)


@pytest.mark.parametrize("window_s", [3600, 86400])
def test_a_burst_falls_on_the_peak_however_long_the_window(window_s):
    bursts = {"height": 4, "length": "30min", "every": "24h"}
    day = demand(mean_rate="2/s", shape="evening-peak", peak_to_mean=2, bursts=bursts)
    assert day.busiest_rate(60, window_s) == pytest.approx(2 / (1 + 3 / 48) * 2 * 4)


@pytest.mark.parametrize("gap_cv", [0.5, 1, 2])
def test_arrivals_have_the_asked_rate_and_variation(gap_cv):
    gaps_s = np.diff(
        np.concatenate([t for t, _ in demand(mean_rate="5/s").shape.arrivals(lengths_of(1, 1), gap_cv, 0)])
    )
    assert (1 / gaps_s.mean(), gaps_s.std() / gaps_s.mean()) == pytest.approx((5, gap_cv), rel=0.02)


def test_a_real_trace_keeps_its_busiest_minute(shared):
    trace = demand(mean_rate="10/s", shape=str(shared / "data/traces/AzureLLMInferenceTrace_conv.csv"))
    assert trace.busiest_rate(60, 3600) == pytest.approx(15.3, rel=0.01)


def test_a_week_has_its_weekend_and_the_asked_peak():
    week = demand(mean_rate="100/s", shape="business-day", weekend="40%", peak_to_mean=2.5).period
    days = [week.part(day * 86400, 86400).mean_rate for day in range(7)]
    assert (week.duration_s, week.mean_rate, week.busiest(3600)[1]) == pytest.approx((7 * 86400, 100, 250))
    assert days[6] / days[2] == pytest.approx(0.4, rel=0.01)


def test_a_named_shape_has_no_sudden_steps_for_an_autoscaler_to_trip_on():
    rates = demand(mean_rate="1/s", shape="business-day").shape.rates
    assert np.abs(np.diff(np.log(rates))).max() < 0.05


def test_a_peak_that_the_weekend_rules_out_is_refused():
    with pytest.raises(InputError, match=r"can peak from 1\.40 to"):
        demand(mean_rate="1/s", shape="business-day", weekend=0, peak_to_mean=1.1)


def test_a_rare_burst_comes_once_in_the_period():
    period = demand(mean_rate="10/s", bursts={"height": 5, "length": "1h", "every": "3d"}).period
    assert (period.duration_s, period.mean_rate) == pytest.approx((3 * 86400, 10))


def test_a_real_rate_file_reads_to_its_known_values(shared):
    rates = demand(shape=str(shared / "data/traces/servegen_m-small_rates.csv"))
    assert (rates.mean_rate, rates.shape.duration_s) == pytest.approx((1174.4, 14 * 86400), abs=0.05)
    assert rates.shape.rates.max() / rates.mean_rate == pytest.approx(3.30, abs=0.005)
    assert "37 rates" in rates.warnings[0]


def test_a_gap_in_a_rate_file_is_not_zero_traffic(tmp_path):
    (path := tmp_path / "rates.csv").write_text("t_s;Requests per s\n0;2,5\n60;\n120;2,5\n180;2,5\n300;2,5\n360;2,5\n")
    gappy = demand(shape=str(path))
    assert (gappy.mean_rate, gappy.shape.duration_s) == (2.5, 420)
    assert "no rate for 2min" in gappy.warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t_s,requests_per_s\n0,1\n600,2\n600,3\n", ":4: .* given twice"),
        ("t_s,requests_per_s\n0,0\n600,0\n", "every rate is zero"),
        ("t_s,requests_per_s\n0,1\n600,-2\n", ":3: requests_per_s is"),
        ("t_s,value\n0,1\n600,2\n", "a count for each 600 s, a rate or a running total; set values"),
    ],
)
def test_a_bad_rate_file_is_refused(tmp_path, text, message):
    (path := tmp_path / "rates.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        demand(shape=str(path))


@pytest.mark.parametrize(("growth", "factor"), [("100%/y", 2), ("10% per month", 1.1**12), ("-50%/y", 0.5)])
def test_growth_compounds(growth, factor):
    factors = Traffic(mean_rate="1/s", growth=growth, horizon="13 months").monthly_factors
    assert (factors[0], factors[12]) == pytest.approx((1, factor))


def test_long_bursts_leave_the_periods_mean_as_stated():
    day = demand(mean_rate="4/s", shape="business-day", bursts={"height": 4, "length": "30min", "every": "1d"})
    assert day.period.mean_rate == pytest.approx(4, rel=0.005)


def test_written_levels_set_the_rate_and_the_lengths_of_each_step():
    shape = {"step": "1h", "levels": [1, 3], "input_levels": [130, 90], "output_levels": [85, 105]}
    lengths = lengths_of({"median": 1000, "p99": 4000}, {"median": 200, "p99": 900})
    batches = list(demand(mean_rate="20/s", shape=shape).period.arrivals(lengths, 1, 0))
    late = np.concatenate([times_s for times_s, _ in batches]) >= 3600
    assert late.sum() == pytest.approx(30 * 3600, rel=0.01)
    for column, factors in (("input_tokens", (1.3, 0.9)), ("output_tokens", (0.85, 1.05))):
        drawn, stated = np.concatenate([getattr(part, column) for _, part in batches]), getattr(lengths, column)
        assert (drawn[~late].mean(), drawn[late].mean()) == pytest.approx(stated.mean() * np.array(factors), rel=0.01)
        assert drawn.max() <= stated.max()
