import pytest

from tests.synthetic import FACTS, record, recorded
from tokenplan.loadgen.results.folder import open_run
from tokenplan.scenarios.errors import InputError


@pytest.fixture
def measurement(tmp_path):
    with open_run(tmp_path) as folder:
        measurement = folder.measurement("../a b", "identity")
        measurement.save_facts(FACTS)
        log = measurement.new_stage()
        records = [record(), record(start_s=1, outcome="failed", error="naïve\nerror")]
        log.append(records)
        log.describe(recorded(records).stage, 2)
    assert measurement.path.parent == tmp_path / "measurements"
    return measurement


def test_a_stage_that_a_kill_left_open_is_read_but_proves_nothing(measurement):
    log = measurement.new_stage()
    log.describe(recorded([], closes_s=0).stage)
    log.append([record(start_s=3)] * 400)
    with log.path.open("a") as file:
        file.write('{"start_s": 0.1, "end')
    whole, killed = measurement.stages([])
    assert [whole.causes[cause] for cause in whole.rows["cause"]] == ["", "naïve\nerror"]
    assert (len(killed.judged), killed.stage.cut_short) == (400, True)
    assert "killed" in killed.stage.invalid
    assert measurement.new_stage().path.name == "stage-003.jsonl"


def test_lost_records_are_noticed(measurement):
    log = measurement.path / "stage-001.jsonl"
    log.write_text(log.read_text().splitlines()[0])
    with pytest.raises(InputError, match="1 of its 2 records"):
        measurement.stages([])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("report.html", "mine", "would be overwritten"),
        ("run.json", '{"format": 9, "kind": "tokenplan run"}', "upgrade"),
    ],
)
def test_what_is_not_ours_is_left_alone(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message), open_run(tmp_path):
        pass
    assert (tmp_path / name).read_text() == content


def test_two_runs_do_not_share_a_folder(tmp_path):
    with open_run(tmp_path), pytest.raises(InputError, match="another tokenplan"), open_run(tmp_path):
        pass
