"""See what Dynamo does behind a compiled function: when it compiles, and whether a graph runs."""

from __future__ import annotations

import contextlib
import copy
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
import torch._dynamo
import torch._functorch.config
import torch._inductor.config
from torch import fx
from torch._dynamo.output_graph import OutputGraph
from torch._inductor.output_code import CompiledFxGraph

from dtfuzz.capture.copies import Copier
from dtfuzz.capture.intercept import Compilation, Function
from dtfuzz.capture.loading import current_line, is_library
from dtfuzz.program.graph import TF32
from dtfuzz.results.target import INDUCTOR
from dtfuzz.targets import stages
from dtfuzz.targets.private.dispatch import backward_node_number
from dtfuzz.targets.private.isolation import is_tracing

_LOWERED_OP = re.compile(r"^\s*target: \w+\.(\w+)", re.MULTILINE)
_USER_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_TUNING = (
    "max_autotune",
    "max_autotune_gemm",
    "max_autotune_pointwise",
    "coordinate_descent_tuning",
)
_STRICT = ("strict", "strict_pointwise")  # `numerics` that round after each pointwise op
_USER_STACK = "from user code:"

_OURS = ("suppress_errors", "enable_autograd_cache")  # settings that `check` changes for itself
# In eager, `torch.cond` and `flex_attention` have Dynamo trace them, and run the graph as it is.
_SELF_COMPILING = ("torch/_higher_order_ops/", "torch/nn/attention/flex_attention.py")


@dataclass(frozen=True, eq=False)
class Graph:
    """A graph that Dynamo traced, and what the back end made of it."""

    name: str  # of the traced function, such as "forward at model.py:12"
    compilation: Compilation  # its `fn` is the graph as it was before the back end saw it
    compiled: Function

    @property
    def module(self) -> fx.GraphModule:
        assert isinstance(self.compilation.fn, fx.GraphModule)
        return self.compilation.fn

    @property
    def examples(self) -> tuple[Any, ...]:
        """The fake tensors and symbolic numbers that it was traced on."""
        nodes = self.module.graph.find_nodes(op="placeholder")
        return tuple(node.meta.get("example_value") for node in nodes)

    @property
    def example_outputs(self) -> list[Any]:
        (end,) = self.module.graph.find_nodes(op="output")
        return [node.meta.get("example_value") for node in end.all_input_nodes]


@dataclass
class Watch:
    on_compile: Callable[[bool], None]  # True when a compilation starts, False when it ends
    graph_calls: int = 0
    # The back end's failures, which `suppress_errors` turns into a silent run in eager.
    failures: list[Exception] = field(default_factory=list)
    # Stands in for each call of a graph's compiled code, whichever way the call reached Dynamo.
    on_call: Callable[[Graph, tuple[Any, ...]], Any] | None = None
    on_failure: Callable[[Graph, Exception], None] | None = None
    # Told once of each piece of generated code that runs outside all of Dynamo's graphs.
    on_stray: Callable[[], None] | None = None
    compiles: bool = True  # otherwise no back end is asked, and graphs run in eager


@contextlib.contextmanager
def watching(watch: Watch) -> Iterator[None]:
    """Note in `watch` each graph that is compiled inside this context."""
    call_backend = OutputGraph.call_user_compiler
    install_callbacks = torch._dynamo.callback_handler.install_callbacks
    # A backward pass is compiled with Dynamo on, if a compiled function asks for it.
    on_compile: Any = torch.compiler.disable(watch.on_compile)
    run_kernels, strays = CompiledFxGraph.__call__, set()
    depth = running = 0  # compilations, and calls of graphs, that are under way

    def watched_backend(output: OutputGraph, module: fx.GraphModule, *args: Any) -> Function:
        def counted(*inputs: Any) -> Any:
            nonlocal running
            watch.graph_calls += 1
            running += 1
            try:
                return compiled(*inputs)
            finally:
                running -= 1

        def reported_call(*inputs: Any) -> Any:
            assert watch.on_call and graph
            return counted(*inputs) if is_tracing() else watch.on_call(graph, inputs)

        graph = _graph_of(output, module, counted) if watch.on_call else None
        try:
            compiled = (
                call_backend(output, module, *args) if watch.compiles or not graph else module
            )
        except torch._dynamo.exc.ShortenTraceback as error:
            watch.failures.append(error)
            if graph and watch.on_failure:
                watch.on_failure(graph, error)
            raise
        return reported_call if graph else counted

    def watched_kernels(code: CompiledFxGraph, inputs: list[Any]) -> Any:
        is_expected = depth or running or id(code) in strays or backward_node_number() is not None
        if watch.on_stray and not is_expected:
            strays.add(id(code))
            watch.on_stray()
        return run_kernels(code, inputs)

    # Registered callbacks would do, were they not dropped by a script's `torch.compiler.reset()`.
    @contextlib.contextmanager
    def reported(*args: Any, **kwargs: Any) -> Iterator[None]:
        nonlocal depth
        depth += 1
        on_compile(True)
        try:
            with install_callbacks(*args, **kwargs):
                yield
        finally:
            depth -= 1
            on_compile(depth > 0)

    with (
        patch.object(OutputGraph, "call_user_compiler", watched_backend),
        patch.object(CompiledFxGraph, "__call__", watched_kernels),
        patch.object(torch._dynamo.callback_handler, "install_callbacks", reported),
    ):
        yield


def _graph_of(output: OutputGraph, module: fx.GraphModule, compiled: Function) -> Graph | None:
    """None for a graph that torch traces for its own ends, and does not compile."""
    asked: Any = output.compiler_fn
    while inner := _wrapped_by(asked):
        asked = inner
    name = getattr(asked, "compiler_name", None) or getattr(asked, "__name__", None)
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    is_torchs = name != INDUCTOR and any(part in file for file in files for part in _SELF_COMPILING)
    if output.export or is_torchs:
        return None
    backend: Any = INDUCTOR if name == INDUCTOR else getattr(asked, "compiler_fn", asked)
    if name in torch.compiler.list_backends(exclude_tags=()):
        backend = name
    options = getattr(asked, "kwargs", {}).get("options", {})
    if name == INDUCTOR:  # a setting may be patched while this compiles, and not when it runs
        options = dict(getattr(asked, "config", {}))
        options["emulate_precision_casts"] = emulates_casts(options)
    traced, code = stages.snapshot(module), output.co_fields
    compilation = Compilation(traced, backend, getattr(asked, "dynamic", None), options)
    function = str(code["co_name"]).removeprefix("torch_dynamo_")
    place = f"{function} at {code['co_filename']}:{code['co_firstlineno']}"
    if is_library(str(code["co_filename"])):  # as the `forward` of a `Sequential` is
        place = f"called at {current_line()}"
    return Graph(place, compilation, compiled)


def _wrapped_by(backend: Any) -> Any:
    """The back end that this one hands graphs to, perhaps after cutting them at DDP's buckets."""
    splitter = getattr(backend, "__self__", None)
    debugged = getattr(backend, "_torchdynamo_orig_backend", None)
    return debugged or getattr(splitter, "backend_compile_fn", None)


@contextlib.contextmanager
def allowing_retained_graphs() -> Iterator[None]:
    """Let a job keep an autograd graph, although a repeat has compiled its backward pass first.

    A backward pass that is first run without `retain_graph` is compiled to overwrite the tensors
    that were saved for it, and then refuses to run with it. Here it gets copies to overwrite.
    """
    autograd: Any = torch._C._autograd
    keeps_graph, run = autograd._get_current_graph_task_keep_graph, CompiledFxGraph.__call__

    def seems_to_keep_graph() -> bool:
        return bool(keeps_graph()) and sys._getframe(1).f_code.co_name != "_backward_impl"

    def run_on_copies(code: CompiledFxGraph, inputs: list[Any]) -> Any:
        how = code.fx_kwargs  # a CUDA graph needs its inputs where they were
        if how.get("is_backward") and not how.get("cudagraphs") and keeps_graph():
            for n, value in enumerate(inputs):
                if isinstance(value, torch.Tensor) and n not in code.mutated_input_idxs:
                    inputs[n] = Copier()(value)
        return run(code, inputs)

    with (
        patch.object(autograd, "_get_current_graph_task_keep_graph", seems_to_keep_graph),
        patch.object(CompiledFxGraph, "__call__", run_on_copies),
    ):
        yield


@contextlib.contextmanager
def without_graph_caches() -> Iterator[None]:
    """Turn the graph caches off. They are keyed by torch's files, and would hide a patch."""
    with (
        torch._inductor.config.patch(fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        yield


def errors_raised() -> AbstractContextManager[Any]:
    return torch._dynamo.config.patch(suppress_errors=False)  # type: ignore[no-any-return]


def emulates_casts(options: Mapping[str, Any]) -> bool:
    """Whether Inductor, with these options on top of its settings, promises eager's roundings."""
    settings = _in_effect(options)
    return bool(settings.get("emulate_precision_casts")) or settings.get("numerics") in _STRICT


def tunes(options: Mapping[str, Any]) -> bool:
    """Whether Inductor builds and times many kernels, for as long as that takes."""
    settings = _in_effect(options)
    return any(settings.get(name) for name in _TUNING)


def assumes_forward_autocast() -> bool:
    """Whether backward graphs are traced as if they will run under their forward's autocast."""
    setting = getattr(torch._functorch.config, "backward_pass_autocast", None)
    return setting == "same_as_forward"


def replays_graphs(options: Mapping[str, Any]) -> bool:
    return bool(_in_effect(options).get("triton.cudagraphs"))


def compiler_settings() -> dict[str, Any]:
    """Copy the current settings, by the names that programs give them.

    Only Inductor's may be more than a number or a flag, and none may hold an object.
    """
    found = _held_by(torch._inductor.config, (int, float, str, dict, list, type(None)))
    for board, config in {
        "dynamo": torch._dynamo.config,
        "functorch": torch._functorch.config,
    }.items():
        own = _held_by(config, (int, float))
        found |= {f"{board}.{name}": value for name, value in own.items() if name not in _OURS}
    return found | {TF32: torch.backends.cuda.matmul.fp32_precision == "tf32"}


def _held_by(config: Any, kinds: tuple[type, ...]) -> dict[str, Any]:
    values = ((name, getattr(config, name)) for name in config._config if name[0] != "_")
    with warnings.catch_warnings(action="ignore"):  # reading a deprecated setting warns
        return {name: copy.copy(value) for name, value in values if isinstance(value, kinds)}


def _in_effect(options: Mapping[str, Any]) -> dict[str, Any]:
    config = torch._inductor.config
    names = ("emulate_precision_casts", "numerics", *_TUNING)
    settings = {name: getattr(config, name, None) for name in names}
    settings["triton.cudagraphs"] = config.triton.cudagraphs
    return settings | {name.replace("-", "_"): value for name, value in options.items()}


def named_in(error: BaseException) -> tuple[str | None, str | None]:
    """The op and the user's file:line that a compiler's error speaks of."""
    text = "\n".join(map(str, filter(None, (error, error.__cause__))))
    op = _LOWERED_OP.search(text)
    frames = _USER_FRAME.findall(text.partition(_USER_STACK)[2])
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0])]
    return op[1] if op else None, ":".join(own[-1]) if own else None
