"""A mistake gets one line that names its cause, and its own exit status."""

import zipfile
from pathlib import Path

import pytest

from tests.mock_server import MockServer

SECRET = "sk-very-secret-123"


def test_a_server_that_is_down(cli, study, dead_url):
    assert f"cannot reach {dead_url}" in cli("run", study({"a": {"url": dead_url}}), "-o", "out").message(4)
    result = cli("bench", "--url", dead_url, "--json")
    assert result.json["error"] in result.message(4)


@pytest.mark.parametrize(
    ("behaviour", "candidate", "status", "message"),
    [
        ({}, {"model": "mokc"}, 4, 'does not serve the model "mokc"; it serves mock'),
        ({"key": "right"}, {}, 4, "wants an API key"),
        ({"context": 25}, {}, 2, "refused a prompt of 30 tokens"),
        ({"cut_prompts_at": 21}, {}, 2, "silently cut a prompt of 30 tokens to 21"),
        ({}, {"api_key_env": "UNSET_KEY"}, 2, "UNSET_KEY"),
        ({}, {"modle": "mock"}, 2, 'unknown key "modle"; did you mean "model"?'),
    ],
)
def test_a_study_that_does_not_suit_its_server(cli, study, behaviour, candidate, status, message):
    with MockServer(**behaviour) as server:
        assert message in cli("run", study({"a": {"url": server.url} | candidate}), "-o", "out").message(status)


def test_a_wrong_path(cli):
    with MockServer() as server:
        assert "usually ends in /v1" in cli("bench", "--url", server.url + "2", "--model", "mock").message(4)


def test_a_wrong_key_is_named_and_never_shown(cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    with MockServer(key="right") as server:
        line = cli("bench", "--url", server.url, "--model", "mock").message(4)
    assert "refused the key in OPENAI_API_KEY" in line
    assert SECRET not in line


def test_secrets_reach_no_output_of_a_run(cli, study, monkeypatch):
    monkeypatch.setenv("MY_KEY", SECRET)
    with MockServer(key=SECRET) as server:
        candidates = {"a": {"url": f"{server.url}?key={SECRET}", "api_key_env": "MY_KEY"}}
        candidates["a"] |= {"headers": {"X-Odd": SECRET}, "extra_body": {"auth": {"api_key": SECRET}}}
        result = cli(
            "run",
            study(candidates, sla=["ttft p50 <= 5s"], search={"max_concurrency": 1, "time_budget": "5s"}),
            "-o",
            "out",
        )
    assert result.status == 0
    saved = [path.read_text(errors="replace") for path in Path("out").rglob("*") if path.is_file()]
    with zipfile.ZipFile("out/report.xlsx") as book:
        saved += [book.read(name).decode() for name in book.namelist()]
    assert not any(SECRET in text for text in [result.out, result.err, *saved])
    assert SECRET not in cli("check", "study.yaml", f"http://me:{SECRET}@127.0.0.1/v1?key={SECRET}").message(2)


def test_an_unusable_folder_is_found_before_any_request(cli, study):
    Path("file").touch()
    with MockServer() as server:
        assert "cannot write" in cli("run", study({"a": {"url": server.url}}), "-o", "file/out").message(2)
    assert server.connections == 0


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--rate 5", "needs a unit"),
        ("--duration 30", "--duration"),
        ("--concurrency 0", "--concurrency"),
        ("--concurrency 1 8", "commas"),
        ("--concurrency 1 --rate 5/s", "not both"),
        ("--sla fast", "not an SLA rule"),
        ("--concurency 2", "--concurrency"),
    ],
)
def test_wrong_flags(cli, dead_url, flags, named):
    assert named in cli("bench", "--url", dead_url, *flags.split()).message(2)


@pytest.mark.parametrize(
    ("launch", "status", "message"),
    [
        ({"max_model_len": 32}, 2, "beyond the context of 32"),
        ({"tensor_parallel_size": 2}, 2, "set devices_per_replica"),
        ({"executable": "no-such-vllm"}, 4, 'cannot find "no-such-vllm"'),
    ],
)
def test_a_launch_that_cannot_work_is_not_started(cli, study, launch, status, message):
    assert message in cli("run", study({"a": {"launch": {"engine": "vllm"} | launch}}), "-o", "out").message(status)


def test_init_writes_a_sound_study_and_overwrites_nothing(cli):
    assert cli("init").status == 0
    assert cli("plan", "study.yaml", "-o", "out", "--json").json["candidates"][0]["reason"].startswith("not measured")
    Path("study.yaml").write_text("mine")
    assert "exists already" in cli("init").message(2)
    assert Path("study.yaml").read_text() == "mine"


def test_check_probes_every_candidate_and_sends_no_load(cli, study, dead_url):
    with MockServer() as server:
        path = study({"down": {"url": dead_url}, "up": {"url": server.url}})
        result = cli("check", path, "--json")
        assert len(server.prompts) < 10
        assert "Estimate:" in cli("check", path).out
    down, up = result.json["candidates"]
    assert (result.status, down["ok"], up["ok"]) == (4, False, True)
    assert up["estimate"]["input_tokens"][0] == 30 * up["estimate"]["requests"][0] > 30 * 299
