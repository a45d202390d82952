"""Reading a user's text file, whichever way their editor saved it."""

import codecs
from pathlib import Path

from tokenplan.scenarios.errors import InputError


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


def decode_text(path: Path, data: bytes) -> str:
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: not a text file; save it as UTF-8 text")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_text(path: Path, limit_mb: int) -> str:
    """For settings and tables, where a no-break space is meant as a space."""
    return decode_text(path, read_bytes(path, limit_mb)).replace("\xa0", " ")
