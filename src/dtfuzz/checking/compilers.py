"""The ways that `check` compiles: for a target that it is given, or as a script asked."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from dtfuzz.capture.copies import Archive, tensors_in
from dtfuzz.capture.intercept import AOTI, Compilation, Function
from dtfuzz.capture.observe import observe
from dtfuzz.capture.repeatable import Arguments
from dtfuzz.checking.comparison import ONLY_SET, CompiledCall, outputs_of
from dtfuzz.errors import first_line
from dtfuzz.oracle.depth.judge import Decision
from dtfuzz.results.target import INDUCTOR, TargetName
from dtfuzz.results.verdict import Judgement, Kind, unjudged
from dtfuzz.targets import registry, watch
from dtfuzz.targets.base import Lowered, MachineFault, Target, Unit
from dtfuzz.targets.dynamo import DynamoTarget, compiler_errors, explain, prime
from dtfuzz.targets.inductor import InductorTarget
from dtfuzz.targets.private.pytree import tree_leaves


@dataclass(frozen=True)
class Compiler:
    """How one function is compiled."""

    name: TargetName
    # The compiled function, given sample arguments; None from a target that only type-checks.
    build: Callable[[tuple[Any, ...]], Function | None]
    probe_target: Callable[[], Target]
    dynamic: bool | None
    options: Mapping[str, Any]
    # Dynamo runs the function's own graphs on its own tensors. Others do only a forward pass, and
    # hold copies of what it captures.
    through_dynamo: bool
    earlier_outputs: list[torch.Tensor] = field(default_factory=list)  # no call may change them
    earlier_calls: list[list[Any]] = field(default_factory=list)  # copies of their arguments
    seeks_remarks: bool = True  # by compiling more, even where the call is right


def for_target(
    target: Target, unit: Unit, dynamic: bool | None, fullgraph: bool = False
) -> Compiler:
    """The unit's `calls` are made first, before the one that is judged."""
    through_dynamo = isinstance(target, InductorTarget | DynamoTarget)
    outputs: list[torch.Tensor] = []

    def build(args: tuple[Any, ...]) -> Function | None:
        if through_dynamo:  # the call that compiles is then the one that is judged
            backend = target.name.backend
            takes_options = target.name.real.backend == INDUCTOR
            options = dict(unit.options) if unit.options and takes_options else None
            compiled = torch.compile(
                unit.fn, backend=backend, dynamic=dynamic, fullgraph=fullgraph, options=options
            )
            for earlier in unit.calls:
                with compiler_errors():
                    outputs.extend(outputs_of(observe(compiled, earlier, False)))
            return compiled
        whole = Unit(unit.fn, [*unit.calls, args], unit.dynamic, unit.options, unit.program)
        lowered = target.lower(whole)
        target.link()
        return lowered.load()

    return Compiler(
        name=target.name,
        build=build,
        probe_target=functools.cache(lambda: registry.resolve(target.name, patches_compiler=True)),
        dynamic=dynamic,
        options=unit.options,
        through_dynamo=through_dynamo,
        earlier_outputs=outputs,
        earlier_calls=[Archive().keep(tree_leaves(call)) for call in unit.calls],
    )


def for_script(compilation: Compilation, compiled: Function, name: TargetName) -> Compiler:
    def probe_target() -> Target:
        if compilation.backend in (INDUCTOR, AOTI):
            return registry.resolve(name, patches_compiler=True)
        return _ScriptBackend(name, compilation.backend)

    return Compiler(
        name=name,
        build=lambda args: compiled,
        probe_target=functools.cache(probe_target),
        dynamic=compilation.dynamic,
        options=compilation.options,
        through_dynamo=compilation.backend != AOTI,
    )


def target_of(compilation: Compilation, arguments: Arguments) -> TargetName:
    owner = getattr(compilation.fn, "__self__", compilation.fn)
    held = list(owner.parameters()) if isinstance(owner, torch.nn.Module) else []
    devices = (t.device for t in (*tensors_in(arguments), *held) if not t.is_cpu)
    device = next(devices, torch.get_default_device())
    backend = compilation.backend
    label = backend if isinstance(backend, str) else getattr(backend, "__name__", "custom")
    return TargetName(label, device.type, device.index or None)


def as_users(judgement: Judgement, error: Exception) -> Judgement:
    """An error's verdict with the user's line as its source, and the compiler's in its reason."""
    op, source = watch.named_in(error)
    reason = f"{judgement.reason} (in {judgement.source})" if judgement.source else judgement.reason
    return replace(judgement, op=op, source=source, reason=reason)


def failure_of(error: Exception) -> Judgement:
    """The verdict on an error that the compiler raised."""
    try:
        return as_users(explain(error, while_compiling=True), error)
    except MachineFault as fault:
        return unjudged(f"this machine could not compile it: {fault}")


def cannot_follow(error: Exception) -> Judgement:
    return unjudged(f"dtfuzz cannot follow this call: {first_line(error)}")


def explained(call: CompiledCall, decision: Decision) -> Decision:
    """With the op and the line of an error that only one side raised."""
    judgement, refusal = decision.judgement, call.pair.repeatable.refusal
    if (error := call.compiled.errors.get(ONLY_SET)) is not None:
        judgement = as_users(judgement, error)
    elif judgement.kind is Kind.MISSING_ERROR and refusal:
        reason = f"compiled returns where eager raises {judgement.reason}"
        judgement = replace(judgement, op=refusal.op, source=refusal.source, reason=reason)
    return replace(decision, judgement=judgement)


class _ScriptBackend(Target):
    """A back end that may be a function of the script's, known by no name."""

    def __init__(self, name: TargetName, backend: str | Callable[..., Any]) -> None:
        super().__init__(name, patches_compiler=False)
        self._backend = backend

    def lower(self, unit: Unit) -> Lowered:
        options = dict(unit.options) or None
        compiled = torch.compile(
            unit.fn, backend=self._backend, dynamic=unit.dynamic, options=options
        )
        prime(compiled, unit)
        return Lowered((), lambda: compiled)
