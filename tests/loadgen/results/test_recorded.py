import tracemalloc

import numpy as np
import pytest

from tests.synthetic import record, recorded
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.loadgen.results.summary import summarize
from tokenplan.scenarios.sla import parse_rule


def test_pooled_gaps_agree_with_numpy_and_misses_are_exact():
    gaps_us = np.random.default_rng(0).lognormal(10, 1, (300, 200)).astype(int)
    batches = [[record(gaps_us=tuple(row.tolist()))] for row in gaps_us]
    rules = [parse_rule("itl p99 <= 200ms")]
    summary = summarize(Recorded.from_records(recorded([]).stage, batches, rules), rules, "measured")
    exact_us = np.quantile(gaps_us, 0.99, method="inverted_cdf")
    assert exact_us <= summary.itl_ms.p99 * 1000 + 1e-6 <= exact_us * 1.0002
    assert summary.itl_ms.mean == pytest.approx(gaps_us.mean() / 1000)
    assert summary.rules[0].misses == (gaps_us > 200_000).sum()


def test_what_is_kept_does_not_grow_with_the_answers_length():
    def kept_bytes(tokens):
        tracemalloc.start()
        stage = Recorded.from_records(recorded([]).stage, ([record(tokens=tokens)] * 10 for _ in range(200)), [])
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size / len(stage.rows)

    assert max(kept_bytes(2), kept_bytes(300)) < 200


def test_a_decode_step_is_timed_only_while_the_whole_batch_decodes():
    early = record(ttft_s=0.1, gaps_us=(500_000, 10_000, 10_000, 10_000))
    late = record(ttft_s=0.6, gaps_us=(10_000, 10_000, 10_000, 4_000))
    stage = recorded([early, late], purpose="decode", concurrency=2, decoding_s=(0.6, 0.63))
    assert summarize(stage, [], "measured").itl_ms.mean == 10
