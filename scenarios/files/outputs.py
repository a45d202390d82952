"""Writing files that belong together, so that all of them are replaced or none is.

Each is first written as a hidden draft beside its place, which is where a full disk shows. Only then are the drafts
renamed, which takes no room.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tokenplan.scenarios.errors import InputError

Contents = Mapping[Path, str | bytes]


def cannot_write(path: Path, error: OSError) -> InputError:
    return InputError(f"{path}: cannot write there: {error.strerror}")


def _hidden(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}.{suffix}")


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _rename(source: Path, target: Path, *, of: Path) -> None:
    try:
        source.replace(target)
    except OSError as error:
        raise cannot_write(of, error) from None


def _put_in_place(drafts: Mapping[Path, Path]) -> None:
    """Renames the drafts. If that fails or is interrupted before the last, the earlier files are put back."""
    *others, last = drafts
    with ExitStack() as undo:
        for path in others:
            if path.is_file():
                earlier = _hidden(path, "earlier")
                _rename(path, earlier, of=path)
                undo.callback(earlier.replace, path)
            _rename(drafts[path], path, of=path)
            undo.callback(path.unlink)
        _rename(drafts[last], last, of=last)
        undo.pop_all()
    _remove(_hidden(path, "earlier") for path in others)


@contextmanager
def drafts_of(paths: Iterable[Path]) -> Iterator[dict[Path, Path]]:
    """Yields the draft to write for each path. They take their places if the block ends with no error."""
    drafts = {path: _hidden(path, "draft") for path in paths}
    try:
        yield drafts
        if drafts:
            _put_in_place(drafts)
    finally:
        _remove(drafts.values())


def write_together(contents: Contents, *, make_folders: bool = False) -> None:
    with drafts_of(contents) as drafts:
        for path, content in contents.items():
            try:
                if make_folders:
                    path.parent.mkdir(parents=True, exist_ok=True)
                drafts[path].write_bytes(content.encode() if isinstance(content, str) else content)
            except OSError as error:
                raise cannot_write(path, error) from None
