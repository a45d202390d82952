"""Which variants a race measures to the end, and what it predicts of them."""

from types import SimpleNamespace

import pytest

from benchmarks.searching.replica import SimulatedReplica
from tokenplan.inputs.case import case_of
from tokenplan.inputs.study_file import load_study
from tokenplan.measure import race as racing
from tokenplan.measure.race import Form, Promise, promise_of, race, races_among
from tokenplan.scenarios.profile import Profile

STAGES = [("bracket", None), ("bracket", None), ("confirm", None), ("decode", None), ("confirm", 2.0)]


class Variant:
    """It is predicted to serve `looks`, give or take `error`, and `truly` once its batch is proven."""

    def __init__(self, name, looks, truly=None, error=0.01, cost=None, proves=True, starts=True):
        self.name = name
        self.rates = looks, truly or looks
        self.error, self.cost, self.proves, self.starts = error, cost, proves, starts
        self.done = 0
        self.dropped = None

    def go_on(self, wants):
        while self.starts and self.done < len(STAGES):
            purpose, rate = STAGES[self.done]
            if not wants(SimpleNamespace(purpose=purpose, rate=rate)):
                break
            self.done += 1
        return self.starts

    def promise(self):
        rate = self.rates[self.done >= 3]
        error = self.error + (0.25 if self.done < 2 else 0)
        forms = [Form(one, self.cost or 100 / one) for one in (rate, rate * (1 + error))]
        return Promise(*forms) if self.done else None

    def is_proven(self):
        return self.proves and self.done >= 3

    def drop(self, reason):
        self.dropped = reason


def stages_done(*variants):
    race(variants)
    return [variant.done for variant in variants]


def test_only_the_best_is_proven_and_the_hopeless_get_one_look():
    variants = [Variant("fair", 0.9), Variant("best", 1), Variant("poor", 0.5), Variant("tied", 0.99)]
    assert stages_done(*variants) == [2, 5, 1, 2]
    assert [variant.dropped is None for variant in variants] == [False, True, False, False]
    assert "could not beat best by 3%: it is predicted to serve 0.9 requests/s a device" in variants[0].dropped


@pytest.mark.parametrize(("truly", "stages"), [(1.2, 5), (0.8, 3)])
def test_a_doubtful_variant_is_judged_again_once_its_batch_is_proven(truly, stages):
    assert stages_done(Variant("leader", 1), Variant("doubtful", 0.95, truly, error=0.15)) == [5, stages]


def test_a_slower_device_that_needs_a_cheaper_fleet_is_not_dropped():
    assert stages_done(Variant("large", 1, cost=800), Variant("small", 0.7, cost=400))[1] == 5


def test_a_favourite_that_fails_leaves_the_race_to_the_next():
    assert stages_done(Variant("unproven", 1, proves=False), Variant("next", 0.95), Variant("last", 0.9)) == [5, 5, 2]
    assert stages_done(Variant("dead", 1, starts=False), Variant("next", 0.5)) == [0, 5]


def test_who_races(study, tmp_path):
    (tmp_path / "p.yaml").write_text("step: {base: 2ms}")

    def fields(sizes, only=None, **search):
        launch = {"engine": "emulator", "profile": "p.yaml", "max_num_seqs": sizes}
        file = load_study(study({"a": {"launch": launch}}, search=search))
        return races_among(file.study, file.chosen(only))

    assert fields([1, 2, 4])["a-seqs2"] == ["a-seqs1", "a-seqs2", "a-seqs4"]
    assert fields([1, 2]) == fields([1, 2, 4], tightest=True) == fields([1, 2, 4], ["a-seqs1"]) == {}


@pytest.fixture
def slow_replica(study):
    step = {"base": "16ms", "per_prefill_token": "45us", "per_decode_sequence": "50us", "per_kv_token": "20ns"}
    path = study(
        {"a": {"url": "http://127.0.0.1:1/v1"}},
        workload={"input_tokens": {"median": 1800, "p99": 6000}, "output_tokens": {"median": 270, "p99": 900}},
        sla=["ttft p99 <= 1s", "tpot p99 <= 35ms"],
        traffic={"mean_rate": "1/s", "shape": "flat"},
        search={},
    )
    return SimulatedReplica(path, "a", Profile(step=step, max_batch=64), seed=2)


def test_two_short_looks_predict_a_slow_replicas_limit_and_two_stages_then_prove_it(slow_replica):
    replica = slow_replica
    true_level, true_rate = replica.true_limits()
    replica.go_on(lambda load: load.purpose != "confirm")
    promise = promise_of(case_of(replica.search.file, "a"), replica.history, replica.facts)
    assert promise.likely.rate_per_device == pytest.approx(true_rate, rel=0.07)

    replica.go_on()
    history = replica.history
    assert [stage.purpose for stage in history.summaries] == ["bracket", "bracket", "confirm", "confirm"]
    assert replica.is_proven
    assert (history.limit.max_concurrency <= true_level, history.rate_limit.rate <= true_rate) == (True, True)
    assert history.spent_s() < 900


def test_a_limit_that_is_inferred_before_any_miss_does_not_count_against_a_variant(slow_replica, monkeypatch):
    replica = slow_replica
    replica.go_on(lambda load: not replica.history.summaries)
    profile = racing.fitted(replica.history, replica.history.stages, replica.facts, checked=True)
    fit = profile.fit.model_copy(update={"inferred": ("kv_tokens",)})
    cramped = profile.model_copy(update={"kv_tokens": 25_000, "fit": fit})
    monkeypatch.setattr(racing, "fitted", lambda *_, **__: cramped)
    promise = promise_of(case_of(replica.search.file, "a"), replica.history, replica.facts)
    assert promise.at_best.rate_per_device >= replica.true_limits()[1]
