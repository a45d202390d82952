"""`fit` and `simulate`, as their users run them."""

import csv
from pathlib import Path

import pytest
import yaml

from benchmarks import fits
from tokenplan.scenarios.profile import load_profile

SLOTS = "step: {base: 50ms}\nmax_batch: 10\n"
ONE_SECOND = ("--input-tokens", 1, "--output-tokens", 20)
POOR = """fit:
  evidence: imported
  max_concurrency: 4
  mean_input_tokens: 1
  mean_output_tokens: 20
  held_out_error: {tpot_p50: 0.4}
"""


@pytest.fixture
def simulate(cli):
    def run(*flags, profile=SLOTS):
        Path("p.yaml").write_text(profile)
        return cli("simulate", "--profile", "p.yaml", *flags)

    return run


def test_a_closed_loop_worked_by_hand(simulate):
    [stage] = simulate("--concurrency", 20, "--replicas", 2, "--requests", 400, *ONE_SECOND, "--json").json["stages"]
    assert stage["requests"] == {"sent": 400, "ok": 400, "failed": 0, "unfinished": 0}
    figures = [stage[f"{metric}_ms"][rank] for metric in ("ttft", "tpot", "itl", "e2e") for rank in ("mean", "p99")]
    assert figures == pytest.approx([50] * 6 + [1000] * 2)
    assert (stage["output_tokens_per_s"], stage["achieved_concurrency"]) == pytest.approx((400, 20))
    assert (stage["verdict"], stage["evidence"], stage["engine_batch"]) == (None, "simulated", 10)


def test_the_seed_decides_the_output(simulate):
    first, again, other = (
        simulate("--rate", "9/s", "--routing", "random", "--replicas", 9, "--seed", n, "--json").out for n in (1, 1, 2)
    )
    assert first == again != other


def test_overload_is_named_and_fails_the_sla(simulate):
    result = simulate("--rate", "400/s", *ONE_SECOND, "--sla", "ttft p99 <= 1s")
    assert (result.status, "Overloaded" in result.out) == (1, True)


def test_a_mix_is_judged_class_by_class(simulate):
    mix = {
        "short": {"input_tokens": 1, "output_tokens": 2, "weight": 3},
        "long": {"input_tokens": 1, "output_tokens": 40},
    }
    Path("w.yaml").write_text(yaml.safe_dump({"mix": mix}))
    rules = ("e2e p99 <= 1s", "itl p99 <= 60ms for short", "itl p99 <= 40ms for long", "e2e p99 <= 1s for long")
    [stage] = simulate("--rate", "1/s", "--workload", "w.yaml", "--json", "--sla", *rules).json["stages"]
    assert [part["requests"]["sent"] for part in stage["classes"].values()] == [2500, 7500]
    assert [(rule["rule"], rule["misses"]) for rule in stage["rules"]] == [
        ("itl p99 <= 40ms for long", 2500 * 39),
        ("e2e p99 <= 1s for long", 2500),
        ("itl p99 <= 60ms for short", 0),
    ]
    assert stage["outcomes"]["sla_attainment"] == 0.75


def test_prefix_hits_skip_prefill_but_a_fleet_loses_the_history(simulate):
    Path("w.yaml").write_text("{input_tokens: 100, output_tokens: 20, shared_prefix: 60, turns: 2}")
    profile, flags = (
        "step: {base: 1ms, per_prefill_token: 1ms}\nprefix_hits: 1",
        ("--concurrency", 1, "--workload", "w.yaml", "--json"),
    )
    alone, fleet = (simulate(*flags, "--replicas", n, profile=profile).json["stages"][0]["ttft_ms"] for n in (1, 2))
    # The second turn carries 120 tokens of history, 60 of them the prefix, and 40 new ones.
    assert (alone["mean"], fleet["mean"]) == pytest.approx((41, 71))


def test_a_zone_fails_in_a_simulated_day(simulate):
    fleet = {
        "zones": 3,
        "routing": "round-robin",
        "failures": {"incidents": [{"lose": "1 zone", "at": "2h", "repair": "10min"}]},
    }
    Path("s.yaml").write_text(yaml.safe_dump({"fleet": fleet, "traffic": {"mean_rate": "3/s", "gap_cv": 0}}))
    flags = ("--replicas", 6, "--fleet", "s.yaml", "--traffic", "s.yaml", *ONE_SECOND, "--sla", "e2e p99 <= 2s")
    [stage] = simulate(*flags, "--json").json["stages"]
    [incident] = stage["incidents"]
    assert (stage["requests"]["sent"], stage["outcomes"]["lost"]) == pytest.approx((3 * 86400, 31), abs=2)
    assert (incident["replicas_lost"], incident["recovery_s"]) == (2, pytest.approx(30, abs=2))
    assert "Losing 1 zone (2 replicas) at 2 h" in simulate(*flags).out


def test_a_written_request_table_fits_back_to_its_profile(cli, simulate):
    truth = "step: {base: 12ms, per_prefill_token: 50us, per_decode_sequence: 300us}\nmax_batch: 12"
    Path("w.yaml").write_text("{input_tokens: {median: 300, p99: 900}, output_tokens: {median: 30, p99: 90}}")
    simulate("--rate", "14/s", "--requests", 900, "--workload", "w.yaml", "--requests-out", "r.csv", profile=truth)
    fit = cli("fit", "r.csv", "-o", "fitted.yaml", "--json").json
    assert (fit["evidence"], fit["usable"], fit["inferred"], fit["profile"]["max_batch"]) == (
        "imported",
        True,
        ["max_batch"],
        12,
    )
    cli("simulate", "--profile", "fitted.yaml", "--trace", "r.csv", "--requests-out", "again.csv")
    real, again = (
        [float(row["e2e_ms"]) for row in csv.DictReader(Path(name).read_text().splitlines())]
        for name in ("r.csv", "again.csv")
    )
    assert (sum(again), max(again)) == pytest.approx((sum(real), max(real)), rel=0.04)


def test_points_at_a_rate_and_as_percentiles_are_fitted_and_predicted(cli, simulate):
    loads = [f"{tokens},50,{load}" for tokens in (100, 1000) for load in ("1,", "16,", ",5")]
    Path("loads.csv").write_text("\n".join(["input_tokens,output_tokens,concurrency,rate", *loads]))
    truth = "step: {base: 10ms, per_prefill_token: 60us, per_decode_sequence: 200us}"
    stages = simulate("--points", "loads.csv", "--json", profile=truth).json["stages"]
    rows = [f"{load},{s['ttft_ms']['p99']},{s['tpot_ms']['mean']}" for load, s in zip(loads, stages, strict=True)]
    Path("points.csv").write_text("\n".join(["input_tokens,output_tokens,concurrency,rate,ttft_p99_ms,tpot_ms", *rows]))
    assert cli("fit", "points.csv", "-o", "f.yaml").status == 0
    assert load_profile(Path("f.yaml")).step.base_s == pytest.approx(0.01, rel=0.05)
    errors = cli("simulate", "--profile", "f.yaml", "--points", "points.csv", "--json").json["median_error"]
    assert errors == pytest.approx({"ttft_p99": 0, "tpot_mean": 0}, abs=0.04)


def test_a_run_on_the_emulator_fits_back_with_its_cache_and_its_tokens_a_step(cli, emulator):
    url = emulator("step: {base: 20ms, per_prefill_token: 500us}\ntokens_per_step: 3\nprefix_hits: 1")
    flags = ("--input-tokens", 200, "--output-tokens", 16, "--shared-prefix", 128, "--requests", 24)
    assert cli("bench", "--url", url, "--concurrency", "1,4", *flags, "-o", "run").status == 0
    fit = cli("fit", "run", "-o", "f.yaml", "--json").json
    assert (fit["evidence"], fit["profile"]["prefix_hits"]) == ("emulated", pytest.approx(1, abs=0.1))
    assert fit["profile"]["tokens_per_step"] == pytest.approx(3, abs=0.25)


def test_a_poor_profile_is_flagged_wherever_it_is_used(cli, simulate, study):
    result = simulate("--rate", "9/s", *ONE_SECOND, "--sla", "e2e p99 <= 1h", "--json", profile=SLOTS + POOR)
    assert (result.status, result.json["verdict"]) == (3, "unproven")
    assert "TPOT is 40% off" in result.json["warnings"][0]
    assert "a replica ran 10 requests at once, but was measured only up to 4" in result.json["stages"][0]["warnings"][1]
    assert "too poor to plan on" in cli("plan", study({"a": {"profile": "p.yaml"}}), "-o", "out").out
    assert "too poor to plan on" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "give exactly one of --concurrency"),
        (("--rate", "5"), '--rate: "5" needs a unit'),
        (("--concurrency", 4, "--duration", "1h"), "--duration: goes with --rate, --trace or --traffic"),
        (("--concurrency", 4, "--max-queue", 2), "need an open loop"),
        (("--rate", "5/s", "--routing", "fastest"), "--routing: expected least-outstanding"),
        (("--rate", "5/s,6/s", "--requests-out", "r.csv"), "goes with one load"),
        (("--rate", "5/s", "--requests-out", "p.yaml"), "would be overwritten"),
        (("--rate", "99999/s", "--duration", "1y"), "takes at most"),
    ],
)
def test_simulate_refuses(simulate, flags, message):
    assert message in simulate(*flags).message(2)


REQUESTS = "start_s,input_tokens,output_tokens,ttft_ms,e2e_ms,outcome\n"
POINTS = "input_tokens,output_tokens,concurrency,rate,ttft_ms,tpot_ms\n"


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (REQUESTS + "0,5,5,,,\n", (), "a trace with nothing to fit"),
        (REQUESTS + "0,5,5,9,20,ok\n1,5,5,,,failed\n", (), "a fit to the survivors"),
        (REQUESTS + "0,5,5,,,unfinished\n9,5,5,9,20,ok\n", (), "failed or never ended"),
        (REQUESTS + "0,5,5,90,20,\n", (), 't.csv:2: e2e_ms is "20", which is less than'),
        (REQUESTS + "0,5,5,9,20,fine\n", (), "not ok, failed or unfinished"),
        (REQUESTS + "0,500,5,9,20,\n", ("--kv-tokens", 100), "cannot hold a request"),
        (REQUESTS + "0,5,5,9,20,\n", ("-o", "t.csv"), "would be overwritten"),
        (POINTS + "5,5,2,3,10,10\n", (), "t.csv:2: give either a concurrency or a rate"),
        (POINTS + "5,5,2,,0,10\n", (), "leave it blank if it is unknown"),
        ("input_tokens,output_tokens,ttft_ms\n5,5,5\n", (), "expected a column named start_s"),
    ],
)
def test_fit_refuses(cli, text, flags, message):
    Path("t.csv").write_text(text)
    assert message in cli("fit", "t.csv", "-o", "f.yaml", *flags).message(2)
    assert (Path("t.csv").read_text(), Path("f.yaml").exists()) == (text, False)


def test_a_hundred_real_latencies_predict_the_next_two_hundred(shared, tmp_path):
    assert abs(fits.request_errors(shared / "data/requests/llama-8b_rtx-4090.csv", tmp_path)).max() < 0.05


def test_a_closed_loops_table_at_one_load_is_recognised_and_not_trusted_far_below_it(cli, simulate):
    truth = "step: {base: 12ms, per_prefill_token: 50us, per_decode_sequence: 30us}\nmax_batch: 32\ntoken_budget: 2048"
    lengths = ("--input-tokens", 1000, "--output-tokens", 200)
    simulate("--concurrency", 64, "--requests", 600, *lengths, "--requests-out", "r.csv", profile=truth)
    assert cli("fit", "r.csv", "-o", "f.yaml", "--json").json["profile"]["max_batch"] == 32
    real, guessed = (
        cli("simulate", "--profile", name, "--concurrency", 96, *lengths, "--json").json["stages"][0]
        for name in ("p.yaml", "f.yaml")
    )
    assert guessed["e2e_ms"]["p50"] == pytest.approx(real["e2e_ms"]["p50"], rel=0.03)
    assert "never measured with fewer than 64" in cli("simulate", "--profile", "f.yaml", "--rate", "2/s", *lengths).out


@pytest.mark.parametrize(
    ("errors", "doubt"),
    [
        ("{e2e_p50: 0.01}", "TTFT was never checked"),
        ("{e2e_p50: 0.01, ttft_p50: 0.1, ttft_p99: 0.8}", "P99 is 80% off"),
    ],
)
def test_a_rule_that_the_fit_cannot_vouch_for_is_unproven(simulate, errors, doubt):
    result = simulate(
        "--rate", "1/s", *ONE_SECOND, "--sla", "ttft p99 <= 1s", profile=SLOTS + POOR.replace("{tpot_p50: 0.4}", errors)
    )
    assert (result.status, doubt in result.out) == (3, True)


def test_a_slight_overload_never_passes_and_a_heavy_stable_load_does(simulate):
    over, under = (simulate("--rate", rate, *ONE_SECOND, "--sla", "ttft p99 <= 2min") for rate in ("10.4/s", "9.6/s"))
    assert (over.status, "Overloaded" in over.out, under.status) == (3, True, 0)
