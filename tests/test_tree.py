import ast
from collections import Counter

from tests.conftest import ROOT

PACKAGES = ("loadgen", "scenarios", "servers", "simulator", "tokenplan")


def test_no_two_classes_share_a_name():
    trees = [ast.parse(path.read_text()) for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
