"""Batch-built kernels against the real compiler's own builds."""

import pytest
import torch

from dtfuzz.inputs import runnable, values
from dtfuzz.inputs.dtypes import identical
from dtfuzz.oracle.runs import run_sets
from dtfuzz.results.target import TargetName
from dtfuzz.targets import cpp_batch, registry
from dtfuzz.targets.base import Unit
from dtfuzz.targets.dynamo import NotBuilt, headline
from dtfuzz.targets.watch import without_graph_caches
from tests.generated import programs, subject_of

pytestmark = pytest.mark.filterwarnings("ignore")
# Inductor's ldexp of mixed dtypes reads uninitialised memory, so it differs even from itself.
SCOPE = {"ops": ["activation", "normalisation", "division"], "skip_ops": ["ldexp"]}


@without_graph_caches()
def test_batch_built_kernels_are_bit_identical_to_torch_compiles_own():
    drawn = programs(2, modes=["forward"], **SCOPE) + programs(1, modes=["backward"], **SCOPE)
    target = registry.resolve(TargetName.parse("cpu"), patches_compiler=True)
    lowered = [target.lower(Unit(runnable.load(p, "cpu"), runnable.calls(p, "cpu"))) for p in drawn]
    with pytest.raises(NotBuilt):
        lowered[0].load()(*runnable.calls(drawn[0], "cpu")[0])
    kernels = list(target._waiting)
    target.link()
    compared, checked = 0, []
    for program, batched in zip(drawn, lowered, strict=True):
        subject = subject_of(program, values.input_sets(program, 0))
        ours = run_sets(batched.load(), subject, range(values.INPUT_SETS)).results
        checked.append((batched, subject, ours))
        torch._inductor.codecache.PyCodeCache.cache_clear()
        plain = torch.compile(runnable.load(program, "cpu"), dynamic=False)
        theirs = run_sets(plain, subject, range(values.INPUT_SETS)).results
        assert batched.kernels and ours.keys() == theirs.keys()
        assert all(identical(ours[n][key], theirs[n][key]).all() for n in ours for key in ours[n])
        compared += len(ours)
    assert compared > 2 * values.INPUT_SETS
    cpp_batch.build(kernels, optimised=False)
    for batched, subject, expected in checked:
        quick = run_sets(batched.load(), subject, expected).results
        assert all(
            identical(quick[n][key], expected[n][key]).all() for n in quick for key in quick[n]
        )
    target.reset()


def test_a_kernel_that_does_not_build_or_that_throws_costs_only_itself():
    def kernel(body):
        head = "#include <torch/csrc/inductor/cpp_prefix.h>\n"
        head += 'extern "C" void kernel(float* out, const int64_t n)'
        return cpp_batch.Kernel(["float*", "const int64_t"], f"{head} {{ {body} }}")

    good, bad, throwing = map(kernel, ["out[0] = n;", "out[0] = missing;", 'TORCH_CHECK(n, "no");'])
    cpp_batch.build([good, bad, throwing])
    out = torch.zeros(1)
    good(out, -7)
    assert out.item() == -7
    assert "missing" in str(bad.failure)
    with pytest.raises(RuntimeError, match="no") as caught:
        throwing(out, 0)
    assert headline(caught.value) == "RuntimeError: no"


@without_graph_caches()
def test_the_kernels_after_a_graph_break_join_the_same_batch():
    def fn(x):
        return (x * 2)[x > 0].sin()

    x = torch.arange(-2.0, 4)
    target = registry.resolve(TargetName.parse("cpu"), patches_compiler=True)
    lowered = target.lower(Unit(fn, [(x,)]))
    assert ["sin" in kernel for kernel in lowered.kernels] == [False, True]
    target.link()
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(lowered.load()(x), fn(x))
    target.reset()


def test_a_kernel_is_built_for_the_vectors_that_it_was_written_for(monkeypatch):
    widths = []
    monkeypatch.setattr(
        cpp_batch, "_build", lambda *_: widths.append(torch._inductor.config.cpp.simdlen)
    )
    with torch._inductor.config.patch({"cpp.simdlen": 256}):
        narrow = cpp_batch.Kernel([], "")
    cpp_batch.build([cpp_batch.Kernel([], ""), narrow])
    assert widths == [None, 256]
