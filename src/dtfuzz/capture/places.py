"""Where in the user's code an op comes from, whether Python is running it or a graph is."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import fx

from dtfuzz.capture.loading import current_line, is_library
from dtfuzz.capture.modes import holding
from dtfuzz.targets.private.isolation import leaving_transforms

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
# Dynamo spells a module's path as code: L['self']._modules['layers'][0].norm
_PATH_PART = re.compile(r"\['([^']+)'\]|\[(\d+)\]|\.(\w+)|, '(\w+)'\)")
# A wrapper of a module's `forward` knows the module as `fn`, or as the first of its `args`.
_WRAPPER = re.compile(r"^L\['(fn'|args'\]\[0)\]")
_running: ContextVar[fx.Node | None] = ContextVar("node", default=None)


@dataclass(frozen=True)
class Place:
    source: str | None = None  # file:line
    module: str | None = None  # such as "layers.0.norm"


def place_of(node: fx.Node) -> Place:
    """For a backward op, that of its forward op."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    lines = [f"{file}:{line}" for file, line in frames if not is_library(file)]
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    paths = [_WRAPPER.sub("", path) for path, _ in stack.values() if "__import_" not in path]
    parts = ["".join(groups) for groups in _PATH_PART.findall(paths[-1])] if paths else []
    module = ".".join(part for part in parts if part not in ("self", "_modules"))
    return Place(lines[-1] if lines else None, module or None)


def input_name(graph: fx.GraphModule, position: int) -> str:
    """What the user's code calls an input of one of Dynamo's graphs, such as "linear.weight"."""
    placeholder = graph.graph.find_nodes(op="placeholder")[position]
    words = str(placeholder.target).removeprefix("L_").removeprefix("G_").removesuffix("_")
    for joint in ("_modules_", "_parameters_", "_buffers_"):
        words = words.replace(joint, ".")
    return words.removeprefix("self.")


def current_place() -> Place:
    if (node := _running.get()) is not None:
        return place_of(node)
    return Place(current_line(), _current_module())


def interpret(graph: fx.GraphModule, *inputs: Any) -> Any:
    """Call `graph`, so that `current_place` follows its nodes."""
    with leaving_transforms():
        return _Interpreter(graph).run(*inputs, enable_io_processing=False)


def call_node(node: fx.Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    with holding(_running, node):
        return _call(node.target, args, kwargs)


def _call(target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A checkpointed draw on a GPU has a generator of its own, where no check would notice it."""
    if isinstance(kwargs.get("rng_state"), torch.Generator):
        return args[0](*args[1:], **{key: v for key, v in kwargs.items() if key != "rng_state"})
    return target(*args, **kwargs)


class _Interpreter(fx.Interpreter):
    def call_function(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return _call(target, args, kwargs)

    def run_node(self, n: fx.Node) -> Any:
        with holding(_running, n):
            return super().run_node(n)


def _current_module() -> str | None:
    frame = inspect.currentframe()
    owners = []
    while frame:
        if frame.f_code.co_name == "forward":
            owners.append(frame.f_locals.get("self"))
        frame = frame.f_back
    modules = [owner for owner in owners if isinstance(owner, torch.nn.Module)]
    names = []
    for outer, inner in pairwise(reversed(modules)):
        names += [next((name for name, m in outer.named_modules() if m is inner), "")]
    return ".".join(filter(None, names)) or None
