"""Helion kernels are plain torch code, so a stand-in that slices rows can run them in eager."""

import sys
from types import ModuleType, SimpleNamespace

import pytest
import torch

from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Form, Layout, Literal, Node, Program, Ref, Role, Scalar, Tensor
from dtfuzz.program.source import case_file
from dtfuzz.report.foreign import helion_source
from dtfuzz.report.helion_plan import DoesNotFit

VALUES = (1, -2, 3, 0, 5, -1, 2)


@pytest.fixture
def eager_helion(monkeypatch):
    helion, language = ModuleType("helion"), ModuleType("helion.language")
    helion.language, helion.Config, helion.kernel = language, dict, lambda fn, **settings: fn
    helion.exc = SimpleNamespace(BaseWarning=Warning)
    language.tile = lambda rows: [slice(start, start + 3) for start in range(0, rows, 3)]
    monkeypatch.setitem(sys.modules, "helion", helion)
    monkeypatch.setitem(sys.modules, "helion.language", language)


def x(name, *shape, dtype=DType.FP32, **details):
    return Tensor(name, dtype, shape, VALUES, **details)


def program(inputs, *steps, outputs=None):
    nodes = tuple(
        Node(f"t{n}", op, tuple(Ref(a) if type(a) is str else Literal(a) for a in args))
        for n, (op, *args) in enumerate(steps)
    )
    return Program(tuple(inputs), nodes, outputs or (nodes[-1].name,))


FITS = {
    "broadcast": program(
        [x("x0", 4, 1, 5, layout=Layout.SLICED), x("x1", 2, 1), Scalar("s0", 1.5)],
        ("mul", "x1", "s0"),
        ("add", "x0", "t0"),
        outputs=("t0", "t1"),
    ),
    "0-d operand": program(
        [x("x0", 7, dtype=DType.INT8), x("c0", dtype=DType.INT64, role=Role.BUFFER, on_cpu=True)],
        ("mul", "c0", 100),
        ("mul", "x0", "t0"),
        ("gt", "t1", 0),
    ),
    "0-d result": program(
        [x("x0", 7, dtype=DType.INT8), x("x1", dtype=DType.INT64)],
        ("amax", "x0", 0, False),
        ("mul", "t0", "x1"),
        ("mul", "t1", 100),
    ),
    "inner reduction": program(
        [x("x0", 4, 5, 2), x("x1", 3, 1, 2)], ("sum", "x0", 1, False), ("sub", "t0", "x1")
    ),
    "kept dimension": program(
        [x("x0", 4, 5, 2)], ("amax", "x0", 0, True), ("sub", "x0", "t0"), ("cumsum", "t1", -3)
    ),
    "product": program(
        [x("x0", 2, 4, 5), x("x1", 5, 6)],
        ("mul_operator", 2.0, "x0"),
        ("matmul", "t0", "x1"),
        ("argmax", "t1", -1, False),
    ),
}
DOES_NOT_FIT = {
    "other op": program([x("x0", 4)], ("flatten", "x0")),
    "two directions": program([x("x0", 4, 5)], ("cumsum", "x0", 0), ("cumsum", "t0", 1)),
    "batched": program([x("x0", 2, 3, 3)], ("matmul", "x0", "x0")),
    "long row": program([x("x0", 5000)], ("sum", "x0", 0, False)),
    "empty": program([x("x0", 0)], ("neg", "x0")),
    "backward": program([x("x0", 4, requires_grad=True)], ("neg", "x0")),
    "in place": Program((x("x0", 4),), (Node("t0", "neg", (Ref("x0"),), Form.IN_PLACE),), ("t0",)),
}


def load(case):
    names = {}
    exec(case_file(case) + helion_source(case), names)
    return names["compile_fn"], names["fn"], names["make_inputs"]("cpu")


@pytest.mark.parametrize("name", FITS)
def test_the_kernels_compute_what_the_program_does(eager_helion, name):
    compile_fn, fn, inputs = load(FITS[name])
    torch.testing.assert_close(compile_fn(fn, inputs)(*inputs), fn(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize("name", DOES_NOT_FIT)
def test_other_programs_are_refused(name):
    with pytest.raises(DoesNotFit):
        helion_source(DOES_NOT_FIT[name])
