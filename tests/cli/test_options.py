import math
import subprocess
import sys

import pytest

from dtfuzz.cli.options import parse_settings, print_json, read_setup
from dtfuzz.errors import UserError
from tests.store.samples import campaign, case


def test_settings():
    parsed = parse_settings(["a.b=1", "c=true", "d=None", "e=strict", "f=0.5", "g=x=y"])
    assert dict(parsed) == {"a.b": 1, "c": True, "d": None, "e": "strict", "f": 0.5, "g": "x=y"}
    with pytest.raises(UserError, match="KEY=VALUE"):
        parse_settings(["a b=1"])


@pytest.mark.parametrize(
    "data", [b"\xef\xbb\xbf# a\r\nx = '\xc3\xa9'\r\n", b"# coding: latin-1\nx = '\xe9'\n"]
)
def test_a_setup_file_is_decoded_as_python_would(tmp_path, data):
    (tmp_path / "s.py").write_bytes(data)
    source = read_setup(tmp_path / "s.py").source
    assert source.startswith("#") and source.endswith("\nx = '\xe9'\n")


@pytest.mark.parametrize(
    "data", [None, b"def f(:", b"\xff\xfe", b"x = 1\0", pytest.param(b"#" * 2**21, id="huge")]
)
def test_a_bad_setup_file(tmp_path, data):
    if data is not None:
        (tmp_path / "s.py").write_bytes(data)
    with pytest.raises(UserError, match=r"--setup .*s\.py"):
        read_setup(tmp_path / "s.py")


def test_json_is_strict(capsys):
    print_json({"a": (math.nan, -math.inf, 1.5)})
    assert capsys.readouterr().out == '{"a": ["nan", "-inf", 1.5]}\n'


@pytest.mark.parametrize("command", ["--help", "triage", "status"])
def test_quick_commands_import_neither_torch_nor_numpy(tmp_path, command):
    campaign(tmp_path / "dtfuzz.db", case())
    arguments = [sys.executable, "-X", "importtime", "-m", "dtfuzz", command]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "numpy"}
