"""From a bug in a user's script to a reproducer and a finding, on planted back ends."""

import runpy
from pathlib import Path

import pytest
import torch

from dtfuzz.capture import definitions
from tests.checking.planted import BACKENDS
from tests.cli.invoke import dtfuzz

MODEL = """\
import torch
from torch import nn


class Wave(nn.Module):
    def forward(self, x):
        return x.sin()


layers = [nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32), nn.GELU()) for _ in range(12)]
model = nn.Sequential(*layers[:7], Wave(), *layers[7:])
compiled = torch.compile(model, backend="wrong_sin")
with torch.no_grad():
    compiled(torch.randn(8, 32)), compiled(torch.randn(8, 32))
"""
CUSTOM = """\
import math
import os

import torch

SCALE = math.pi
data = torch.load(os.environ["NO_SUCH_VARIABLE"])


def helper(x):
    return x * SCALE


@torch.library.custom_op("filing::scaled", mutates_args=())
def scaled(data: torch.Tensor) -> torch.Tensor:
    return helper(data)


@scaled.register_fake
def _(data):
    return torch.empty_like(data)


print(scaled(data))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(MODEL)
    Path("planted.txt").write_text(BACKENDS)


def test_a_bug_in_a_model_becomes_one_op_without_weights_and_one_finding():
    flags = ["--setup", "planted.txt", "--out", "out", "--db", "bugs.db", "--json"]
    outcome = dtfuzz("check", "model.py", *flags)
    first, second = outcome.json
    assert outcome.code == 1
    assert (first["op"], first["source"], first["module"]) == ("sin", "model.py:7", "7")
    assert first["reproducer"] == second["reproducer"] == f"out/{first['finding']}.py"
    (finding,) = dtfuzz("triage", "--db", "bugs.db", "--json").json
    assert (finding["id"], finding["ops"], finding["hits"]) == (first["finding"], ["sin"], 1)
    assert len(Path(first["reproducer"]).read_text()) < 2000
    exec(BACKENDS, {})
    with pytest.raises(SystemExit, match="1"):
        runpy.run_path(first["reproducer"])["main"]()
    Path(first["reproducer"]).write_text("mine")
    assert dtfuzz("check", "model.py", *flags).err.endswith("move it, or use another --out\n")
    assert Path(first["reproducer"]).read_text() == "mine"


def test_a_reproducer_has_the_settings_that_its_script_changed_and_its_bug_needs():
    Path("planted.txt").write_text("""import torch
@torch._dynamo.register_backend
def wrong_sin(module, inputs):
    needs = torch._dynamo.config.specialize_int and torch.backends.cuda.matmul.allow_tf32
    return lambda *args: [out + bool(needs) for out in module(*args)]
""")
    Path("model.py").write_text("""import torch._functorch.config
torch._dynamo.config.specialize_int = torch._functorch.config.recompute_views = True
torch.set_float32_matmul_precision("high")
torch.compile(lambda x: x.sin(), backend="wrong_sin")(torch.ones(4))
""")
    (result,) = dtfuzz("check", "model.py", "--setup", "planted.txt", "--out", "o", "--json").json
    text = Path(result["reproducer"]).read_text()
    assert "config.specialize_int = True" in text and "allow_tf32 = True" in text
    assert "recompute_views" not in text


def test_a_place_that_cannot_be_written_is_refused_before_any_work():
    assert dtfuzz("check", "model.py", "--out", "model.py/out").refused("cannot write model.py/out")
    assert dtfuzz("check", "model.py", "--db", "planted.txt").refused("planted.txt")
    assert dtfuzz("check", "model.py", "--out", "out", "--no-reduce").refused("--no-reduce")
    assert Path("planted.txt").read_text() == BACKENDS


def test_a_custom_op_is_cut_out_of_its_file_with_what_it_needs(tmp_path, monkeypatch):
    Path("mine.py").write_text(CUSTOM)
    module = type(torch)("mine")
    module.__file__ = str(tmp_path / "mine.py")
    monkeypatch.setitem(definitions.sys.modules, "mine", module)
    monkeypatch.delitem(definitions.sys.modules, __name__)  # this file names the op too
    exec(definitions.of_ops(["filing.scaled.default", "aten.sin.default", "sin"]), {})
    assert torch.ops.filing.scaled(torch.ones(())) == torch.pi
    assert torch.ops.filing.scaled(torch.ones(2, device="meta")).shape == (2,)
