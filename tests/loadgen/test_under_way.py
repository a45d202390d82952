import numpy as np
import pytest

from tokenplan.loadgen.under_way import UnderWay
from tokenplan.scenarios.workload.workload import Workload

E2E_S = 2
BLOCK = {"input_tokens": 100, "output_tokens": 10, "think_time": {"median": "5s", "p99": "2min"}}
LONG_TAILED = Workload.model_validate(BLOCK | {"turns": {"median": 4, "p99": 60}})


def requests_of(time_s, script):
    prompt = 0
    for turn in script.turns:
        prompt += turn.input_tokens
        yield time_s, prompt
        prompt += turn.output_tokens
        time_s += E2E_S + turn.think_s


def test_the_rate_and_the_prompts_are_the_workloads_from_the_first_minute():
    rng = np.random.default_rng(0)
    population = LONG_TAILED.population
    scripts = population.draw(1000, rng)
    rate = len(scripts) * population.mean_turns / 60
    new = list(zip(rng.uniform(0, 60, len(scripts)), scripts, strict=True))
    sessions = new + UnderWay(scripts, E2E_S, thinks=True).at_rate(rate, rng)
    prompts = [prompt for session in sessions for time_s, prompt in requests_of(*session) if time_s < 60]
    assert len(prompts) / 60 == pytest.approx(rate, rel=0.05)
    assert np.mean(prompts) == pytest.approx(population.lengths.input_tokens.mean(), rel=0.1)


def test_users_start_at_the_workloads_mean_prompt():
    rng = np.random.default_rng(0)
    firsts = UnderWay(LONG_TAILED.population.draw(1000, rng), E2E_S, thinks=False).of_users(3000, rng)
    mean_prompt = np.mean([script.turns[0].input_tokens for _, script in firsts])
    assert mean_prompt == pytest.approx(LONG_TAILED.lengths.input_tokens.mean(), rel=0.1)


def test_sessions_of_one_length_need_only_the_warm_up():
    scripts = Workload.model_validate(BLOCK | {"turns": 5}).population.draw(10, np.random.default_rng(0))
    assert not UnderWay(scripts, E2E_S, thinks=True).is_needed
