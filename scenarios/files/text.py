"""Reading a user's text file, whichever way their editor saved it."""

import codecs
import gzip
import logging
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
_HIGH_CONTROLS = "[\x80-\x9f]"  # what Latin-1 makes of some letters of other code pages, and YAML refuses
# Tried in turn where there is no byte-order mark. Any bytes are Latin-1, so nothing is left to a statistical guess.
_ENCODINGS = ("utf-8", "windows-1252", "latin-1")
_END_OF_FILE = "\x1a"  # which DOS programs append
_GZIP = b"\x1f\x8b"
_PIECE_BYTES = 2**22
_ANY_EXPANSION_MB = 50

logging.getLogger("bs4.dammit").disabled = True  # it takes a byte-order mark with no text after it for damage


def read_bytes(path: Path, limit_mb: int) -> bytes:
    limit = limit_mb * 2**20
    too_large = InputError(f"{path}: larger than the limit of {limit_mb} MB")
    try:
        if path.is_file() and path.stat().st_size > limit:
            raise too_large
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None
    if len(data) > limit:  # a pipe has no size to check beforehand
        raise too_large
    return data


def _to_text(data: bytes) -> str:
    if data.isascii():  # spares most commands the tenth of a second that the library takes to load
        return data.decode()
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""


def split_byte_order_mark(start: bytes) -> tuple[bytes, str | None]:
    """Returns the start of a stream without its byte-order mark, and the encoding that the mark names."""
    from bs4.dammit import EncodingDetector

    return EncodingDetector.strip_byte_order_mark(start)


def decode_text(path: Path, data: bytes) -> str:
    """Returns a whole file's text, with line feeds for its line endings."""
    text = _to_text(data)
    if "\0" in text:
        raise InputError(f"{path}: not a text file; save it as UTF-8 text")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix(_END_OF_FILE)


def read_text(path: Path, limit_mb: int) -> str:
    """Reads a file of settings, in which a no-break space is meant as a space."""
    text = decode_text(path, read_bytes(path, limit_mb)).replace("\xa0", " ")
    text = re.sub(_HIGH_CONTROLS, "\ufffd", text)
    return re.sub(_FENCE, "", text)


def _unpacked(path: Path, file: BufferedReader) -> Iterator[bytes]:
    size = 0
    try:
        with gzip.GzipFile(fileobj=file) as stream:
            while piece := stream.read(_PIECE_BYTES):
                size += len(piece)
                is_large = size > _ANY_EXPANSION_MB * 2**20
                if is_large and (not file.seekable() or size > MAX_EXPANSION * file.tell()):
                    raise InputError(f"{path}: expands more than the limit of {MAX_EXPANSION} times; unpack it first")
                yield piece
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: the gzip file is damaged or cut short; copy it again") from None


def read_pieces(path: Path) -> Iterator[bytes]:
    """Yields a file of any size in pieces, unpacked if it is gzipped."""
    size = 0
    try:
        with path.open("rb") as file:
            is_packed = file.peek(2).startswith(_GZIP)
            pieces = _unpacked(path, file) if is_packed else iter(lambda: file.read(_PIECE_BYTES), b"")
            for piece in pieces:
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
    """Returns a block of lines in UTF-8. Each block is decoded by itself, since a log may be ASCII for gigabytes."""
    if not block.isascii():
        block = _to_text(block).replace("\ufeff", "").replace("\xa0", " ").encode()
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"`" in block:
        block = re.sub(_FENCE.encode(), b"", block)
    return block


def _end_of_last_line(piece: bytes) -> int:
    """Returns 0 if no line ends in the piece. A carriage return at its very end may be half of a line ending."""
    last = piece.rfind(b"\n")
    if last < 0:
        last = piece.rfind(b"\r", 0, -1)
    return last + 1


def line_blocks(path: Path, first: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    """Yields some megabytes of whole lines at a time, in UTF-8, each block ending in a line feed."""
    first, encoding = split_byte_order_mark(first)
    pieces: Iterator[bytes] = chain([first], rest)
    if encoding and encoding != "utf-8":  # in UTF-16 and UTF-32, lines cannot be found among the bytes
        pieces = map(str.encode, codecs.iterdecode(pieces, encoding, "replace"))
    elif b"\0" in first[:1024]:
        raise InputError(f"{path}: not a text file, Parquet or xlsx; save it as one of those, or as UTF-8 text")
    whole_lines = b""  # held back, so that a last line with no ending joins its block
    open_line = bytearray()
    for piece in pieces:
        if end := _end_of_last_line(piece):
            if whole_lines:
                yield _tidy(whole_lines)
            whole_lines = bytes(open_line) + piece[:end]
            open_line.clear()
        open_line += piece[end:]
        if len(open_line) > MAX_WHOLE_MB * 2**20:
            raise InputError(f"{path}: has a line longer than the limit of {MAX_WHOLE_MB} MB")
    if last_line := bytes(open_line).rstrip(_END_OF_FILE.encode() + b"\r"):
        whole_lines += last_line + b"\n"
    yield _tidy(whole_lines)
