"""See what Dynamo does behind a compiled function: when it compiles, and whether a graph runs."""

from __future__ import annotations

import contextlib
import copy
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
import torch._dynamo
import torch._functorch.config
import torch._inductor.config
from torch._dynamo.output_graph import OutputGraph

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


@dataclass
class Watch:
    on_compile: Callable[[bool], None]  # True when a compilation starts, False when it ends
    graph_calls: int = 0
    # The back end's failures, which `suppress_errors` turns into a silent run in eager.
    failures: list[Exception] = field(default_factory=list)


@contextlib.contextmanager
def watching(watch: Watch) -> Iterator[None]:
    """Note in `watch` each graph that is compiled inside this context."""
    call_backend = OutputGraph.call_user_compiler
    install_callbacks = torch._dynamo.callback_handler.install_callbacks
    # A backward pass is compiled with Dynamo on, if a compiled function asks for it.
    on_compile: Any = torch.compiler.disable(watch.on_compile)
    depth = 0

    def counted_backend(*args: Any, **kwargs: Any) -> Any:
        try:
            graph = call_backend(*args, **kwargs)
        except torch._dynamo.exc.ShortenTraceback as error:
            watch.failures.append(error)
            raise

        def counted(*args: Any, **kwargs: Any) -> Any:
            watch.graph_calls += 1
            return graph(*args, **kwargs)

        return counted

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
        patch.object(OutputGraph, "call_user_compiler", counted_backend),
        patch.object(torch._dynamo.callback_handler, "install_callbacks", reported),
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


def replays_graphs(options: Mapping[str, Any]) -> bool:
    return bool(_in_effect(options).get("triton.cudagraphs"))


def inductor_settings() -> dict[str, Any]:
    """Copy Inductor's current settings, leaving out those that hold objects."""
    config: Any = torch._inductor.config
    values = ((name, getattr(config, name)) for name in config._config if name[0] != "_")
    plain = (int, float, str, dict, list, type(None))
    return {name: copy.copy(value) for name, value in values if isinstance(value, plain)}


def _in_effect(options: Mapping[str, Any]) -> dict[str, Any]:
    config = torch._inductor.config
    settings = {
        name: getattr(config, name, None) for name in ("emulate_precision_casts", "numerics")
    }
    settings["triton.cudagraphs"] = config.triton.cudagraphs
    return settings | {name.replace("-", "_"): value for name, value in options.items()}


def named_in(error: BaseException) -> tuple[str | None, str | None]:
    """The op and the user's file:line that a compiler's error speaks of."""
    text = "\n".join(map(str, filter(None, (error, error.__cause__))))
    op = _LOWERED_OP.search(text)
    frames = _USER_FRAME.findall(text.partition(_USER_STACK)[2])
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0])]
    return op[1] if op else None, ":".join(own[-1]) if own else None
