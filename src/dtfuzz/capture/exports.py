"""Find the case files inside the test suites that `dtfuzz export` writes."""

from __future__ import annotations

import ast
import contextlib
import itertools
from dataclasses import replace
from pathlib import Path

from dtfuzz.capture import files
from dtfuzz.capture.files import BadFile, UserFile
from dtfuzz.program.source import MARKER, imports


def cases_in(suite: UserFile) -> list[UserFile] | None:
    """None unless the file is an exported suite."""
    if suite.is_case or not suite.text.startswith(MARKER):
        return None
    tree = ast.parse(suite.text)
    classes = (node for node in tree.body if isinstance(node, ast.ClassDef))
    methods = (node for test in classes for node in test.body if isinstance(node, ast.FunctionDef))
    found = [_from_method(suite, method) for method in methods if "device =" in ast.unparse(method)]
    # The pytest format holds no case itself: it names the scripts beside it.
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    for script in sorted(
        {*constants} & {p.stem for p in Path(suite.path).parent.glob("*.py")}, key=str
    ):
        with contextlib.suppress(BadFile):
            found.append(files.read(Path(suite.path).with_name(f"{script!s}.py")))
    return [source for source in found if source.is_case]


def _from_method(suite: UserFile, method: ast.FunctionDef) -> UserFile:
    """A method defines its case, then names its device, then runs it."""
    head = itertools.takewhile(lambda s: not ast.unparse(s).startswith("device ="), method.body)
    lines = (ast.unparse(s) for s in head if not isinstance(s, ast.Import))
    body = "\n".join(line for line in lines if not line.startswith("self.addCleanup("))
    return replace(suite, text=imports(body) + body, is_case=True)
