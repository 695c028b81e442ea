"""Inductor up to its last graph pass, with the graph that is left run in eager.

It has the bugs of tracing, decompositions, passes and patterns, and generates no code. So it shows
which half of the compiler is at fault, and tries a bug of the first half at a third of the cost.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch._functorch.config
from torch import fx
from torch._inductor import compile_fx
from torch._inductor.virtualized import V

from dtfuzz.targets.base import Function, Lowered, Target, Unit
from dtfuzz.targets.dynamo import primed


class RewrittenGraph(Target):
    def lower(self, unit: Unit) -> Lowered:
        def backend(module: fx.GraphModule, inputs: Sequence[Any]) -> Any:
            return compile_fx.compile_fx(module, inputs, _rewritten, dict(unit.options))

        with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
            compiled = primed(unit, backend=backend)
        return Lowered((), lambda: compiled)


def _rewritten(
    module: fx.GraphModule, inputs: Sequence[Any], *, is_inference: bool = False, **_: Any
) -> Any:
    """The steps that Inductor takes before it lowers a graph."""
    compile_fx.view_to_reshape(module)
    with torch.no_grad():
        fake_mode = compile_fx.fake_tensor_prop(module, inputs)
    compile_fx._recursive_record_original_output_strides(module)
    with V.set_fake_mode(fake_mode):
        compile_fx._recursive_post_grad_passes(module, is_inference=is_inference)
    return _boxed(module)


def _boxed(module: fx.GraphModule) -> Function:
    def run(args: list[Any]) -> Any:
        # Generated code knows nothing of autograd or of autocast.
        with torch.no_grad(), torch._C._DisableAutocast():
            return fx.Interpreter(module).boxed_run(args)

    vars(run)["_boxed_call"] = True
    return run
