"""Child processes that may die at any time."""

import io
import resource
import traceback
from contextlib import closing

import pytest

from dtfuzz.sandbox.child import Child, Gone, with_deep_stack


def test_writing_to_a_dead_child_leaves_no_view_of_a_buffer_for_the_garbage_collector():
    exporter = type(io.BytesIO().getbuffer().obj)
    with closing(Child("builtins:id")) as child:
        with pytest.raises(Gone):
            child.receive(120)
        with pytest.raises(Gone) as caught:
            child.send("anything")
    frames = traceback.walk_tb(caught.value.__context__.__traceback__)
    held = [value for frame, _ in frames for value in frame.f_locals.values()]
    assert held
    assert not any(isinstance(v, memoryview) and isinstance(v.obj, exporter) for v in held)


def test_deep_calls_map_no_new_memory():
    def descend(depth):
        return depth and descend(depth - 1)

    def dive_often():
        for _ in range(1000):
            descend(500)

    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    with_deep_stack(dive_often)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 1000
