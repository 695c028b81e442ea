"""Judge one call, in the grad and autocast modes that it was made in."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_map_only

from dtfuzz.capture.observe import Subject
from dtfuzz.capture.repeatable import RepeatableCall, is_plain
from dtfuzz.inputs.dtypes import identical
from dtfuzz.oracle.runs import Runs, run_sets
from dtfuzz.results.verdict import Evidence, Part

Function = Callable[..., Any]
ONLY_SET = 0
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64}
_INT64_LIMIT = 2**63
_MAX_DEPTH = 4  # of objects inside objects that are searched for returned tensors


@dataclass(frozen=True)
class Modes:
    grad: bool = True
    inference: bool = False
    autocasts: tuple[tuple[str, torch.dtype], ...] = ()

    @classmethod
    def now(cls) -> Modes:
        accelerator = torch.accelerator.current_accelerator()
        devices = ("cpu", accelerator.type) if accelerator else ("cpu",)
        on = tuple(
            (d, torch.get_autocast_dtype(d)) for d in devices if torch.is_autocast_enabled(d)
        )
        return cls(torch.is_grad_enabled(), torch.is_inference_mode_enabled(), on)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for device, _ in Modes.now().autocasts:
                stack.enter_context(torch.autocast(device, enabled=False))
            for device, dtype in self.autocasts:
                stack.enter_context(torch.autocast(device, dtype))
            if self.inference != torch.is_inference_mode_enabled():
                stack.enter_context(torch.inference_mode(self.inference))
            stack.enter_context(torch.set_grad_enabled(self.grad))
            yield


@dataclass(frozen=True)
class CallPair:
    """One way to make a rehearsed call. Use it in the default modes."""

    repeatable: RepeatableCall
    modes: Modes
    eager_modes: Modes
    backward: bool = True
    random_incoming_grad: bool = False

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

    def name(self, evidence: Evidence) -> str:
        """Such as "output 0", or "the gradient of linear.weight"."""
        if evidence.part is Part.OUTPUT:
            return f"output {evidence.position}"
        (_, key, *inner), leaf = _leaves(self.repeatable)[evidence.position]
        name = f"argument {keystr((key,))[1:-1]}{keystr(tuple(inner))}"
        if any(leaf is tensor for tensor in self.repeatable.captured):
            members = (
                m
                for module in self.repeatable.modules
                for m in module.state_dict(keep_vars=True).items()
            )
            name = next((name for name, tensor in members if tensor is leaf), "a captured tensor")
        return f"the gradient of {name}" if evidence.part is Part.GRADIENT else f"{name}, mutated"

    def _call(self, fn: Function, modes: Modes, args: Any, kwargs: Any, captured: Any) -> Any:
        with modes.entered():
            outputs = _opened(fn(*args, **kwargs), _MAX_DEPTH)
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


def prepare(
    repeatable: RepeatableCall, modes: Modes, random_incoming_grad: bool
) -> tuple[CallPair, Runs]:
    """The most telling pair that eager can take part in, with eager's results."""
    # Under inference_mode composite ops reach the oracle whole, and it has no bounds for them.
    pair = CallPair(repeatable, modes, replace(modes, inference=False), True, random_incoming_grad)
    alternatives = [replace(pair, backward=False)]  # not every op has a derivative
    if modes.inference:
        alternatives.append(replace(pair, eager_modes=modes))
    repeatable.explore(alternatives[-1].subject.fn)
    if (
        repeatable.refusal and repeatable.made_leaves
    ):  # unlike the real argument, a leaf cannot be written
        for tensor in repeatable.made_leaves:
            tensor.requires_grad_(False)
        repeatable.explore(alternatives[-1].subject.fn)
    for candidate in (pair, *alternatives):
        runs = candidate.eager()
        if runs.results:
            break
    return candidate, runs


def repeats(first: Runs, second: Runs) -> bool:
    a, b = tree_leaves(first.results), tree_leaves(second.results)
    return len(a) == len(b) and all(map(_same, a, b))


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return (a.dtype, a.shape) == (b.dtype, b.shape) and bool(identical(a, b).all())
    return not isinstance(a, int | float | str) or repr(a) == repr(b)


def _leaves(repeatable: RepeatableCall) -> list[tuple[Any, Any]]:
    return tree_flatten_with_path((*repeatable.arguments, repeatable.captured))[0]


def _kept(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return tensor if is_plain(tensor) or tensor.layout == torch.strided else tensor.to_dense()


def _opened(output: Any, depth: int) -> Any:
    """With numbers and arrays as tensors, and objects as their fields: nothing goes unseen."""

    def open_one(leaf: Any) -> Any:
        if isinstance(leaf, Tensor | type | torch.nn.Module) or callable(leaf):
            return leaf
        if type(leaf) in _NUMBERS and abs(leaf) < _INT64_LIMIT:
            return torch.tensor(leaf, dtype=_NUMBERS[type(leaf)], device="cpu")
        if hasattr(leaf, "__array_interface__") and leaf.dtype.kind in "biuf":
            return torch.tensor(leaf.copy())
        if isinstance(leaf, dict | list | tuple):  # a subclass that pytree does not know
            return _opened(list(leaf.values() if isinstance(leaf, dict) else leaf), depth - 1)
        names = [*getattr(leaf, "__dict__", ()), *getattr(leaf, "__slots__", ())]
        fields = [getattr(leaf, name, None) for name in names if not name.startswith("_")]
        return _opened(fields, depth - 1) if fields else leaf

    return [open_one(leaf) for leaf in tree_leaves(output)] if depth else output
