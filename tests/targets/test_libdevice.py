"""Triton compiles for an NVIDIA GPU without one, so these need only a CUDA build of torch."""

from unittest import mock

import pytest

from dtfuzz.targets import libdevice

triton = pytest.importorskip("triton", reason="needs Triton")
tl = pytest.importorskip("triton.language")
maths = pytest.importorskip("triton.language.extra.libdevice")
llvm = pytest.importorskip("triton._C.libtriton").llvm


@triton.jit
def kernel(pointer):
    at = pointer + tl.arange(0, 128)
    x = tl.load(at)
    tl.device_assert(x == x)
    tl.store(at, maths.pow(maths.tan(x), maths.lgamma(x)))


def ptx(dtype):
    source = triton.compiler.ASTSource(kernel, {"pointer": f"*{dtype}"})
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    return triton.compile(source, target, {"debug": True}).asm["ptx"]


@pytest.fixture(autouse=True)
def uncached(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize("dtype", ["fp32", "fp64"])
def test_an_excerpt_gives_the_same_code_as_the_whole_library(dtype):
    whole = ptx(dtype)
    watched = mock.patch.object(llvm, "link_extern_libs", wraps=llvm.link_extern_libs)
    with watched as link, libdevice.linked_in_part():
        assert ptx(dtype) == whole
    assert link.call_args.args[1][0].endswith(".ll")


@pytest.mark.parametrize("excerpt", ["", "this is not LLVM"])
def test_the_whole_library_makes_up_for_a_bad_excerpt(excerpt):
    whole = ptx("fp32")
    with mock.patch.object(libdevice, "_excerpt", return_value=excerpt), libdevice.linked_in_part():
        assert ptx("fp32") == whole
