import torch

from dtfuzz.capture.observe import Subject
from dtfuzz.oracle.record import record


def test_divisions_are_named_for_the_kernel_that_does_them():
    def divisions(x):
        return x // 2, *(x.div(2, rounding_mode=mode) for mode in ("floor", "trunc", None))

    tape = record(Subject(divisions, lambda n: (torch.ones(3),)), 0)
    names = [step.kernel_name for step in tape.steps]
    assert names == ["floor_divide", "floor_divide", "div_trunc", "div"]
