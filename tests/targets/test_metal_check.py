import pytest

from dtfuzz.targets.base import CompileFailure, MachineFault, Unsupported
from dtfuzz.targets.metal_check import type_check

LEGAL = [
    "bfloat tmp0 = static_cast<bfloat>(1.5); tmp0 = tmp0 * tmp0 + 1; out[0] = -tmp0;",
    "bfloat tmp0 = 0; half tmp1 = 0.5; float tmp2 = tmp0; tmp1 = tmp2;",
    "out[0] = c10::metal::max(out[1], out[2]); out[1] = metal::abs(out[0]);",
    "auto tmp0 = out[0] < 1.0 && !out[1] ? out[0] : static_cast<bfloat>(NAN);",
]
ILLEGAL = {
    "out[0] = 0.0;": "does not convert",
    "bfloat tmp0 = -HUGE_VALF;": "does not convert",
    "out[0] = out[1] * 2.0;": "does not convert",
    "half tmp0; out[0] = tmp0;": "does not convert",
    "{ auto tmp0 = 1; } auto tmp1 = tmp0;": "out of its scope",
    "int x0 = 1; int x0 = 2;": "declared twice",
    "auto tmp0 = 1.0 & 1;": "integer operator",
    "auto tmp0 = out[1.0];": "not an integer",
    "auto tmp0 = 1 +;": "does not parse",
    "if (true) {": "brackets",
    "} kernel void f(device int* other) {": "one name",
}
UNKNOWN = ["out[0] = metal::novel(1.0);", "out[0] = 0.0; novel(1);", "float4x4 tmp0;"]


@pytest.fixture(scope="module")
def problems():
    bodies = [*ILLEGAL, *UNKNOWN, *LEGAL]
    kernels = [f"kernel void f(device bfloat* out) {{\n{body}\n}}" for body in bodies]
    return dict(zip(bodies, type_check("g++", kernels), strict=True))


@pytest.mark.parametrize("body", LEGAL)
def test_legal_metal_passes_after_kernels_that_fail(problems, body):
    assert problems[body] is None


@pytest.mark.parametrize("body", ILLEGAL)
def test_illegal_metal_is_a_labelled_finding(problems, body):
    assert isinstance(problems[body], CompileFailure)
    assert ILLEGAL[body] in str(problems[body])
    assert "not confirmed on a Mac" in str(problems[body])


@pytest.mark.parametrize("body", UNKNOWN)
def test_what_the_header_does_not_declare_is_skipped(problems, body):
    assert isinstance(problems[body], Unsupported)


def test_one_fault_reads_the_same_whatever_its_names_and_literals():
    kernels = [
        f"kernel void f() {{ bfloat {name};\n{name} = {value};\n}}"
        for name, value in [("tmp4", "0.0"), ("tmp_scoped12", "-HUGE_VALF"), ("tmp0", "1e-05")]
    ]
    assert len({str(problem) for problem in type_check("g++", kernels)}) == 1


def test_a_broken_compiler_is_not_a_finding():
    with pytest.raises(MachineFault):
        type_check("false", ["kernel void f() {}"])
