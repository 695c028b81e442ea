"""Compiler faults that no single op shows: in passes, the scheduler and the reuse of buffers.

`setup_text` gives a --setup file that plants some of them. Each drops a guard that the compiler
needs. torch is imported only by the faults themselves, so that the table can be read without it.
"""

from pathlib import Path

FAULTS = {}


def setup_text(*names):
    return Path(__file__).read_text() + "".join(f"\nFAULTS[{name!r}]()" for name in names)


def fault(plant):
    FAULTS[plant.__name__] = plant
    return plant


def rewrite(owner, name, old, new):
    """Edit the source of one of torch's functions, in memory."""
    import inspect
    import textwrap

    function = getattr(owner, name)
    text = textwrap.dedent(inspect.getsource(function))
    assert old in text, f"this torch's {name} has no {old!r}"
    made = {}
    exec(
        "from __future__ import annotations\n" + text.replace(old, new), function.__globals__, made
    )
    function.__code__ = made[name].__code__


@fault
def reinplacing_ignores_later_readers():
    from torch._inductor.fx_passes import reinplace

    header = "def any_use_of_views_after_node(node, shared_view_nodes, *, copy_node, mutated_arg):"
    rewrite(reinplace, "reinplace_inplaceable_ops_core", header, f"{header}\n        return False")


@fault
def returned_clone_is_removed():
    from torch._inductor.fx_passes import post_grad

    rewrite(post_grad, "remove_noop_ops", "and node_storage in output_storages", "and False")


@fault
def two_flips_cancel_whatever_their_dims():
    import torch
    from torch._inductor import config

    def cancel(graph):
        flip = torch.ops.prims.rev.default
        for node in graph.find_nodes(op="call_function", target=flip):
            if node.args[0].target is flip and all(user.op != "output" for user in node.users):
                node.replace_all_uses_with(node.args[0].args[0])

    config.post_grad_custom_pre_pass = cancel


@fault
def slices_of_one_shape_are_merged():
    import torch
    from torch._inductor import config

    def merge(graph):
        seen = {}
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.slice.Tensor):
            first = seen.setdefault((*node.args[:2], str(node.meta["val"].shape)), node)
            if first is not node:
                node.replace_all_uses_with(first)

    config.joint_custom_post_pass = merge


@fault
def second_written_input_is_not_copied_back():
    import torch
    from torch._inductor import config

    def drop(graph):
        copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
        for node in [copy for copy in copies if not copy.users][1:]:
            graph.erase_node(node)

    config.post_grad_custom_post_pass = drop


@fault
def readers_are_not_computed_before_a_write():
    from torch._inductor.graph import GraphLowering

    rewrite(GraphLowering, "mark_buffer_mutated", "user.realize()", "pass")


@fault
def a_write_fuses_with_any_earlier_reader():
    from torch._inductor.scheduler import Scheduler

    Scheduler.fusable_weak_dep = lambda self, dep, first, _: dep.name in first.get_buffer_names()


@fault
def a_reader_fuses_whatever_its_index():
    from torch._inductor.scheduler import Scheduler

    right = Scheduler.fusable_read_and_write

    def fusable(self, read, write, **options):
        is_alike = read.name == write.name and read.get_numel() == write.get_numel()
        return is_alike or right(self, read, write, **options)

    Scheduler.fusable_read_and_write = fusable


@fault
def a_buffer_is_updated_in_place_whatever_its_index():
    from torch._inductor.scheduler import SchedulerNode

    guard = "read_dep.index == write_dep.index and read_dep.size == write_dep.size"
    rewrite(SchedulerNode, "can_inplace", guard, "True")


@fault
def a_buffer_is_updated_in_place_before_its_last_reader():
    from torch._inductor.scheduler import BaseSchedulerNode

    only = "len(remaining_uses) == 1"
    rewrite(BaseSchedulerNode, "decide_inplace_update", only, "remaining_uses")
