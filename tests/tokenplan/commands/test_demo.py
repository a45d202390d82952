from pathlib import Path

import pytest

from tokenplan.commands import demo
from tokenplan.scenarios.examples.shipped import shipped

pytestmark = pytest.mark.slow


def test_a_demo_out_of_time_says_unproven_writes_its_report_and_exits_0(cli):
    Path("out").mkdir()
    Path("out/demo-offline.yaml").write_text(shipped("demo-offline.yaml").replace("60s", "4s").replace("400/s", "10/s"))
    result = cli("demo-offline", "-o", "out", "--json")
    assert (result.status, result.json["verdict"]) == (0, "unproven")
    assert [candidate["evidence"] for candidate in result.json["candidates"]] == ["emulated"] * 2
    assert "unproven" in Path("out/report.html").read_text()


def test_a_failed_download_names_the_offline_demo(cli, monkeypatch, tmp_path):
    def no_network(*_, **__):
        raise OSError("no route to host")

    monkeypatch.setenv("TOKENPLAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("rattler.solve", no_network)
    monkeypatch.setattr("huggingface_hub.snapshot_download", no_network)
    result = cli("demo")
    assert result.status == 4
    assert "no route to host" in result.err
    assert "make demo-offline" in result.err


@pytest.mark.parametrize(("alone_s", "rule", "rate"), [(0.02, "80ms", "500/s"), (1.5, "6000ms", "7/s")])
def test_the_demos_sla_and_traffic_follow_the_machine(alone_s, rule, rate):
    text = demo.study_text(alone_s, 100)
    assert f"e2e p99 <= {rule}" in text
    assert f"mean_rate: {rate}" in text
