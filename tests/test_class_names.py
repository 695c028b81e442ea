import ast
from collections import Counter
from pathlib import Path

import dtfuzz


def test_no_class_name_stands_twice():
    modules = (ast.parse(p.read_bytes()) for p in Path(dtfuzz.__file__).parent.rglob("*.py"))
    names = Counter(n.name for m in modules for n in m.body if isinstance(n, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
