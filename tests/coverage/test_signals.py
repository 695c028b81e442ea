import subprocess
import sys

WATCHER = """
import os, watched, ignored
from dtfuzz.coverage.lines import watch
new_lines = watch(os.getcwd() + os.sep, ("watched.py",))
for value in (1, 1, 0):
    watched.f(value), ignored.f(value)
    print(sorted(new_lines() - {"watched.py:1"}))
"""


def test_a_line_is_reported_once_and_only_in_watched_files(tmp_path):
    for name in ("watched.py", "ignored.py"):
        (tmp_path / name).write_text("def f(x):\n    if x:\n        return 1\n    return 2\n")
    (tmp_path / "main.py").write_text(WATCHER)
    run = subprocess.run(
        [sys.executable, "main.py"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert run.stdout.splitlines() == ["['watched.py:2', 'watched.py:3']", "[]", "['watched.py:4']"]
