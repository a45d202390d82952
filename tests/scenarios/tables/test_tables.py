import csv
import gzip
import io
import json
import zipfile
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files import text
from tokenplan.scenarios.files.settings import Document
from tokenplan.scenarios.tables import builder as table_builder
from tokenplan.scenarios.tables.reader import read_table
from tokenplan.scenarios.tables.table_file import TableFile
from tokenplan.scenarios.traces.series import read_traffic

FIRST = datetime(2026, 3, 13, 23, 59, 0)
ROWS = [
    (FIRST + timedelta(seconds=s), i, o) for s, i, o in [(0, 1200, 30), (1.5, 374, 7), (90, 12_000, 1), (4000, 9, 2)]
]
NAMES = ["timestamp", "input_tokens", "output_tokens"]
FRAME = pd.DataFrame(ROWS, columns=NAMES)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
NESTED = [{"startTime": f"{t}Z", "usage": {"prompt_tokens": i, "completion_tokens": o}, "x": None} for t, i, o in ROWS]


def lines(header, row):
    return "\n".join([header, *(row(*each) for each in ROWS)])


def times(write, header="time"):
    return lines(f"{header};input_tokens;output_tokens", lambda t, i, o: f"{write(t)};{i};{o}")


def epoch(moment):
    return moment.replace(tzinfo=UTC).timestamp()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, **settings):
        (tmp_path / "log").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_traffic(TableFile(file=tmp_path / "log", **settings))

    return read


FORMS = {
    "csv": CLEAN,
    "tsv": CLEAN.replace(",", "\t"),
    "markdown": "```\n" + CLEAN.replace(",", " | ").replace("\n", "\n--- | --- | ---\n", 1) + "```\n",
    "bom, crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": ("Übersicht März\n\n" + CLEAN).encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "title with a column's name": "Date,2026-03-14\n" + CLEAN.replace("input_tokens", " Input Tokens "),
    "a duration beside the time": FRAME.assign(request_time=0.25).to_csv(index=False),
    "totals": CLEAN + ",,\nGrand total,13583,40\n",
    "unsorted": FRAME[::-1].to_csv(),
    "thousands": lines("time;Prompt tokens;Completion tokens", lambda t, i, o: f"{t};{i:,};{o}".replace(",", ".")),
    "date and time apart": lines("Date,Time,isl,osl", lambda t, i, o: f"{t:%d.%m.%Y,%H:%M:%S.%f},{i},{o}"),
    "epoch s": times(lambda t: str(epoch(t)).replace(".", ",")),
    **{f"epoch 1e{p}": times(lambda t, p=p: int(epoch(t) * 10) * 10 ** (p - 1)) for p in (3, 6, 9)},
    "offset": times(lambda t: t.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=-5.5))).isoformat()),
    "day first": times(lambda t: f"{t:%d/%m/%Y %H:%M:%S,%f}"),
    "month first": times(lambda t: f"{t:%m/%d/%y %I:%M:%S.%f %p}"),
    "words": times(lambda t: f"{t + timedelta(hours=1):%a, %d %b %Y %H:%M:%S.%f} CET"),
    "access log": times(lambda t: f"{t:%d/%b/%Y:%H:%M:%S.%f} +0000"),
    "serial": times(lambda t: epoch(t) / 86400 + 25569),
    "json": json.dumps(NESTED, indent=1),
    "json, wrapped": "// export\n" + json.dumps({"page": 1, "data": NESTED}),
    "json, by column": FRAME.to_json(date_format="iso"),
    "json, one after another": "\n".join(json.dumps(row, indent=2) for row in NESTED),
    "jsonl": "\n\n".join(map(json.dumps, NESTED)).replace("null", "NaN"),
    "jsonl, escaped": FRAME.assign(timestamp=[f"{t:%Y/%m/%d %T.%f}" for t, *_ in ROWS]).to_json(
        orient="records", lines=True
    ),
    "parquet": FRAME.assign(timestamp=FRAME.timestamp.dt.tz_localize(UTC).dt.tz_convert("Asia/Tokyo")).to_parquet(),
    "parquet, nested": gzip.compress(pd.DataFrame(NESTED).to_parquet()),
    "xlsx": workbook([["Notes"]], [["Traffic"], [], NAMES, *ROWS, ["Total", 13583, 40]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_clean_file(read, form):
    log, table = read(FORMS[form])
    assert (log.first_s, log.starts_s.tolist()) == (epoch(FIRST), [0, 1.5, 90, 4000])
    assert (log.lengths.input_tokens.tolist(), log.lengths.output_tokens.tolist()) == (
        [1200, 374, 12000, 9],
        [30, 7, 1, 2],
    )
    assert not table.skips.faulty


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_rows_and_lines_agree_with_pythons_reader_however_the_file_is_cut(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(text, "_PIECE_BYTES", 257)
    rng, file, expected = np.random.default_rng(0), io.StringIO(), []
    (writer := csv.writer(file, lineterminator="\n")).writerow(["id", "note", "n"])
    for number in range(400):
        row = [f"r{number}", rng.choice(["é", 'a "b", c', "x\ny\n" * 40, ""], p=[0.8, 0.1, 0.02, 0.08]), str(number)]
        row = [row, row, row, row, row[:2], [], ["# c"]][rng.integers(7)]
        expected += [(file.getvalue().count("\n") + 1, row[0], "".join(row[2:]))] if len(row) > 1 else []
        writer.writerow(row)
    (path := tmp_path / "t.csv").write_bytes(file.getvalue().replace("\n", ending).encode())
    table = read_table(path, {"id": ["id"], "n": ["n"]})
    assert list(zip(table.lines, table.texts("id"), table.texts("n"), strict=True)) == expected


def test_skipped_rows_are_counted_with_their_lines(read):
    rows = [f"{1_770_000_000 + n},5,5" for n in range(60)]
    rows[3], rows[10], rows[20], rows[21], rows[30] = "0,5,5", "1770000010,n/a,5", "1,2,3,4", "1,2,3,4", "Total,1,1"
    log, table = read(content := "\n".join(["created_at,input_tokens,output_tokens", *rows]))
    assert len(log.starts_s) == 55
    assert sorted(one.lines for one in table.skips.by_reason.values()) == [[5], [12], [22, 23], [32]]
    assert "Skipped 2 rows of log (more cells than the header has columns): lines 22, 23." in table.warnings
    with pytest.raises(InputError, match=r"4 of 59 rows cannot be read, and max_skipped .* allows 6%"):
        read(content, max_skipped="6%")


def test_a_torn_json_line_is_skipped_and_not_shown(read):
    rows = [json.dumps(NESTED[0])] * 20
    log, table = read("\n".join([*rows, '{"api_key": "sk-secret', *rows]))
    assert (len(log.starts_s), table.warnings) == (
        40,
        ["Skipped 1 row of log (not a JSON object like the others): line 21."],
    )


@pytest.mark.parametrize(
    ("cells", "doubt", "settings", "span_s"),
    [
        (["0", "5000"], "time_unit: s or ms", {"time_unit": "ms"}, 5),
        (
            ["01/02/2026 10:00", "03/04/2026 10:00"],
            "dates: day-first or month-first",
            {"dates": "Day first"},
            61 * 86400,
        ),
        (["0", "1,200"], "decimal: point or comma", {"time_unit": "s", "decimal": "comma"}, 1.2),
    ],
)
def test_a_doubt_names_the_setting_that_decides_it(read, cells, doubt, settings, span_s):
    content = "time;input_tokens;output_tokens\n" + "".join(f"{cell};5;5\n" for cell in cells)
    with pytest.raises(InputError, match=doubt):
        read(content)
    assert read(content, **settings)[0].starts_s[-1] == span_s


@pytest.mark.parametrize(
    ("written", "utc_hour"),
    [
        ("13 March 2026 10:00 PST", 18),
        ("Mar 13th, 2026 10:00 (PST)", 18),
        ("13.03.26 10:00 Uhr MEZ", 9),
        ("Fri Mar 13 2026 10:00:00 GMT+0100 (Central European Time)", 9),
        ("13 marzo 2026 10 pm", 22),
        ("2026/03/13 11:00 aest", 1),
        ("2026-03-13 10:30 ACST", 1),
        ("2026-03-13 10:30 -03:30", 14),
        ("13 Mar 2026 PST 10:00", 18),
        ("13 Mar 2026 PST", 8),
        ("Fri Mar 13 10:00:00 PST 2026", 18),
    ],
)
def test_a_written_zone_is_applied(read, written, utc_hour):
    log, _ = read(f"time;isl;osl\n{written};5;5\n")
    assert log.first_s == epoch(datetime(2026, 3, 13, utc_hour))


@pytest.mark.parametrize(
    "written",
    ["Mar 13 10:00", "13/03/2026 10:00", "13 Mar 2026 10:00 +25:00"],
)
def test_no_part_of_a_time_is_guessed_or_dropped(read, written):
    with pytest.raises(InputError, match="not a valid time"):
        read(f"time;isl;osl\n{written};5;5\n", dates="month-first")


@pytest.mark.parametrize(
    "time",
    ["10:00 XYZT", "10:00 (XYZT)", "10:00 (brt)", "10:00 Uhr xyz", "XYZT 10:00", "XYZT", "10:00 Pacific", "10:00 MON",
     "10:00 Eastern Standard Time", "10:00:00[Asia/Tokyo]"],
)  # fmt: skip
def test_a_zone_that_is_not_known_is_never_taken_for_none(read, time):
    content = "time;isl;osl\n" + "13 Mar 2026 09:00 UTC;5;5\n" * 30 + f"13 Mar 2026 {time};5;5\n"
    with pytest.raises(InputError, match=r"log:32: .*is not known; set time_zone"):
        read(content)


def test_a_stated_zone_places_an_unknown_one_and_says_if_it_is_no_name_of_it(read):
    log, table = read("time;isl;osl\n13 Mar 2026 10:00 BRT;5;5\n", time_zone="America/Sao_Paulo")
    assert log.first_s == epoch(datetime(2026, 3, 13, 13))
    assert table.warnings == ['Times in "BRT" in log are read as those of America/Sao_Paulo.']


@pytest.mark.parametrize(
    ("before", "after", "zone"),
    [("08 Mar 2026 01:59 CST", "08 Mar 2026 03:00 CDT", "America/Chicago"),
     ("29 Mar 2026 00:59 GMT", "29 Mar 2026 02:00 BST", "Europe/London")],
)  # fmt: skip
def test_a_change_of_clocks_between_unclear_zones_adds_no_hour(read, before, after, zone):
    content = f"time;isl;osl\n{before};5;5\n{after};5;5\n"
    with pytest.raises(InputError, match="names several zones, and other rows are in another"):
        read(content)
    assert read(content, time_zone=zone)[0].starts_s.tolist() == [0, 60]


def test_an_abbreviation_of_several_zones_is_decided_by_the_setting(read):
    content = "time;isl;osl\n13 Mar 2026 10:00 CST;5;5\n"
    assert "CST in log names several zones" in read(content)[1].warnings[0]
    log, table = read(content, time_zone="Asia/Shanghai")
    assert (log.first_s, table.warnings) == (epoch(datetime(2026, 3, 13, 2)), [])


def test_days_that_run_on_show_which_figure_is_the_day(read):
    log, table = read("time,isl,osl\n01/02/2026 10:00,5,5\n02/02/2026 10:00,5,5\n")
    assert log.starts_s[-1] == 86400
    assert "with the day first" in table.warnings[0]


def test_local_times_run_evenly_through_a_change_of_clocks(read):
    moments = pd.date_range("2026-10-24 22:00", periods=30, freq="10min", tz=UTC).tz_convert("Europe/Berlin")
    log, _ = read("time,isl,osl\n" + "".join(f"{t:%F %T},5,5\n" for t in moments), time_zone="europe/berlin")
    assert (log.first_s, set(np.diff(log.starts_s))) == (moments[0].timestamp(), {600})


@pytest.mark.parametrize(
    ("content", "settings", "span_s"),
    [
        ("Timestamp,Model,Request tokens,Response tokens\n5,a,4,1\n45,a,9,0\n", {}, 40),
        (
            '{"timestamp": 0, "input_length": 4, "output_length": 1}\n'
            '{"timestamp": 3000, "input_length": 9, "output_length": 0}',
            {},
            3,
        ),
        (
            "时间,入,出\n0,4,1\n2,9,0\n",
            {"columns": {"time": "时间", "input_tokens": "入", "output_tokens": "出"}, "time_unit": "min"},
            120,
        ),
    ],
)
def test_public_layouts_and_named_columns(read, content, settings, span_s):
    log, _ = read(content, **settings)
    assert (log.starts_s[-1], log.lengths.input_tokens.tolist()) == (span_s, [4, 9])


def prometheus(*series):
    result = [
        {"metric": labels, "values": [[1.77e9 + 60 * n, str(v)] for n, v in enumerate(vs)]} for labels, vs in series
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


def minutes(header, *cells):
    return header + "\n" + "".join(f"2026/03/02 10:0{n}:00,{cell}\n" for n, cell in enumerate(cells))


CLOUDWATCH = {
    "Label": "Invocations",
    "Timestamps": [f"2026-03-02T10:0{n}:00Z" for n in (2, 1, 0)],
    "Values": [60.0, 1200.0, 120.0],
}


@pytest.mark.parametrize(
    ("content", "settings", "said"),
    [
        (prometheus(({}, [2, 20, 1])), {}, "read as requests a second"),
        (
            prometheus(({"pod": "a.1"}, [1, 5, 1]), ({"pod": "b"}, [1, 15])),
            {"columns": {"requests": "all"}},
            "some series are blank",
        ),
        (prometheus(({"__name__": "x_total"}, [900, 1020, 2220, 60])), {"values": "counter"}, ""),
        (minutes('sep=,\n"Time","sum(rate(http_requests_total[5m]))"', 2, 20, 1), {}, ""),
        (minutes("Time,Chat", "120 req/m", "1.2K req/m", "60 req/m"), {}, ""),
        (
            minutes("Id,m1\nStatusCode,Complete\nMessages,\nFull label,A B\nLabel,RequestCount", 120, '"1,200"', 60),
            {},
            "count of requests in each 60 s",
        ),
        (json.dumps({"MetricDataResults": [CLOUDWATCH]}), {}, "count of requests"),
        (minutes("Time,requests,input_tokens,output_tokens", "120,9,9", "1200,9,9", "60,9,9"), {}, "count of requests"),
        (
            workbook([["Date", "Hour", "Requests"], *([FIRST.date(), h, n * 3600] for h, n in enumerate([2, 20, 1]))]),
            {},
            "3,600 s",
        ),
    ],
    ids=lambda value: "",
)
def test_rate_series_give_requests_a_second(read, content, settings, said):
    series, _ = read(content, **settings)
    assert series.rates.tolist() == [2, 20, 1]
    assert said in " ".join(series.notes)


def test_a_gap_is_zero_only_when_that_is_stated(read):
    content = minutes("Time,rps", 3, 3, "", "NaN", 3, 3)
    held, zeroed = read(content)[0], read(content, gaps="zero")[0]
    assert [np.average(one.rates, weights=np.diff(one.edges_s)) for one in (held, zeroed)] == [3, 2]
    assert "no rate for 2min in all" in held.notes[0]
    assert "gaps: zero" in held.notes[0]


def hours(header, *cells, clock="{:02}:00"):
    return header + "\n" + "".join(f"{clock.format(n, n + 1)},{cell}\n" for n, cell in enumerate(cells))


EVERY = {"columns": {"requests": "all"}}


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (minutes("Time,Requests per 5 min", 600, 6000, 300), {}),
        (minutes("Time,requests per day", 172_800, 1_728_000, 86_400), {}),
        (minutes("Time,Requests per hour (thousands)", 7.2, 72, 3.6), {}),
        (minutes("Time,sum(rate(e2e_request_latency_seconds_count[5m]))", 2, 20, 1), {}),
        (prometheus(({"model": "error-finder"}, [2, 20, 1])), {}),
        (hours("Hour,Requests", 7200, 72_000, 3600, clock="{:02}:00-{:02}:00"), {}),
        (hours("Hour,Requests", 7200, 72_000, 3600, clock="2026-03-02 {:02}:00 - {:02}:00"), {}),
        (hours("Hour,Requests", 7200, 72_000, 3600, clock="2026-03-02 {:02}:00-05:00"), {}),
        ("Date,Hour,Requests\n2026-03-02,22,7200\n,23,72000\n2026-03-03,0,3600\nTotal,,82800\n", {}),
        ("Datum;Uhrzeit;Anfragen\n02.03.2026;10:00;7.200\n;11:00;72.000\n;12:00;3.600\n", {}),
        (minutes("Time,pod-a,pod-b,Total", "1.5,0.5,2", "10,10,20", "0,1,1"), EVERY | {"values": "per-second"}),
        (minutes("Time,status,end_time,requests", "200,9,120", "200,9,1200", "429,9,60"), EVERY),
    ],
    ids=lambda value: "",
)
def test_a_sheet_is_read_as_its_writer_meant(read, content, settings):
    assert read(content, **settings)[0].rates.tolist() == pytest.approx([2, 20, 1])


def test_counts_are_of_their_own_step_where_exports_were_joined(read):
    steps_s = [3600] * 6 + [300] * 12
    rows = (f"{1_770_000_000 + sum(steps_s[:n])},{step_s}\n" for n, step_s in enumerate(steps_s))
    series, _ = read("time,requests\n" + "".join(rows))
    assert (set(series.rates), series.edges_s[-1]) == ({1}, sum(steps_s))
    assert "no rate" not in " ".join(series.notes)


def test_a_counter_that_stands_still_at_night_is_still_a_counter(read):
    series, _ = read(prometheus(({"__name__": "x_total"}, [600, 600, 600, 600, 600, 720, 780])))
    assert series.rates.tolist() == [0, 0, 0, 0, 2, 1]


def log_at(times_s, input_tokens=900):
    return "time,isl,osl\n" + "".join(f"{1_770_000_000 + s},{input_tokens},5\n" for s in times_s)


@pytest.mark.parametrize(
    ("times_s", "said"),
    [([n // 10 * 60 for n in range(40)], "60s apart"), ([n / 8 for n in range(40)] * 2, "40 rows of log repeat")],
)
def test_rounded_times_and_repeated_rows_are_named(read, times_s, said):
    assert said in read(log_at(times_s))[1].warnings[0]
    assert not read(log_at(range(40)))[1].warnings


def far_cell():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "time", 1
    book.save(file := io.BytesIO())
    return file.getvalue()


def zipped():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("log.csv", CLEAN)
    return file.getvalue()


REFUSED = {
    "expands more than the limit": lambda: gzip.compress(b"a" * 2**26),
    "damaged or cut short": lambda: gzip.compress(CLEAN.encode())[:-12],
    "spans more than the limit": far_cell,
    "no xlsx workbook": zipped,
    "cannot read it as Parquet": lambda: FRAME.to_parquet()[:-30],
    "nested too deeply": lambda: "[" * 100_000,
    "not a text file": lambda: bytes(range(256)),
    "may say when a row began": lambda: "date,time_ms,isl,osl\n2026-03-02 10:00,840,5,5\n",
    "like totals": lambda: log_at(range(0, 86_400, 3600), 2_000_000),
    "Average of a count": lambda: minutes("Label,RequestCount", *[1] * 10),
    "a count for each 3,600 s": lambda: hours("Hour,Avg requests", 7200.5, 310.25),
    "a count for each 60 s": lambda: minutes("Label,RequestCountPerTarget", 7.5, 3.25),
    "Name the one that holds requests": lambda: prometheus(({"__name__": "vllm:num_requests_running"}, [7, 3])),
    "thousands or decimals": lambda: "Zeit;requests per hour\n02.03.2026 10:00;7.200\n02.03.2026 11:00;3.600\n",
    "is empty": lambda: "",
    "columns.requests": lambda: minutes("Time,pod-a,pod-b", "1.5,2", "2.5,1"),
    "a running total; set values": lambda: prometheus(({}, range(100, 120))),
    "values: rows": lambda: "time\n2026-03-02 10:00\n2026-03-02 11:00\n",
    "query_range": lambda: '{"data": {"resultType": "vector", "result": [{"metric": {}, "value": [1, "2"]}]}}',
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_is_refused_with_the_cause(read, message):
    with pytest.raises(InputError, match=message):
        read(REFUSED[message]())


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(table_builder, "MAX_ROWS", 100)
    with pytest.raises(InputError, match="limit of 100 rows"):
        read("start_s,isl,osl\n" + "1,1,1\n" * 200)


@pytest.mark.parametrize(
    "content",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
        "a: &a [*a]",
        "a: " + "[" * 400_000,
        "a: [" + "1," * 50_001 + "\t",
        "#" * (2**20 + 1),
    ],
    ids=["aliases", "a loop", "nesting", "values", "size"],
)
def test_a_study_beyond_a_limit_is_refused(tmp_path, content):
    (path := tmp_path / "study.yaml").write_text(content)
    with pytest.raises(InputError, match="the limit of"):
        Document(path)
