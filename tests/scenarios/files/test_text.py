import pytest

from tokenplan.scenarios.files import text
from tokenplan.scenarios.files.settings import Document


def streamed(path):
    pieces = text.read_pieces(path)
    return b"".join(text.line_blocks(path, next(pieces), pieces)).decode()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("written", ["é", "5 €", "£3", "50µs", "1\xa0200", "<?xml encoding='koi8-r'?> ü"])
def test_a_short_file_is_never_guessed_wrong(tmp_path, encoding, written):
    path = tmp_path / "file"
    path.write_bytes(written.encode(encoding))
    assert text.decode_text(path, path.read_bytes()) == written
    assert streamed(path) == written.replace("\xa0", " ") + "\n"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-be", "utf-32-be"])
def test_a_log_may_be_ascii_until_its_last_block(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(text, "_PIECE_BYTES", 101)
    written = "1,2,3\n" * 500 + "café,5 €\n"
    mark = "\ufeff" if encoding.endswith("be") else ""
    path = tmp_path / "log"
    path.write_bytes((mark + written).encode(encoding))
    assert streamed(path) == written


def test_a_comment_in_another_code_page_does_no_harm(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_bytes("# 見積もり、東京。\nmodel: m\n".encode("shift-jis"))
    assert Document(path).data == {"model": "m"}


def test_a_byte_order_mark_alone_is_no_text(tmp_path, caplog):
    assert text.decode_text(tmp_path, "".encode("utf-8-sig")) == ""
    assert not caplog.records
