"""Reading a user's text file, whichever way their editor saved it."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from io import BufferedReader
from itertools import chain
from pathlib import Path

from tokenplan.scenarios.errors import InputError

MAX_STREAM_GB = 50
MAX_WHOLE_MB = 200  # of whatever cannot be read in pieces: one line, a JSON document, a workbook
MAX_EXPANSION = 200  # real logs shrink 5 to 50 times

_FENCE = r"(?m)^```\w*[ \t]*$"  # which comes along when text is copied from a page
_PIECE_BYTES = 2**22
_ANY_EXPANSION_MB = 50


def read_bytes(path: Path, limit_mb: int) -> bytes:
    limit = limit_mb * 2**20
    try:
        if path.is_file() and path.stat().st_size > limit:
            data = None
        else:
            with path.open("rb") as file:
                data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None
    if data is None or len(data) > limit:
        raise InputError(f"{path}: larger than the limit of {limit_mb} MB")
    return data


def _wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None


def decode_text(path: Path, data: bytes) -> str:
    try:
        text = data.decode(_wide_encoding(data) or "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: not a text file; save it as UTF-8 text")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_text(path: Path, limit_mb: int) -> str:
    """For settings and tables, where a no-break space is meant as a space."""
    return re.sub(_FENCE, "", decode_text(path, read_bytes(path, limit_mb)).replace("\xa0", " "))


def _unpacked(path: Path, file: BufferedReader) -> Iterator[bytes]:
    size = 0
    try:
        with gzip.GzipFile(fileobj=file) as stream:
            while piece := stream.read(_PIECE_BYTES):
                size += len(piece)
                if size > _ANY_EXPANSION_MB * 2**20 and (not file.seekable() or size > MAX_EXPANSION * file.tell()):
                    raise InputError(f"{path}: expands more than the limit of {MAX_EXPANSION} times; unpack it first")
                yield piece
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: the gzip file is damaged or cut short; copy it again") from None


def read_pieces(path: Path) -> Iterator[bytes]:
    """A file of any size, unpacked if it is gzipped."""
    size = 0
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            for piece in _unpacked(path, file) if packed else iter(lambda: file.read(_PIECE_BYTES), b""):
                size += len(piece)
                if max(size, path.stat().st_size) > MAX_STREAM_GB * 2**30:
                    raise InputError(f"{path}: larger than the limit of {MAX_STREAM_GB} GB")
                yield piece
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None


def joined(path: Path, pieces: Iterator[bytes], what: str) -> bytes:
    whole = bytearray()
    for piece in pieces:
        whole += piece
        if len(whole) > MAX_WHOLE_MB * 2**20:
            raise InputError(f"{path}: beyond the limit of {MAX_WHOLE_MB} MB for {what}")
    return bytes(whole)


def _tidy(block: bytes) -> bytes:
    if not block.isascii():
        try:
            text = block.decode()
        except UnicodeDecodeError:
            text = block.decode("cp1252", errors="replace")
        block = text.replace("\ufeff", "").replace("\xa0", " ").encode()
    block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
    return re.sub(_FENCE.encode(), b"", block) if b"`" in block else block


def line_blocks(path: Path, first: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    """Some megabytes of whole lines at a time, in UTF-8, each ending in a line feed."""
    pieces: Iterator[bytes] = chain([first], rest)
    if encoding := _wide_encoding(first):
        pieces = map(str.encode, codecs.iterdecode(pieces, encoding, "replace"))
    elif b"\0" in first[:1024]:
        raise InputError(f"{path}: not a text file, Parquet or xlsx; save it as one of those, or as UTF-8 text")
    ready, held = b"", bytearray()
    for piece in pieces:
        # A carriage return at the very end may be half of a line ending.
        if end := (piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1):
            if ready:
                yield _tidy(ready)
            ready = bytes(held) + piece[:end]
            held.clear()
        held += piece[end:]
        if len(held) > MAX_WHOLE_MB * 2**20:
            raise InputError(f"{path}: has a line longer than the limit of {MAX_WHOLE_MB} MB")
    last = bytes(held).rstrip(b"\x1a\r")
    yield _tidy(ready + last + b"\n" * bool(last))
