import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.conftest import ROOT

FOLDERS = ("loadgen", "scenarios", "servers", "simulator")
HEAVY = {"gevent", "httpx", "locust", "numba", "numpy", "pydantic", "rich", "scipy"}


def test_the_wheel_holds_every_file_in_one_package():
    leftovers = shutil.ignore_patterns("__pycache__", ".*")
    for folder in (*FOLDERS, "tokenplan"):
        shutil.copytree(ROOT / folder, Path("source", folder), symlinks=True, ignore=leftovers)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    expected = {
        f"tokenplan/{path.relative_to('source').as_posix().removeprefix('tokenplan/')}"
        for path in Path("source").glob("*/**/*")
        if path.is_file()
    }
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "source"], check=True, capture_output=True)
    [wheel] = Path("source/dist").glob("*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


def test_help_loads_no_heavy_library():
    result = subprocess.run([sys.executable, "-X", "importtime", "-m", "tokenplan", "--help"], capture_output=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.decode().splitlines()}
    assert b"search" in result.stdout
    assert "typer" in loaded
    assert not loaded & HEAVY
