import msgspec
import pytest

from tests.synthetic import record, recorded
from tokenplan.loadgen.results.summary import summarize
from tokenplan.report.sections import telemetry as report
from tokenplan.scenarios.records.stages import StageSummary
from tokenplan.scenarios.records.telemetry import Counted, DeviceFigures, EngineFigures, Gauge, Telemetry
from tokenplan.servers.audit.fallbacks import audit_lines

# Ten requests of 10 tokens in and 5 out, each of which waited 400 ms in the client and 100 ms for its first token.
RECORDS = [record(start_s=n, ttft_s=0.5, queued_s=0.4) for n in range(10)]
AGREES = {"requests": 10, "input_tokens": 100, "output_tokens": 50, "mean_ttft_ms": 98, "mean_e2e_ms": 139}


def summary(records=RECORDS, **telemetry):
    return summarize(recorded(records, closes_s=10, telemetry=Telemetry(**telemetry)), (), "measured")


def test_our_account_leaves_out_the_wait_inside_the_client():
    stage = summary(by_server=Counted(**AGREES))
    assert msgspec.structs.astuple(stage.telemetry.by_client) == pytest.approx((10, 100, 50, 100, 140))
    assert stage.warnings == []
    assert msgspec.json.decode(msgspec.json.encode(stage), type=StageSummary) == stage


@pytest.mark.parametrize(
    ("server", "warning"),
    [
        ({"requests": 14, "output_tokens": 70}, "ended 14 requests and we sent 10, so it had other traffic"),
        ({"output_tokens": 25}, "counted 25 output tokens and we received 50"),
        ({"input_tokens": 120}, "counted 120 input tokens and we sent 100"),
        ({"mean_ttft_ms": 20}, "Mean TTFT was 100 ms by our clock and 20 ms by the server's. The rest went"),
        ({"mean_e2e_ms": 900}, "Mean E2E was 140 ms by our clock and 900 ms by the server's. It may time"),
    ],
)
def test_a_server_that_disagrees_gets_one_warning(server, warning):
    [said] = summary(by_server=Counted(**AGREES | server)).warnings
    assert warning in said


@pytest.mark.parametrize(("tokens", "warns"), [(150, False), (160, True)])
def test_an_abandoned_request_may_have_gone_on_to_its_asked_length_only(tokens, warns):
    records = [*RECORDS, record(start_s=11, outcome="unfinished", asked_output_tokens=100)]
    warnings = summary(records, by_server=Counted(output_tokens=tokens, mean_e2e_ms=9000)).warnings
    assert ["other traffic" in warning for warning in warnings] == [True] * warns


def test_preemptions_throttling_and_earlier_requests_are_warned_of():
    before, preempted, throttled = summary(
        engine=EngineFigures(server="vLLM", preemptions=3, busy_before=2),
        devices=DeviceFigures(source="NVML", count=1, throttle_causes=("power cap",), throttled_share=0.4),
    ).warnings
    assert "before the stage began: 2" in before
    assert "Preemptions: 3" in preempted
    assert "throttled by power cap in 40%" in throttled
    healthy = {"engine": EngineFigures(server="vLLM", preemptions=0, busy_before=0)}
    assert summary(**healthy, devices=DeviceFigures(source="NVML", count=1, throttle_causes=())).warnings == []


def test_sheets_show_what_is_known_and_nothing_else():
    stage = summary(
        engine=EngineFigures(server="TGI", queue=Gauge(1.25, 4), preemptions=0),
        devices=DeviceFigures(
            source="NVML", count=2, mean_power_w=600, power_from="energy counter", throttle_causes=()
        ),
        notes=("a note",),
    )
    bare = summarize(recorded(RECORDS), (), "imported")
    shown = [
        dict(zip(sheet.headings[2:], *(row[2:] for row in sheet.rows), strict=True))
        for sheet in report.sheets([stage, bare])
    ]
    assert shown == [{"Queued": "1.2 (4)", "Preemptions": "0"}, {"Power W": "600", "J/token": "120", "Throttled": "no"}]
    assert "2 devices drew 600 W, or 120 J for each output token" in report.energy(stage)
    assert (report.sheets([bare]), report.energy(bare), report.notes([stage, stage])) == ([], None, ["a note"])


def test_an_audit_in_words():
    unknown = audit_lines(["hello"])
    partial = audit_lines(["load_tensors: offloaded 3/9 layers to GPU"])
    assert "not audited" in report.audit_sentence(unknown)
    assert "not audited" in report.audit_sentence(None)
    assert "the llama.cpp log shows 1 (on the CPU). There may be more" in report.audit_sentence(partial)
    assert report.audit_sheet(unknown) is None
    assert report.audit_sheet(partial).rows == [
        ["Only 3 of 9 layers are on the GPU.", "1", "1", "load_tensors: offloaded 3/9 layers to GPU"]
    ]
