import math

import numpy as np
import pytest

from tokenplan.scenarios.workload.workload import Workload

SPREAD = {"median": 1000, "p99": 4000}


def traced(path, rows, **more):
    path.write_text("input_tokens,output_tokens\n" + rows)
    return Workload(trace=path, **more)


def test_lengths_follow_the_log_normal_through_median_and_p99():
    lengths = Workload(input_tokens=SPREAD, output_tokens=250).lengths
    sigma = math.log(4) / 2.32635
    assert np.percentile(lengths.input_tokens, [50, 99], method="hazen") == pytest.approx([1000, 4000], rel=0.002)
    assert lengths.input_tokens.mean() == pytest.approx(1000 * math.exp(sigma**2 / 2), rel=0.002)
    assert set(lengths.output_tokens) == {250}


def test_a_maximum_cuts_the_tail():
    assert Workload(input_tokens=SPREAD | {"max": 4096}, output_tokens=1).lengths.input_tokens.max() == 4096


def test_prompt_and_answer_lengths_are_independent():
    lengths = Workload(input_tokens=SPREAD, output_tokens=SPREAD).lengths
    assert abs(np.corrcoef(lengths.input_tokens, lengths.output_tokens)[0, 1]) < 0.1


def test_a_draw_keeps_pairs_and_uses_each_before_repeating_one(tmp_path):
    population = traced(tmp_path / "a.csv", "".join(f"{n},{n * 10}\n" for n in range(1, 21))).lengths
    drawn = population.draw(45, np.random.default_rng(1))
    assert len(drawn) == 45
    assert (drawn.output_tokens == drawn.input_tokens * 10).all()
    assert sorted(drawn.input_tokens[:20]) == sorted(drawn.input_tokens[20:40]) == list(range(1, 21))


def test_a_trace_is_scaled_and_its_empty_requests_are_reported(tmp_path):
    workload = traced(tmp_path / "a.csv", "1000,2\n500,0\n2000,40\n", scale=0.1)
    assert (workload.lengths.input_tokens.tolist(), workload.lengths.output_tokens.tolist()) == ([100, 200], [1, 4])
    assert workload.warnings[0].startswith("1 rows")


def test_the_signature_follows_the_lengths_and_not_the_file(tmp_path):
    first = traced(tmp_path / "a.csv", "1,2\n3,4\n").signature
    assert traced(tmp_path / "b.csv", "3,4\n1,2\n").signature == first
    assert traced(tmp_path / "c.csv", "1,4\n3,2\n").signature != first
