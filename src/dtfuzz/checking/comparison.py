"""Repeat a user's call in eager and compiled, in its own modes, and put both to the judge."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from dtfuzz.capture.copies import is_plain, tensors_in
from dtfuzz.capture.intercept import Function
from dtfuzz.capture.modes import Modes
from dtfuzz.capture.observe import Results, Subject
from dtfuzz.capture.places import input_name, interpret
from dtfuzz.capture.recording import Recording
from dtfuzz.capture.repeatable import Arguments, RepeatableCall
from dtfuzz.capture.trace import Trace, trace
from dtfuzz.inputs.dtypes import identical
from dtfuzz.oracle.compare import GROSS
from dtfuzz.oracle.decide import decide, wrong_layout
from dtfuzz.oracle.depth.judge import Call, Decision, Progress
from dtfuzz.oracle.evidence import about
from dtfuzz.oracle.method import FEW_CALLS, Size
from dtfuzz.oracle.runs import Runs, rule, run_sets
from dtfuzz.results.verdict import Evidence, Judgement, Kind, Part, bug, unjudged
from dtfuzz.targets import taps
from dtfuzz.targets.dynamo import explain
from dtfuzz.targets.private.pytree import keystr, tree_flatten_with_path, tree_leaves, tree_map_only
from dtfuzz.targets.private.subclasses import is_wrapper, plain_parts

ONLY_SET = 0
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64}
_INT64_LIMIT = 2**63
_MAX_DEPTH = 4  # of objects inside objects that are searched for returned tensors


@dataclass(frozen=True)
class CallPair:
    """Makes a repeatable call in eager or compiled. Its methods expect the default modes."""

    repeatable: RepeatableCall
    modes: Modes
    eager_modes: Modes
    backward: bool = True
    random_incoming_grad: bool = False

    @property
    def size(self) -> Size:
        call = self.repeatable
        given = (t for t in tensors_in(call.arguments) if isinstance(t, torch.nn.Parameter))
        has_weights = any(t.is_floating_point() and t.dim() > 1 for t in (*call.captured, *given))
        return Size(call.torch_calls, call.largest, has_weights)

    @property
    def is_short(self) -> bool:
        return self.size.is_short and not self.repeatable.is_random

    @property
    def has_tangents(self) -> bool:
        return any(_tangent(tensor) is not None for tensor in tensors_in(self.repeatable.arguments))

    def tangents(self, results: Results) -> range:
        """The positions of the tangents among the outputs."""
        returned = sum(part is Part.OUTPUT for part, _ in results)
        returned -= len(self.repeatable.given_gradients)
        return range(returned // 2 if self.has_tangents else returned, returned)

    @property
    def subject(self) -> Subject:
        def eager(*arguments: Any) -> Any:
            with torch.compiler.set_stance("force_eager"):  # it may call other compiled functions
                return self._call(self.repeatable.fn, self.eager_modes, *arguments)

        return Subject(eager, lambda _: self.repeatable.reset(), self.random_incoming_grad)

    def eager(self) -> Runs:
        return self._run(self.subject.fn)

    def compiled(self, fn: Function) -> Runs:
        return self._run(lambda *arguments: self._call(fn, self.modes, *arguments))

    def trace(self) -> Trace:
        """The ATen ops of one eager call."""
        arguments = self.subject.arguments(ONLY_SET)
        return trace(self.subject, arguments, passed=arguments[:2])

    def observed(self, returned: Any, arguments: Arguments) -> Results:
        """The results of the real call, which has just returned. They hold no gradients."""
        outputs = tree_leaves(self._outputs(returned))
        results: Results = {(Part.OUTPUT, n): output for n, output in enumerate(outputs)}
        for n, leaf in enumerate(tree_leaves((*arguments, self.repeatable.captured))):
            results |= {(Part.INPUT, n): leaf} if isinstance(leaf, Tensor) else {}
        return tree_map_only(Tensor, _kept, results)  # type: ignore[no-any-return]

    def name(self, evidence: Evidence, results: Results) -> str:
        """Such as "output 0", or "the gradient of linear.weight"."""
        if evidence.part is not Part.OUTPUT:
            name = self._name_of(_leaves(self.repeatable)[evidence.position][1])
            return (
                f"the gradient of {name}" if evidence.part is Part.GRADIENT else f"{name}, mutated"
            )
        position, tangents = evidence.position, self.tangents(results)
        if position < tangents.start:
            return f"output {position}"
        if position in tangents:
            return f"the tangent of output {position - tangents.start}"
        learner = self.repeatable.given_gradients[position - tangents.stop]
        return f"the gradient of {self._name_of(learner)}"

    def _name_of(self, tensor: Tensor) -> str:
        fn = self.repeatable.fn
        for (group, key, *inner), leaf in _leaves(self.repeatable):
            if (
                leaf is tensor
                and group.idx == 0
                and isinstance(fn, partial)
                and fn.func is interpret
            ):
                return input_name(fn.args[0], key.idx)
            if leaf is tensor and group.idx < 2:
                return f"argument {keystr((key,))[1:-1]}{keystr(tuple(inner))}"
        tables = (module.state_dict(keep_vars=True) for module in self.repeatable.modules)
        names = (name for table in tables for name, member in table.items() if member is tensor)
        return next(names, "a captured tensor")

    def _outputs(self, returned: Any) -> list[Any]:
        """What the call returned, its forward-mode tangents, and the gradients that it set."""
        given = self.repeatable.given_gradients
        gradients = [torch.zeros_like(t) if t.grad is None else t.grad.detach() for t in given]
        outputs = _opened(returned)
        tangents = map(_tangent, tree_leaves(outputs)) if self.has_tangents else ()
        return [outputs, list(tangents), gradients]

    def _call(self, fn: Function, modes: Modes, args: Any, kwargs: Any, captured: Any) -> Any:
        with modes.entered():
            outputs = self._outputs(fn(*args, **kwargs))
        return outputs if self.backward else tree_map_only(Tensor, Tensor.detach, outputs)

    def _run(self, fn: Function) -> Runs:
        runs = run_sets(fn, self.subject, [ONLY_SET])
        try:
            for leaf in tree_leaves(runs.results):
                if isinstance(leaf, Tensor) and not (leaf.is_cpu or leaf.is_meta):
                    torch.accelerator.synchronize(leaf.device)
        except RuntimeError as error:  # a GPU reports a failed kernel only when it is waited for
            return Runs({}, {ONLY_SET: error})
        # The next reset points the repeatable's tensors elsewhere; these keep what they hold now.
        return replace(runs, results=tree_map_only(Tensor, _kept, runs.results))


@dataclass(frozen=True)
class CompiledCall:
    """What one call did on both sides."""

    pair: CallPair
    eager: Runs
    compiled: Runs
    recording: Recording
    fn: Function | None  # the compiled function, if it may be called again
    keeps_layouts: bool  # the compiler promises eager's aliasing and strides

    def decide(self, emulates_casts: bool, progress: Progress = lambda _: None) -> Decision:
        pair = self.pair
        if not (self.eager.results and self.compiled.results):
            return Decision(rule(pair.subject, self.eager, self.compiled, explain).overall)
        call = Call(
            pair.subject,
            pair.size,
            self.eager.results[ONLY_SET],
            self.compiled.results[ONLY_SET],
            self.recording,
            self._traced,
            pair.repeatable.is_random,
            emulates_casts,
        )
        if lost := self._lost_tangent(call):
            return Decision(lost)
        decision = decide(call, progress)
        if not decision.judgement.is_bug and _differs_in_a_subclass(call):
            return Decision(unjudged("a result is a tensor subclass, and differs from eager's"))
        if decision.judgement.is_bug or not self.keeps_layouts:
            return decision
        if (layout := wrong_layout(call)) is None:
            return decision
        if self._matters(layout):
            return Decision(layout)
        return replace(decision, remarks=(*decision.remarks, str(layout.reason)))

    def _lost_tangent(self, call: Call) -> Judgement | None:
        """Generated kernels take no tangents, so no check of the kernels would miss one."""
        for n in (
            self.pair.tangents(call.eager) if call.eager.keys() == call.compiled.keys() else ()
        ):
            eager, compiled = call.eager[Part.OUTPUT, n], call.compiled[Part.OUTPUT, n]
            if eager is None or not eager.any():
                continue
            if compiled is None or (call.recording.has_taps and _is_far(compiled, eager)):
                reason = "compiled code drops a forward-mode tangent"
                return replace(bug(Kind.VALUE, reason), evidence=about((Part.OUTPUT, n), eager))
        return None

    def _matters(self, layout: Judgement) -> bool:
        """A model's author seldom relies on its outputs' layout, which padding a product changes.

        An output that shares memory with an input on one side only is a bug in any call.
        """
        partner, repeatable = layout.evidence and layout.evidence.partner, self.pair.repeatable
        if partner and partner[0] is Part.INPUT:
            return True
        is_module = repeatable.torch_calls > FEW_CALLS and (
            bool(repeatable.modules) or self.pair.size.has_weights
        )
        return self.pair.is_short and not (is_module and layout.kind is Kind.STRIDE)

    def _traced(self) -> Results | None:
        if self.fn is None:
            return None
        with taps.without_backend():
            return self.pair.compiled(self.fn).results.get(ONLY_SET)


def prepare(
    repeatable: RepeatableCall, modes: Modes, incoming: tuple[bool, ...]
) -> tuple[CallPair, Runs]:
    """The first pair that eager can run, with backward if it can, and eager's results.

    Of the `incoming` gradients, a short call starts with the first. A long one gets only the last.
    """
    # Under inference_mode composite ops reach the oracle whole, and it has no bounds for them.
    pair = CallPair(repeatable, modes, replace(modes, inference=False), True, incoming[0])
    alternatives = [replace(pair, backward=False)]  # not every op has a derivative
    if modes.inference:
        alternatives.append(replace(pair, eager_modes=modes))
    repeatable.explore(alternatives[-1].subject.fn)
    # Unlike the real argument, a leaf that stands in for it cannot be written to.
    if repeatable.refusal and repeatable.made_leaves:
        for tensor in repeatable.made_leaves:
            tensor.requires_grad_(False)
        repeatable.explore(alternatives[-1].subject.fn)
    if not pair.is_short:
        pair = replace(pair, random_incoming_grad=incoming[-1])
    for candidate in (pair, *alternatives):
        runs = candidate.eager()
        if runs.results:
            break
    return candidate, runs


def outputs_of(results: Results) -> list[Tensor]:
    outputs = (value for (part, _), value in results.items() if part is Part.OUTPUT)
    return [
        output.detach() for output in outputs if isinstance(output, Tensor) and is_plain(output)
    ]


def returned_tensors(returned: Any) -> list[Tensor]:
    return tensors_in(_opened(returned))


def repeats(first: Any, second: Any) -> bool:
    """Whether two runs' results have the same bits."""
    a, b = tree_leaves(first), tree_leaves(second)
    return len(a) == len(b) and all(map(_same, a, b))


def _tangent(value: Any) -> Tensor | None:
    is_dual = isinstance(value, Tensor) and is_plain(value)
    return forward_ad.unpack_dual(value).tangent if is_dual else None


def _is_far(claim: Tensor, eager: Tensor) -> bool:
    return claim.shape != eager.shape or bool((claim - eager).norm() > GROSS * eager.norm())


def _differs_in_a_subclass(call: Call) -> bool:
    """The judge reads plain tensors only."""
    keys = [key for key, value in call.eager.items() if is_wrapper(value)]
    parts = ([plain_parts(side[key]) for key in keys] for side in (call.eager, call.compiled))
    return not repeats(*parts)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return (a.dtype, a.shape) == (b.dtype, b.shape) and bool(identical(a, b).all())
    return not isinstance(a, int | float | str) or repr(a) == repr(b)


def _leaves(repeatable: RepeatableCall) -> list[tuple[Any, Any]]:
    return tree_flatten_with_path((*repeatable.arguments, repeatable.captured))[0]


def _kept(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return tensor if is_plain(tensor) or tensor.layout == torch.strided else tensor.to_dense()


def _opened(output: Any, depth: int = _MAX_DEPTH) -> Any:
    """An output with its numbers and arrays as tensors, and its objects as their fields."""

    def open_one(leaf: Any) -> Any:
        if isinstance(leaf, Tensor | type | torch.nn.Module) or callable(leaf):
            return leaf
        if type(leaf) is float or (type(leaf) in _NUMBERS and abs(leaf) < _INT64_LIMIT):
            return torch.tensor(leaf, dtype=_NUMBERS[type(leaf)], device="cpu")
        if hasattr(leaf, "__array_interface__") and leaf.dtype.kind in "biuf":
            return torch.tensor(leaf.copy())
        if isinstance(leaf, dict | list | tuple):  # a subclass that pytree does not know
            return _opened(list(leaf.values() if isinstance(leaf, dict) else leaf), depth - 1)
        names = [*getattr(leaf, "__dict__", ()), *getattr(leaf, "__slots__", ())]
        fields = [getattr(leaf, name, None) for name in names if not name.startswith("_")]
        return _opened(fields, depth - 1) if fields else leaf

    return [open_one(leaf) for leaf in tree_leaves(output)] if depth else output
