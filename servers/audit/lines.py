"""A log as lines, however it was saved, and a fast search of them."""

import io
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.text import split_byte_order_mark
from tokenplan.scenarios.secrets import redact, with_public_urls

MAX_LOG_MB = 256
MAX_LINE_CHARS = 2**16  # the rest of a longer line is not read
MAX_QUOTE_CHARS = 300
_BLOCK_LINES = 256
_HEAD_BYTES = 4096
_DOCKER_KEY = '{"log":'  # starts each line of Docker's own file
_PACKED = (b"\x1f\x8b", b"PK\x03\x04", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_COLOUR = re.compile(r"(?:\x1b|#033|\^\[|\\x1b)\[[0-9;?]*[A-Za-z]")  # also as syslog and pagers write the escape
_PROMPT = re.compile(
    r"Received request |Request \S+ (?:details|JSON body): |Generated response |(?:Receive|Finish): obj="
)
_NAMED_SECRET = re.compile(
    r"""((?:api[_-]?key|[_-]key|\btoken|[_-]token|secret|password|credentials?|authorization)\\?['"]?\s*[=:]\s*"""
    r"""|--[\w-]{0,40}(?:key|token|secret|password)\s+|\bbearer\s+)"""
    r"""(?:\[[^\]]*\]|\\?"[^"]*"|'[^']*'|(?:bearer\s+|basic\s+)?[^\s,)}]+)""",
    re.IGNORECASE,
)
_BARE_SECRET = re.compile(r"\b(?:hf_[A-Za-z0-9]{20,}|(?:sk|nvapi)-[\w-]{16,}|(?:AKIA|ASIA)[A-Z0-9]{16})")


def log_lines(path: Path) -> Iterator[str]:
    """Yields lines as `grep -n` counts them, so a progress bar's carriage returns stay inside their line."""
    too_large = InputError(f"{path}: larger than the limit of {MAX_LOG_MB} MB for a log; give the first part of it")
    characters_left = MAX_LOG_MB * 2**20
    try:
        if path.stat().st_size > characters_left:
            raise too_large
        with path.open("rb") as file:
            head = file.peek(_HEAD_BYTES)[:_HEAD_BYTES]
            if head.startswith(_PACKED):
                raise InputError(f"{path}: a compressed file; unpack it first")
            ending = _line_ending(path, head)
            after_mark, encoding = split_byte_order_mark(head)
            file.read(len(head) - len(after_mark))
            # Every phrase is ASCII, so UTF-8 also serves the older code pages, and UTF-16 once its zeros are dropped.
            text = io.TextIOWrapper(file, encoding or "utf-8", errors="replace", newline=ending)
            starts_a_line = True
            while part := text.readline(MAX_LINE_CHARS):
                characters_left -= len(part)
                if characters_left < 0:
                    raise too_large
                if starts_a_line:
                    yield part
                starts_a_line = part.endswith(ending)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None


def _line_ending(path: Path, head: bytes) -> str:
    """A carriage return ends a line only in a file that has no line feed at all."""
    if b"\r" in head and b"\n" not in head and path.is_file() and _has_no_newline(path):
        return "\r"
    return "\n"


def _has_no_newline(path: Path) -> bool:
    with path.open("rb") as file:
        return not any(b"\n" in block for block in iter(lambda: file.read(2**20), b""))


def _plain(line: str) -> str:
    """Returns the line as its program wrote it, without colours or Docker's wrapping."""
    # Zeros come from UTF-16 with no byte-order mark, which ONNX Runtime on Windows writes amid its host's UTF-8.
    line = line[:MAX_LINE_CHARS].replace("\0", "")
    if line.startswith(_DOCKER_KEY + '"'):
        try:
            line = json.JSONDecoder().raw_decode(line, len(_DOCKER_KEY))[0].replace("\0", "")
        except ValueError:
            line = line.removeprefix(_DOCKER_KEY + '"')
    return _COLOUR.sub("", line).rstrip()


def scan(lines: Iterable[str], patterns: Collection[str]) -> Iterator[tuple[int, str, dict[str, re.Match[str]]]]:
    """Yields each line that matches: its number, its text, and its matches by pattern.

    What a server's users wrote is passed over.
    """
    compiled = {pattern: re.compile(pattern) for pattern in patterns}
    numbered = enumerate(map(_plain, lines), 1)
    while block := list(itertools.islice(numbered, _BLOCK_LINES)):
        # Few blocks hold any phrase, and one search of a block costs far less than one for each line.
        whole = "\n".join(line for _, line in block)
        present = {pattern: regex for pattern, regex in compiled.items() if regex.search(whole)}
        if not present:
            continue
        for number, line in block:
            matches = {}
            for pattern, regex in present.items():
                if match := regex.search(line):
                    matches[pattern] = match
            if matches and not _PROMPT.search(line):
                yield number, line, matches


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Returns the text as one printable line, with the given secrets and any that look like one hidden."""
    text = with_public_urls(redact(text, secrets))
    text = _NAMED_SECRET.sub(r"\1[hidden]", text)
    text = _BARE_SECRET.sub("[hidden]", text)
    return "".join(char for char in " ".join(text.split()) if char.isprintable())


def _between_carriage_returns(line: str, match: re.Match[str]) -> str:
    start = line.rfind("\r", 0, match.start()) + 1
    end = line.find("\r", match.end())
    return line[start:] if end < 0 else line[start:end]


def quote(line: str, match: re.Match[str], secrets: Iterable[str]) -> str:
    """Returns the part of the line around the match. Secrets go first, so that no cut leaves half of one."""
    text = without_secrets(_between_carriage_returns(line, match), secrets)
    if len(text) <= MAX_QUOTE_CHARS:
        return text
    at = text.find(" ".join(match[0].split()))
    start = at - MAX_QUOTE_CHARS // 4 if at > MAX_QUOTE_CHARS // 2 else 0
    end = start + MAX_QUOTE_CHARS - 2  # leaves room for an ellipsis on each side
    before = "…" if start > 0 else ""
    after = "…" if end < len(text) else ""
    return before + text[start:end] + after
