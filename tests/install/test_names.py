"""What a search of the source should find."""

import ast
from collections import Counter
from pathlib import Path

import kbrl_cli


def test_no_two_classes_share_a_name():
    trees = [ast.parse(path.read_bytes()) for path in Path(kbrl_cli.__file__).parent.rglob("*.py")]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []
