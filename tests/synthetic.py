"""Records and stages whose truth is known, made without a server."""

import numpy as np

from tokenplan.loadgen.results.folder import Facts
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.scenarios.records.stages import Stage
from tokenplan.scenarios.sla import parse_rule
from tokenplan.scenarios.workload.traffic import Traffic
from tokenplan.scenarios.workload.workload import Workload
from tokenplan.simulator.kernel.simulation import closed_loop
from tokenplan.simulator.replica.tally import Model
from tokenplan.simulator.traffic.demand import Demand

BURSTS = {"height": 2, "length": "60s", "every": "10min"}
FACTS = Facts(
    candidate="a",
    model="m",
    url=None,
    protocol="openai-chat",
    engine=None,
    evidence="emulated",
    started="2026-01-01T00:00:00+00:00",
    tokenplan="0",
    workload="",
    workload_signature="",
    request_fields=(),
)


def lengths_of(input_tokens, output_tokens):
    return Workload.model_validate({"input_tokens": input_tokens, "output_tokens": output_tokens}).lengths


def demand(**traffic):
    return Demand.from_traffic(Traffic.model_validate(traffic))


def slots(count, rule):
    """Each request holds one slot for a second."""
    return Model(Profile(step={"base": "50ms"}, max_batch=count), lengths_of(1, 20), [parse_rule(rule)], 0)


def record(start_s=0.0, ttft_s=0.1, gap_s=0.01, tokens=5, **more):
    fields = {
        "start_s": start_s,
        "ended_s": (ttft_s or 0) + gap_s * (tokens - 1),
        "outcome": "ok",
        "ttft_s": ttft_s,
        "gaps_us": (round(gap_s * 1e6),) * (tokens - 1),
        "asked_input_tokens": 10,
        "asked_output_tokens": tokens,
        "input_tokens": 10,
        "output_tokens": tokens,
    }
    return RequestRecord(**fields | more)


def recorded(records, opens_s=0.0, closes_s=1e6, rules=(), **more):
    fields = {"purpose": "timed", "concurrency": 1, "opens_s": opens_s, "closes_s": closes_s, "duration_s": closes_s}
    return Recorded.from_records(Stage(**fields | more), [records], rules)


def closed_stage(profile, lengths, users, requests, seed=0, **more):
    """What a client with no noise would record of this profile."""
    drawn = lengths.draw(requests + 3 * users, np.random.default_rng([seed, users]))
    round_s = closed_loop(profile.engine, np.zeros(users), drawn).latencies_s("e2e").mean()
    rows = closed_loop(profile.engine, np.arange(users) * round_s / users, drawn).requests
    records = [
        record(
            start_s=arrival / 1e9,
            ttft_s=(first - arrival) / 1e9,
            gap_s=(last - first) / 1e9 / max(outputs - 1, 1),
            tokens=outputs,
            input_tokens=inputs,
            asked_input_tokens=inputs,
        )
        for arrival, first, last, inputs, outputs in rows[
            ["arrival_ns", "first_ns", "last_ns", "input_tokens", "output_tokens"]
        ].tolist()
    ]
    return recorded(records, records[2 * users].start_s, records[-users].start_s, concurrency=users, **more)
