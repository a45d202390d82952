import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

from benchmarks.tables import PROFILES, planned_fleet, replayed_fleet, write_block
from tokenplan.cli.main import execute
from tokenplan.inputs.study_file import load_study
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.workload.traffic import Traffic
from tokenplan.scenarios.workload.workload import Workload
from tokenplan.simulator.traffic.demand import Demand


@pytest.fixture
def described(capsys):
    def described(*arguments):
        assert execute(["trace", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return described


def arrivals(rng, span_s, most, share):
    """By thinning, unlike the product's generator."""
    times_s = np.sort(rng.uniform(0, span_s, int(span_s * most)))
    return times_s[rng.random(len(times_s)) < share(times_s)]


def saved(path, rng, times_s, correlation=0.6, longer=1):
    scores = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], len(times_s)).T
    inputs = np.where(scores[0] > 0.8, 2500, 500) * np.exp(0.3 * scores[0]) * longer
    outputs = np.minimum(np.exp(4.6 + 0.7 * scores[1]), 400)
    columns = {"start_s": times_s, "input_tokens": np.ceil(inputs), "output_tokens": np.ceil(outputs)}
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def surges(path, rng):
    times_s = arrivals(rng, 900, 60, lambda t: np.where(t % 290 < 15, 1, 0.35))
    return saved(path, rng, times_s)


def clumps(path, rng):
    starts_s = arrivals(rng, 900, 2, np.ones_like)
    return saved(path, rng, np.repeat(starts_s, rng.geometric(0.1, len(starts_s))), -0.4)


def long_prompts_at_the_peak(path, rng):
    times_s = arrivals(rng, 900, 40, lambda t: 0.3 + 0.7 * np.sin(t * np.pi / 900) ** 2)
    return saved(path, rng, times_s, 0, np.where(np.abs(times_s - 450) < 150, 1.8, 1))


@pytest.mark.parametrize("make", [surges, clumps, long_prompts_at_the_peak])
def test_the_block_needs_the_fleet_that_a_replay_needs(tmp_path, make):
    trace = make(tmp_path / "trace.csv", np.random.default_rng(0))
    block = write_block(trace, tmp_path / "block.yaml")
    sla = ["ttft p99 <= 2s", "tpot p99 <= 100ms"]
    for profile in map(Profile.model_validate, PROFILES.values()):
        planned = planned_fleet(block, profile, sla)
        replayed = replayed_fleet(trace, profile, sla, planned)
        assert replayed >= 5
        assert abs(planned - replayed) <= max(1, 0.1 * replayed), (planned, replayed)


def test_a_log_and_its_block_have_the_figures_that_it_was_made_with(tmp_path, described):
    rng = np.random.default_rng(1)
    path = saved(
        tmp_path / "day.csv", rng, arrivals(rng, 2 * 86400, 0.6, lambda t: np.where(t % 86400 < 21600, 1, 0.2))
    )
    trace = described(path, "-o", tmp_path / "page.html")
    frame = pd.read_csv(path)
    assert (trace["requests"], trace["input_tokens"]["sum"]) == (len(frame), frame.input_tokens.sum())
    assert trace["daily_shape"] == pytest.approx([2.5] * 6 + [0.5] * 18, rel=0.08)
    seconds = np.bincount((frame.start_s - frame.start_s[0]).astype(int))[:-1]
    assert trace["burstiness"][0]["dispersion"] == pytest.approx(seconds.var() / seconds.mean(), rel=1e-3)
    spearman = stats.spearmanr(frame.input_tokens, frame.output_tokens).statistic
    assert trace["length_correlation"] == pytest.approx(spearman)
    block = yaml.safe_load(trace["study_block"])
    lengths, demand = Workload(**block["workload"]).lengths, Demand.from_traffic(Traffic(**block["traffic"]))
    assert stats.spearmanr(lengths.input_tokens, lengths.output_tokens).statistic == pytest.approx(spearman, abs=0.01)
    for column in ("input_tokens", "output_tokens"):
        assert getattr(lengths, column).mean() == pytest.approx(frame[column].mean(), rel=0.005)
    assert (demand.mean_rate, demand.busiest_rate(3600, 3600)) == pytest.approx((0.24, 0.6), rel=0.06)
    assert "Daily shape" in (tmp_path / "page.html").read_text()


def test_a_workload_without_a_correlation_keeps_its_signature_and_draws():
    plain = {"input_tokens": {"median": 1000, "p99": 4000}, "output_tokens": {"median": 200, "p99": 900, "max": 1000}}
    lengths = Workload(**plain).lengths
    assert (Workload(**plain).signature, int(lengths.input_tokens @ lengths.output_tokens)) == (
        "0aad5c354644d25f",
        293927866,
    )
    assert Workload(**plain, correlation=0.5).signature != Workload(**plain).signature


def test_the_public_traces_read_to_their_known_values(shared, described):
    names = ("AzureLLMInferenceTrace_conv.csv", "conversation_trace.jsonl", "servegen_m-small_rates.csv")
    azure, mooncake, rates = (described(shared / "data/traces" / name) for name in names)
    counts = [(one["requests"], one["input_tokens"]["sum"], one["output_tokens"]["sum"]) for one in (azure, mooncake)]
    assert counts == [(19_366, 22_361_870, 4_088_665), (12_031, 144_793_823, 4_122_048)]
    assert (azure["duration_s"], mooncake["duration_s"], rates["mean_rate"]) == pytest.approx(
        (3501.7, 3537, 1174.4), abs=0.05
    )
    assert (azure["busiest_minute_to_mean"], azure["gap_cv"]) == pytest.approx((1.53, 1.09), abs=0.005)
    assert mooncake["prefix_reuse"] == pytest.approx(0.366, abs=0.0005)
    assert (rates["busiest_minute_to_mean"], rates["gap_cv"], rates["input_tokens"]) == (None, None, None)
    demand = Demand.from_traffic(Traffic(**yaml.safe_load(rates["study_block"])["traffic"]))
    for peak in (rates["burstiness"][0]["busiest_to_mean"], demand.busiest_rate(600, 3600) / demand.mean_rate):
        assert peak == pytest.approx(3.30, abs=0.02)


def test_a_study_names_a_files_columns_and_warns_of_its_skipped_rows(tmp_path, capsys):
    rows = [f"{1000 * n},100,{'' if n == 7 else 10}" for n in range(301)]
    (tmp_path / "log.csv").write_text("\n".join(["when,a,b", *rows]))
    (tmp_path / "p.yaml").write_text("step: {base: 5ms}")
    study = tmp_path / "study.yaml"
    study.write_text(
        """model: m
workload:
  trace: &log {file: log.csv, time_unit: ms, columns: {time: when, input_tokens: a, output_tokens: b}}
sla: ttft p99 <= 1s
traffic: {shape: *log}
candidates: {a: {profile: p.yaml, price: {rent: 1/h}}}
"""
    )
    loaded = load_study(study)
    assert (loaded.forecast().mean_rate, loaded.study.workload.lengths.pair(0)) == (1, (100, 10))
    assert [note for note in loaded.warnings() if note.startswith("Skipped 1 row") and note.endswith("line 9.")]
    assert loaded.resolved_settings()["traffic"]["shape"]["time_unit"] == "ms"
    assert execute(["simulate", "--profile", str(tmp_path / "p.yaml"), "--trace", str(study), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["stages"][0]["requests"]["sent"] == 300
    assert "line 9" in result["warnings"][0]
    study.write_text(study.read_text().replace("{shape: *log}", "\n  shape:\n    file: log.csv\n    timeunit: ms"))
    with pytest.raises(InputError, match=r'study.yaml:8: unknown key "timeunit"; did you mean "time_unit"'):
        load_study(study)


def test_the_reuse_of_real_agents_is_what_their_ids_say(cli, shared):
    seen = 0
    for path in (shared / "data/sessions").iterdir():
        ids = [
            one for request in json.loads(gzip.decompress(path.read_bytes()))["requests"] for one in request["hash_ids"]
        ]
        seen += 64 * (len(ids) - len(set(ids)))
    trace = cli("trace", shared / "data/sessions", "--json", "-o", "page.html").json
    reuse = trace["reuse"]
    assert (trace["requests"], trace["input_tokens"]["sum"], reuse["sessions"]["count"]) == (199, 15_805_287, 6)
    assert reuse["by_cache_size"][-1]["hit_share"] == reuse["hit_share"] == pytest.approx(seen / 15_805_287)
    assert "Reuse by cache size" in Path("page.html").read_text()
