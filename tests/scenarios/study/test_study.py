import pytest

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import Document
from tokenplan.scenarios.profile import UNLIMITED, load_profile
from tokenplan.scenarios.study.failures import Loss
from tokenplan.scenarios.study.study import Study

STUDY = """\
format: 1
name: Support chat
model: meta-llama/Llama-3.1-8B-Instruct
workload:
  input_tokens: {median: 1000, p99: 4000}
  output_tokens: 250
sla: [ttft p99 <= 500ms, tpot p99 <= 30ms]
traffic:
  mean_rate: 40/s
  shape: business-day
  peak_to_mean: 2.5
  bursts: {height: 1.5, length: 60s, every: 1h}
  gap_cv: 1
fleet:
  zones: 3
  survive: 1 zone
candidates:
  h100:
    url: https://h100.example.com/v1
    devices_per_replica: 1
    price: {rent: 3.20/h per device, devices_per_node: 8}
  mi300x:
    launch: {engine: vllm, platform: rocm, container: true}
    price: {rent: 2.40/h}
  hosted:
    model: llama-3.1-8b
    price: {per_million: {input: 0.10, cached: 0.05, output: 0.30}}
"""
PROFILE = """\
format: 1
step: {base: 12ms, per_prefill_token: 50us, per_decode_sequence: 30us, per_kv_token: 25ns}
ingress: 5ms
max_batch: 256
token_budget: 2048
kv_tokens: 400000
"""
URL = "https://h100.example.com/v1"
SECRET = "sk-9f8e7d6c"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        path = tmp_path / "study.yaml"
        path.write_bytes(text.encode(encoding))
        return Document(path).parse(Study)

    return read


@pytest.fixture
def refusal(read, tmp_path):
    def refusal(text):
        with pytest.raises(InputError) as caught:
            read(text)
        return str(caught.value).removeprefix(f"{tmp_path}/")

    return refusal


def test_the_example_study_is_read_in_base_units(read):
    study = read(STUDY)
    assert [(rule.metric, rule.limit_s) for rule in study.sla] == [("ttft", 0.5), ("tpot", 0.03)]
    assert (study.workload.input_tokens.p99, study.workload.output_tokens.median) == (4000, 250)
    assert study.traffic.mean_rate == 40
    assert study.traffic.bursts.mean_multiplier == pytest.approx((59 + 1.5) / 60)
    assert study.candidates["h100"].price.rent.per_month == pytest.approx(2336)
    assert [candidate.is_live for candidate in study.candidates.values()] == [True, True, False]
    assert study.model_of("hosted") == "llama-3.1-8b"


@pytest.mark.parametrize(
    ("old", "new", "start"),
    [
        ("mean_rate", "meanrate", '9: unknown key "meanrate"; did you mean "mean_rate"?'),
        ("length:", "lenght:", '12: unknown key "lenght"; did you mean "length"?'),
        ("40/s", "40", '9: traffic.mean_rate: "40" needs a unit'),
        (" 40/s", "", "9: traffic.mean_rate: this key is required"),
        ("  mean_rate: 40/s\n", "", "8: traffic.mean_rate: this key is required"),
        ("60s", "60", '12: traffic.bursts.length: "60" needs a unit'),
        ("60s", "2h", "12: traffic.bursts.length: must be shorter"),
        ("30ms", "30", '7: sla: "30" needs a unit'),
        ("p99: 4000", "p99: 400", "5: workload.input_tokens.p99: must be at least the median"),
        ("median: 1000", "median: 1.000", "5: workload.input_tokens.median: expected a whole number"),
        ("business-day", "businessday", '10: traffic.shape: "businessday" is neither a shape nor a file; did you'),
        ("business-day", "~nobody-here/a.csv", '10: traffic.shape: "~nobody-here/a.csv" starts with a home folder'),
        ("business-day", "flat", "11: traffic.peak_to_mean: a flat shape has no peak"),
        ("zones: 3", "zones: 1", "16: fleet.survive: surviving 1 zone needs more zones"),
        ("3.20/h per device", "3.20/h", "21: candidates.h100.price.rent: more than one device"),
        (f"    url: {URL}\n", "", "18: candidates.h100: give exactly one of url"),
        ("mi300x:", "h100:", '22: "h100" is given twice'),
        ("  zones", "\tzones", "15: not valid YAML"),
        ("format: 1", "format: 2", "1: format: this tokenplan reads format 1"),
    ],
)
def test_a_mistake_is_named_by_file_line_and_cause(refusal, old, new, start):
    assert refusal(STUDY.replace(old, new)).startswith(f"study.yaml:{start}")


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("cp1252", "\r\n"), ("utf-8", "\r")]
)
def test_any_editor_gives_the_same_study(read, encoding, newline):
    text = STUDY.replace("Support chat", "Café")
    assert read(text.replace("\n", newline), encoding) == read(text)


@pytest.mark.parametrize("name", ["no", "1.10", "team \U0001f469\u200d\U0001f4bb"])
def test_a_name_stays_as_it_was_typed(read, name):
    assert name in read(STUDY.replace("mi300x", name)).candidates


def test_paths_count_from_the_study_file(read, tmp_path):
    study = read(STUDY.replace(f"url: {URL}", "results: runs/monday"))
    assert study.candidates["h100"].results == (tmp_path / "runs/monday",)


def test_a_candidate_overrides_only_the_fleet_keys_it_gives(read):
    study = read(STUDY.replace("devices_per_replica: 1", "fleet: {survive: 2 nodes}"))
    assert (study.fleet_of("h100").zones, study.fleet_of("h100").survive) == (3, Loss(2, "node"))
    assert study.fleet_of("mi300x").survive == Loss(1, "zone")


def test_own_keys_win_over_merged_ones(read):
    text = STUDY.replace("price: {rent: 3", "price: &first {rent: 3").replace("2.40/h}", "2/h per node, <<: *first}")
    price = read(text).candidates["mi300x"].price
    assert (price.rent.per_month, price.devices_per_node) == (1460, 8)


def test_missing_bursts_are_warned_of(read):
    assert "bursts" not in str(read(STUDY).traffic.warnings)
    assert "bursts" in str(read(STUDY.replace("bursts:", "# bursts:")).traffic.warnings)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("", "it is empty", id="empty"),
        pytest.param("PK\x03\x04\0\0", "not a text file", id="binary"),
        pytest.param("#" * 2**20 + "\n", "limit of 1 MB", id="large"),
        pytest.param("a: " + "[" * 30 + "]" * 30, "20 levels", id="deep"),
        pytest.param("a: " + "{a: " * 1000 + "}" * 1000, "20 levels", id="deeper than the parser's stack"),
        pytest.param("a: &a [*a]", "20 levels", id="circular"),
        pytest.param(f"a: &a [{'x,' * 300}]\nb: [{'*a,' * 300}]", "50,000 values", id="aliases"),
    ],
)
def test_files_beyond_the_limits_are_refused(refusal, text, cause):
    assert cause in refusal(text)


def test_a_missing_file_is_bad_input(tmp_path):
    with pytest.raises(InputError, match=r"absent\.yaml: cannot read it"):
        Document(tmp_path / "absent.yaml")


@pytest.mark.parametrize("url", [f"https://me:{SECRET}@h100.example.com/v1", f"{URL}?key={SECRET}"])
def test_a_secret_in_a_url_is_used_but_never_shown(read, url):
    study = read(STUDY.replace(URL, url))
    assert study.candidates["h100"].url == url
    assert study.model_dump()["candidates"]["h100"]["url"] == URL
    assert SECRET not in study.model_dump_json() + repr(study)


@pytest.mark.parametrize(
    "line",
    [
        f"url: htps://me:{SECRET}@h100.example.com/v1",
        f"url: https://me:{SECRET}/x@h100.example.com/v1",
        f'url: "{URL}?key={SECRET}" oops',
        f"api_key_env: {SECRET}",
        f"api_key: {SECRET}",
        f"fleet: {{api_key_env:{SECRET}}}",
    ],
)
def test_a_misplaced_secret_reaches_no_message(refusal, line):
    message = refusal(STUDY.replace(f"url: {URL}", line))
    assert message.startswith("study.yaml:19: ")
    assert SECRET not in message


def profile_of(tmp_path, text):
    (tmp_path / "profile.yaml").write_text(text)
    return load_profile(tmp_path / "profile.yaml")


def test_a_profile_becomes_whole_numbers_and_survives_saving(tmp_path):
    profile = profile_of(tmp_path, PROFILE)
    engine = profile.engine
    assert (engine.base_ps, engine.per_kv_token_ps, engine.ingress_ns) == (12 * 10**9, 25_000, 5 * 10**6)
    assert profile_of(tmp_path, profile.to_yaml()).engine == engine


def test_omitted_costs_are_zero_and_omitted_limits_absent(tmp_path):
    engine = profile_of(tmp_path, "step: {base: 1ms}").engine
    assert (engine.per_prefill_token_ps, engine.max_batch, engine.kv_tokens) == (0, UNLIMITED, UNLIMITED)


def test_a_count_with_a_thousands_point_is_not_read_as_a_small_one(tmp_path):
    with pytest.raises(InputError, match=":6: kv_tokens: expected a whole number"):
        profile_of(tmp_path, PROFILE.replace("400000", "400.000"))
