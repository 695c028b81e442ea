"""A correct compiler for `memory` programs that takes every liberty that torch allows.

It computes in fp64 and rounds once, reads all operands before it writes anything, and stores
through repeated indices and adds up in the opposite order to eager's.
"""

from dataclasses import replace

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from dtfuzz.capture.observe import Subject
from dtfuzz.capture.recorder import recording
from dtfuzz.inputs import runnable
from dtfuzz.oracle import exact
from dtfuzz.oracle.runs import run_sets
from dtfuzz.targets.dynamo import explain

IN_WIDE = {"add", "sub", "rsub", "mul", "neg", "abs", "addcmul", "sum", "cumsum", "mm", "bmm"}


def wide(tensor):
    return tensor if tensor.dtype is torch.bool else tensor.double()


def backwards(name, named):
    """The same stores, last first."""
    if name in ("index_copy", "index_add"):
        return {"index": named["index"].flip(0), "source": named["source"].flip(named["dim"])}
    if name.startswith("scatter") and "src" in named:
        return {key: named[key].flip(named["dim"]) for key in ("index", "src")}
    if name == "index_put" and all(i is None or i.dtype is torch.int64 for i in named["indices"]):
        shape = torch.ops.aten.index(named["self"], named["indices"]).shape
        last = max(n for n, index in enumerate(named["indices"]) if index is not None)
        first = min(n for n, index in enumerate(named["indices"]) if index is not None)
        if named["indices"][last].dim() == 1 and first == last:
            indices = [i if i is None else i.flip(0) for i in named["indices"]]
            return {"indices": indices, "values": named["values"].expand(shape).flip(last)}
    return {}


def liberty(call):
    name, named = call.func.overloadpacket.__name__.removesuffix("_"), call.named
    if call.func.is_view or torch.Tag.inplace_view in call.func.tags:
        return call.run()
    written = [
        a.name for a in call.func._schema.arguments if a.alias_info and a.alias_info.is_write
    ]

    def run(named):
        values = list(named.values())
        return call.func(*values[: len(call.args)], **{key: named[key] for key in call.kwargs})

    if written and "as_strided" not in name:
        read = {key: value for key, value in named.items() if key not in written}
        named |= tree_map_only(torch.Tensor, torch.clone, read)
    named |= backwards(name, named)
    if name not in IN_WIDE:
        return run(named)
    widened = tree_map_only(torch.Tensor, lambda tensor: wide(tensor).clone(), named)
    if name == "sum":
        widened["self"] = widened["self"].flip(
            named.get("dim") or tuple(range(named["self"].dim()))
        )
    expected = run(widened | ({"dtype": torch.float64} if named.get("dtype") else {}))
    result = run(named)
    for ours, theirs in zip(tree_leaves(result), tree_leaves(expected), strict=True):
        ours.copy_(theirs)
    return result


def judge_program(program):
    """The ruling on this compiler, reached as the sandbox reaches it."""
    calls = [replace(program, inputs=call, earlier=()) for call in program.calls]
    fn = runnable.caller(program, runnable.load(program, "cpu"))
    subject = Subject(fn, lambda n: runnable.arguments(calls[n], "cpu"))
    eager = run_sets(fn, subject, range(len(calls)))
    arguments = [subject.arguments(n) for n in range(len(calls))]
    with recording(liberty):
        compiled = run_sets(fn, Subject(fn, arguments.__getitem__), range(len(calls)))
    return exact.rule(subject, fn, eager, compiled, explain, every_call=True)
