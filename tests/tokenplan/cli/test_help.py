"""What `--help` prints."""

import typer.main

from tokenplan.cli.main import app


def test_no_summary_in_the_list_of_commands_is_cut_short(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = cli("--help").out.partition("Commands:")[2].splitlines()
    assert len(lines) > len(typer.main.get_command(app).commands)
    assert [line for line in lines if line.endswith("...")] == []
