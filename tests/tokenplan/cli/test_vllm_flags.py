import pytest

from tokenplan.cli.main import execute
from tokenplan.commands import endpoints
from tokenplan.scenarios.errors import InputError


@pytest.fixture
def loads_of(monkeypatch):
    """Gives the loads that `bench` would hold for some flags, and sends nothing."""

    def loads_of(flags):
        held = []

        def stop(subject, loads, progress):
            held.extend(loads)
            raise InputError("stopped")

        monkeypatch.setattr(endpoints, "bench", stop)
        execute(["bench", "--url", "http://127.0.0.1:1", *flags.split()])
        return [(load.concurrency, load.rate, load.max_in_flight, load.requests) for load in held]

    return loads_of


@pytest.mark.parametrize(
    ("flags", "load"),
    [
        ("--num-prompts 50 --max-concurrency 8", (8, None, None, 50)),
        ("--num-prompts 50 --max-concurrency 8 --request-rate inf", (8, None, None, 50)),
        ("--num-prompts 50 --request-rate inf", (50, None, None, 50)),
        ("--num-prompts 50 --request-rate 2.500", (None, 2.5, None, 50)),
        ("--request-rate 120/min --max-concurrency 8", (None, 2, 8, None)),
        ("--rate 5/s --max-concurrency 8", (None, 5, 8, None)),
    ],
)
def test_vllms_flags_give_the_load_that_they_give_there(loads_of, flags, load):
    assert loads_of(flags) == [load]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--num-prompts 5 --requests 6", "--num-prompts: is another name for --requests"),
        ("--request-rate inf", "give --num-prompts or --max-concurrency"),
        ("--request-rate 0", "--request-rate: "),
    ],
)
def test_flags_that_give_no_one_load_are_refused(loads_of, flags, said, capsys):
    assert loads_of(flags) == []
    assert said in capsys.readouterr().err
