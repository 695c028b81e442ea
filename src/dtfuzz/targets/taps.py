"""Record what compiled code does inside: each graph's inputs, and each buffer that it fills.

The kernels stay as they are. Inductor's Python wrapper gains a line after each of them, which
copies the new buffers while a recording is open and does nothing otherwise. The one exception is
a kernel that draws random numbers: it also stores them, as nothing else can say what they were.
"""

from __future__ import annotations

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx
from torch._dynamo.output_graph import OutputGraph
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._inductor import compile_fx, config, ir
from torch._inductor.codecache import FxGraphCache
from torch._inductor.graph import GraphLowering
from torch._inductor.output_code import CompiledFxGraph
from torch._inductor.scheduler import BaseSchedulerNode, Scheduler
from torch._inductor.utils import copy_misaligned_inputs
from torch._inductor.virtualized import V

from dtfuzz.capture.copies import Archive, Copier, is_plain
from dtfuzz.capture.modes import Modes
from dtfuzz.capture.places import interpret
from dtfuzz.capture.recording import GraphRun, KernelRun, Recording, Rewrite
from dtfuzz.targets import stages
from dtfuzz.targets.base import Function, Target, Unit
from dtfuzz.targets.hooks import around

Follower = Callable[[KernelRun], None]
_DRAWS = ("prims::inductor_random", "prims::inductor_randint")
_numbers = itertools.count()


class TappedUnit(Unit):
    """A function that will be judged at depth. A target that has taps compiles it with them."""


@dataclass(frozen=True)
class _GraphOrigin:
    """What a `CompiledFxGraph` was generated from."""

    graph: fx.GraphModule
    rewrites: tuple[Rewrite, ...]
    replays: bool  # as a CUDA graph, whose memory pool must hold no copies of ours


@dataclass
class _State:
    """Not per thread, since autograd runs a GPU's backward pass on a thread of its own."""

    sources: dict[int, _GraphOrigin] = field(default_factory=dict)
    history: stages.History = field(default_factory=stages.History)
    module: fx.GraphModule | None = None  # that Inductor is compiling
    unreported: list[Any] = field(default_factory=list)  # buffers written since the last tap
    draws: set[str] = field(default_factory=set)
    recording: Recording | None = None
    archive: Archive = field(default_factory=Archive)
    graph_run: GraphRun | None = None
    kernel_run: KernelRun | None = None
    offloads: bool = False  # copies go to the CPU
    replays: bool = False
    skips_replay: bool = False
    follower: Follower | None = None
    backward_followers: dict[int | None, Follower] = field(default_factory=dict)  # by graph id
    stores_draws: bool = True
    skips_backend: bool = False
    skips_kernels: bool = False


_state = _State()


@contextlib.contextmanager
def tapping(scratch: str | None = None) -> Iterator[None]:
    """Whatever is compiled inside this context can be recorded, inside this context.

    The graph caches stay on or off, as their own bugs should show. They get an empty folder under
    `scratch`: being keyed by torch's files, they would hide a compiler that was patched in memory.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(forget)
        stack.enter_context(hooked())
        for cache in (FxGraphCache, AOTAutogradCache):
            folder = stack.enter_context(tempfile.TemporaryDirectory("", "graphs-", scratch))
            stack.enter_context(patch.object(cache, "_get_tmp_dir", staticmethod(folder.__str__)))
        yield


def forget() -> None:
    """What has been compiled so far can no longer be recorded."""
    _state.sources.clear()


@contextlib.contextmanager
def hooked() -> Iterator[None]:
    """The taps alone. What is compiled in one such context can be recorded in a later one."""
    hooks = around(
        (OutputGraph, "call_user_compiler", _compile_graph),
        (compile_fx, "fx_codegen_and_compile", _generate_code),
        (compile_fx, "cudagraphify", _as_cuda_graph),
        (GraphLowering, "run_node", _lower_node),
        (Scheduler, "can_buffer_be_removed_through_fusion", _can_remove),
        (BaseSchedulerNode, "mark_run", _mark_run),
        (Scheduler, "free_buffers", _free_buffers),
        (CompiledFxGraph, "__call__", _run_kernels),
    )
    with stages.keeping(_state.history), hooks:
        yield


def hooked_for(unit: Unit, target: Target) -> contextlib.AbstractContextManager[None]:
    is_tapped = target.patches_compiler and isinstance(unit, TappedUnit)
    return hooked() if is_tapped else contextlib.nullcontext()


@contextlib.contextmanager
def recording(stores_draws: bool = True) -> Iterator[Recording]:
    """Make a call, and its backward pass, inside this context."""
    made = Recording()
    with patch.multiple(_state, recording=made, archive=Archive(), stores_draws=stores_draws):
        yield made


@contextlib.contextmanager
def without_backend() -> Iterator[None]:
    """Compiled functions run Dynamo's graphs in eager, and compile nothing new."""
    with (
        patch.multiple(_state, skips_backend=True),
        torch.compiler.set_stance("eager_on_recompile"),
    ):
        yield


def without_cuda_graphs() -> contextlib.AbstractContextManager[Any]:
    """Kernels are launched one by one. A replay would overwrite the outputs of the last one."""
    return patch.multiple(_state, skips_replay=True)


def following(follower: Follower) -> contextlib.AbstractContextManager[Any]:
    """Hand over each run of generated code in this context, and later that of its backward pass.

    Its copies are on the CPU, and none is kept afterwards.
    """
    return patch.multiple(_state, follower=follower)


def tapped(traced: fx.GraphModule, compiled: Function) -> Function:
    """The compiled form of a graph, as a function whose calls can be recorded."""

    def call(*inputs: Any) -> Any:
        if _state.skips_backend:
            return interpret(traced, *inputs)
        if _state.recording is None or _state.graph_run is not None:
            return compiled(*inputs)
        copies = _state.archive.keep(inputs)
        run = GraphRun(traced, copies, Modes.now(), compiled, without_kernels)
        _state.recording.graph_runs.append(run)
        with patch.multiple(_state, graph_run=run):
            return compiled(*inputs)

    return call


def tap(buffers: Mapping[str, str], variables: Mapping[str, Any]) -> None:
    """Called by generated code, with the name of each new buffer by that of its node."""
    run = _state.kernel_run
    if run is None or (_state.replays and torch.cuda.is_current_stream_capturing()):
        return
    for node, buffer in buffers.items():
        value = variables.get(buffer)
        if isinstance(value, Tensor) and value.layout == torch.strided:
            run.taps[node] = _moved(value, run, _state.replays or _state.offloads)


def _moved(tensor: Tensor, run: KernelRun, to_cpu: bool) -> Tensor:
    copy = Archive.window(tensor, "cpu" if to_cpu else tensor.device)
    run.homes[copy] = tensor.device
    return copy


def _compile_graph(
    call_backend: Function, output: OutputGraph, module: fx.GraphModule, *args: Any, **kwargs: Any
) -> Function:
    traced = stages.snapshot(module)
    _state.history.rewrites.clear()
    return tapped(traced, call_backend(output, module, *args, **kwargs))


def without_kernels() -> contextlib.AbstractContextManager[Any]:
    """Compiled code runs its rewritten graphs in eager."""
    return patch.multiple(_state, skips_kernels=True)


def _generate_code(generate: Function, module: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    if _state.module is not None:  # a candidate that autotuning tries
        return generate(module, *args, **kwargs)
    history = _state.history
    history.functional = None
    with patch.multiple(_state, module=module, unreported=[], draws=set()):
        try:
            code = generate(module, *args, **kwargs)
        except Exception:
            if _state.draws and _state.recording:
                _state.recording.failed_with_draws = True
            raise
    if isinstance(code, CompiledFxGraph) and history.functional is not None:
        number = next(_numbers)
        replays = bool(config.triton.cudagraphs) and "cuda" in code.device_types
        _state.sources[number] = _GraphOrigin(history.functional, tuple(history.rewrites), replays)
        code.dtfuzz_source = number  # the caches keep it too
    history.rewrites.clear()
    return code


def _as_cuda_graph(cudagraphify: Function, launch: Function, *args: Any, **kwargs: Any) -> Function:
    replay = cudagraphify(launch, *args, **kwargs)
    return lambda inputs: (launch if _state.skips_replay else replay)(inputs)


def _is_tapped() -> bool:
    graph = V.graph
    in_python = not (graph.cpp_wrapper or getattr(graph, "fx_wrapper", False))
    return in_python and graph.module is _state.module


def _lower_node(run_node: Function, graph: GraphLowering, node: fx.Node) -> Any:
    result = run_node(graph, node)
    is_op = _state.stores_draws and isinstance(node.target, torch._ops.OpOverload)
    if is_op and node.target.name() in _DRAWS and _is_tapped():  # type: ignore[union-attr]
        result.realize()
        _state.draws.add(result.get_name())
        graph.never_reuse_buffers.add(result.get_name())
    return result


def _can_remove(can_remove: Function, scheduler: Scheduler, name: str, *args: Any) -> Any:
    return name not in _state.draws and can_remove(scheduler, name, *args)


def _mark_run(mark_run: Function, node: BaseSchedulerNode) -> None:
    mark_run(node)
    if _is_tapped():
        _state.unreported += node.get_outputs()


def _free_buffers(free_buffers: Function, scheduler: Scheduler) -> None:
    """Inductor frees buffers just after it has written the call of a kernel."""
    if _is_tapped():
        written, _state.unreported = _state.unreported, []
        names = {b.node.get_origin_node(): b.get_name() for b in written if _holds_its_node(b)}
        if buffers := {node.name: name for node, name in names.items() if node is not None}:
            V.graph.wrapper_code.add_import_once(f"from {__name__} import tap as dtfuzz_tap")
            V.graph.wrapper_code.writeline(f"dtfuzz_tap({buffers!r}, locals())")
    free_buffers(scheduler)


def _holds_its_node(buffer: Any) -> bool:
    """One C++ call holds many loops, so a buffer may be overwritten before the call returns."""
    graph, name = V.graph, buffer.get_name()
    unstored = (graph.removed_buffers, graph.inplaced_to_remove)
    gone = (*unstored, graph.mutated_buffers, graph.wrapper_code.freed)
    is_plain = isinstance(buffer.node.get_output_spec(), ir.FixedLayout | ir.NonOwningLayout)
    return is_plain and not buffer.get_mutations() and not any(name in names for names in gone)


def _run_kernels(run_kernels: Function, code: CompiledFxGraph, inputs: list[Any]) -> Any:
    source = _state.sources.get(getattr(code, "dtfuzz_source", -1))
    if source and _state.skips_kernels:
        return list(interpret(source.graph, *inputs))
    if source is None or _state.kernel_run is not None:
        return run_kernels(code, inputs)
    graph_id, is_backward = code.fx_kwargs.get("graph_id"), code.fx_kwargs.get("is_backward")
    owner = _forward_run(graph_id) if is_backward else _state.graph_run
    follower = None if owner else _follower_of(graph_id, bool(is_backward))
    if source.replays and _state.skips_replay:  # a replay would have seen to it
        copy_misaligned_inputs(inputs, code.inputs_to_check)
    if not (owner or follower):
        return run_kernels(code, inputs)
    run = KernelRun(source.graph, [], graph_id, bool(is_backward), source.rewrites)
    keep = partial(_offloaded, run) if follower else _state.archive.keep
    arguments = list(inputs)  # the call empties the list
    run.inputs = keep(arguments)
    with patch.multiple(_state, kernel_run=run, replays=source.replays, offloads=bool(follower)):
        outputs = run_kernels(code, inputs)
    kept = keep([*outputs, *arguments])
    run.outputs, run.inputs_after = kept[: len(outputs)], kept[len(outputs) :]
    del arguments
    if owner:
        owner.kernel_runs.append(run)
    elif follower:
        follower(run)
    return outputs


def _follower_of(graph_id: int | None, is_backward: bool) -> Follower | None:
    if is_backward:
        return _state.backward_followers.pop(graph_id, None)
    if _state.follower:
        _state.backward_followers[graph_id] = _state.follower
    return _state.follower


def _offloaded(run: KernelRun, values: list[Any]) -> list[Any]:
    """Copies on the CPU, which share memory as the values do."""
    copy, copies = Copier("cpu"), []
    for value in values:
        is_copied = isinstance(value, Tensor) and is_plain(value)
        copies.append(copy(value) if is_copied else value)
        if is_copied:
            run.homes[copies[-1]] = value.device
    return copies


def _forward_run(graph_id: int | None) -> GraphRun | None:
    """Backward passes come in the reverse order of their forward passes.

    One graph of Dynamo's may be several of Inductor's, as when it is cut at DDP's buckets.
    """

    def count(run: GraphRun) -> int:
        return sum(kernels.graph_id == graph_id for kernels in run.kernel_runs)

    runs = _state.recording.graph_runs if _state.recording else []
    return min(filter(count, reversed(runs)), key=count, default=None)
