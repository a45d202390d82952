import pytest

from tests.tokenplan.conftest import SMALL


def test_a_stage_holds_the_engines_own_figures_and_they_agree_with_ours(cli, emulator):
    url = emulator("step: {base: 40ms}\nmax_batch: 2\nkv_tokens: 1000\n")
    outcome = cli("bench", "--url", url, *SMALL, "--concurrency", 5, "--requests", 30, "--json")
    telemetry = outcome.json["stages"][0]["telemetry"]
    engine, ours, theirs = telemetry["engine"], telemetry["by_client"], telemetry["by_server"]
    assert (engine["running"]["peak"], engine["busy_before"], telemetry["devices"]) == (2, 0, None)
    assert 1 <= engine["queue"]["peak"] <= 3
    assert 0.08 <= engine["kv_share"]["peak"] <= 0.09  # two sequences of 40 to 45 tokens
    assert (theirs["requests"], theirs["input_tokens"], theirs["output_tokens"]) == (30, 1200, 150)
    assert ours == pytest.approx(theirs, rel=0.5)
