import random

from tokenplan.scenarios.profile import Profile
from tokenplan.servers.emulator.scheduler import Scheduler
from tokenplan.servers.emulator.sequence import Sequence

# Prompt tokens show in the thousands of a step's microseconds, and decoding sequences in the units.
COUNTING = {"per_prefill_token": "1ms", "per_decode_sequence": "1us"}


def queued(lengths, step=COUNTING, **limits):
    scheduler = Scheduler(Profile(step=step, **limits).engine)
    scheduler.waiting.extend(Sequence(*pair) for pair in lengths)
    return scheduler


def steps(scheduler):
    """Returns each step's length in microseconds, and a letter for each sequence that got a token."""
    names = dict(zip(scheduler.waiting, "abc", strict=False))
    taken = []
    while (scheduler.running or scheduler.waiting) and len(taken) < 100:
        length_ns, yielding = scheduler.schedule()
        scheduler.complete(yielding)
        taken.append((length_ns / 1000, "".join(names[sequence] for sequence in yielding)))
    return taken


def test_a_step_takes_the_sum_of_its_costs():
    step = {"base": "12ms", "per_prefill_token": "50us", "per_decode_sequence": "30us", "per_kv_token": "25ns"}
    assert steps(queued([(1000, 3), (200, 2)], step)) == [
        (72_000, "ab"),  # 12,000 + 1,200 × 50
        (12_090.05, "ab"),  # 12,000 + 2 × 30 + (1,001 + 201) × 0.025
        (12_055.05, "a"),  # 12,000 + 30 + 1,002 × 0.025
    ]


def test_prompts_get_the_budget_that_decoding_leaves_in_order_of_arrival():
    assert steps(queued([(4, 3), (20, 1), (5, 1)], token_budget=10)) == [
        (10_000, "a"),  # all of a, 6 of b
        (9_001, "a"),  # 9 of b
        (9_001, "ab"),  # the last 5 of b, 4 of c
        (1_000, "c"),
    ]


def test_a_full_batch_makes_the_next_request_wait():
    assert steps(queued([(1, 2), (2, 3), (4, 1)], max_batch=2)) == [(3_000, "ab"), (2, "ab"), (4_001, "bc")]


def test_the_newest_sequence_is_preempted_and_recomputes_all_it_had():
    assert steps(queued([(4, 4), (4, 4), (5, 1)], kv_tokens=12)) == [
        (8_000, "ab"),
        (2, "ab"),  # 6 + 6 tokens fill the memory
        (1, "a"),
        (1, "a"),
        (6_000, "b"),  # its prompt and its two tokens, ahead of c
        (1, "b"),
        (5_000, "c"),
    ]


def test_a_cancelled_sequence_gives_up_its_place():
    scheduler = queued([(1, 50), (2, 50), (4, 1)], max_batch=1)
    first, second, _ = scheduler.waiting
    scheduler.complete(scheduler.schedule()[1])
    scheduler.cancel(first)
    scheduler.cancel(second)
    assert steps(scheduler) == [(4_000, "a")]


def test_every_limit_holds_and_every_request_ends_under_pressure():
    rng = random.Random(1)
    lengths = [(rng.randint(1, 80), rng.randint(1, 60)) for _ in range(200)]
    scheduler = queued(lengths, max_batch=6, token_budget=32, kv_tokens=300)
    sequences = list(scheduler.waiting)
    prefilled = 0
    for _ in range(10_000):
        length_ns, yielding = scheduler.schedule()
        prompt_tokens, decoding = divmod(length_ns // 1000, 1000)
        prefilled += prompt_tokens
        assert prompt_tokens + decoding <= 32
        assert len(scheduler.running) <= 6
        assert sum(sequence.context for sequence in scheduler.running) + len(yielding) <= 300
        scheduler.complete(yielding)
    assert [sequence.generated for sequence in sequences] == [output for _, output in lengths]
    assert prefilled > sum(prompt for prompt, _ in lengths), "nothing was preempted"
