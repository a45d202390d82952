"""The studies and profiles that come with tokenplan."""

from importlib.resources import files
from pathlib import Path

from tokenplan.scenarios.errors import InputError


def shipped(name: str) -> str:
    return files("tokenplan.scenarios.studies").joinpath(name).read_text(encoding="utf-8")


def write_new(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path}: exists already and is left as it is; choose another name") from None
    except OSError as error:
        raise InputError(f"{path}: cannot write there: {error.strerror}") from None


def write_starter(path: Path) -> None:
    write_new(path, shipped("starter.yaml"))
