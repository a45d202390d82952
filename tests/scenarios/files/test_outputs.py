from pathlib import Path

import pytest

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.outputs import write_together


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def new(tmp_path):
    """New contents for two files that exist, and one that does not."""
    (tmp_path / "a").write_text("old")
    (tmp_path / "c").write_text("old")
    return {tmp_path / name: "new" for name in "abc"}


def test_every_file_is_replaced_and_nothing_else_is_left(tmp_path, new):
    write_together(new)
    assert contents(tmp_path) == {"a": "new", "b": "new", "c": "new"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_leaves_the_earlier_files(tmp_path, new):
    (tmp_path / ".c.draft").symlink_to("/dev/full")
    with pytest.raises(InputError, match="c: cannot write there: No space left on device"):
        write_together(new)
    assert contents(tmp_path) == {"a": "old", "c": "old"}


@pytest.mark.parametrize("more", [{}, {"e": "new"}])
def test_a_file_that_cannot_take_its_place_puts_the_others_back(tmp_path, new, more):
    (tmp_path / "d").mkdir()
    with pytest.raises(InputError, match="d: cannot write there"):
        write_together(new | {tmp_path / name: text for name, text in ({"d": "new"} | more).items()})
    assert contents(tmp_path) == {"a": "old", "c": "old"}


def test_an_interrupt_between_two_files_puts_the_first_back(tmp_path, new, monkeypatch):
    rename = Path.replace

    def interrupted(source, target):
        if target.name == "c":
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_together(new)
    assert contents(tmp_path) == {"a": "old", "c": "old"}
