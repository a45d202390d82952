"""The earlier release that benchmarks compare this tree with."""

import shutil
import subprocess
import sys
from pathlib import Path

_RELEASE = "cd025ffa310b815bf6173b5968e43d9e328f8fcc"
OUR_TREE = Path(__file__).resolve().parent.parent


def extract_release(tree: Path) -> str | None:
    """Returns why the release cannot be had, or None once it is in `tree`."""
    if not (shutil.which("git") and shutil.which("tar")):
        return "it needs git and tar"
    archive = subprocess.run(["git", "archive", _RELEASE], cwd=OUR_TREE, capture_output=True, check=False)
    if archive.returncode:
        return f"this checkout lacks the commit {_RELEASE}"
    tree.mkdir()
    subprocess.run(["tar", "-x"], cwd=tree, input=archive.stdout, check=True)
    return None


def install_its_charts(tree: Path) -> None:
    """The release draws with libraries that this tree no longer needs, so they go beside its source."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(tree)]
    subprocess.run([*pip, "-c", str(tree / "constraints.txt"), "plotly", "narwhals"], check=True)
