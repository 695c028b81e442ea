"""A correct compiler made for testing the oracle: any bug reported against it is a false alarm.

It runs eager's own ops, but keeps 16-bit intermediates in fp32 as Inductor does, and adds up sums
and matrix products in reverse order. It rounds a Python scalar to 16 bits just where eager does.
It shares no code with the oracle, and stays clear of Dynamo and AOTAutograd, which have real bugs
of their own.
"""

from itertools import product

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from dtfuzz.generate.guide import Guide
from dtfuzz.generate.orders import realise
from dtfuzz.generate.request import ProgramRequest, graph_seed
from dtfuzz.inputs import values
from dtfuzz.oracle.runs import rule, run_sets
from dtfuzz.program.scope import make_scope
from dtfuzz.sandbox import screening
from dtfuzz.targets.dynamo import explain
from tests.generated import subject_of

aten = torch.ops.aten
HALVES = (torch.bfloat16, torch.float16)
# These look at the bits or limits of their operand's own dtype.
IN_OWN_DTYPE = {aten.nan_to_num, aten.nextafter, aten._local_scalar_dense}
SCOPE = make_scope(programs=["ops"], modes=["forward", "backward", "autocast"])


class Widening(TorchDispatchMode):
    supports_higher_order_operators = True  # their bodies run as in eager

    def __init__(self):
        super().__init__()
        self.unrounded = {}  # by id, with the tensor itself so that the id stays its own

    def widened(self, value):
        if isinstance(value, torch.dtype):
            return torch.float32 if value in HALVES else value
        if isinstance(value, torch.Tensor) and value.dtype in HALVES:
            return self.unrounded.get(id(value), (None, value.float()))[1]
        return value

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        own = op(*args, **kwargs)
        if isinstance(op, torch._ops.HigherOrderOperator):
            return own
        if op._schema.is_mutable:
            self.unrounded.clear()
        if not isinstance(own, torch.Tensor) or not can_widen(op, own, tree_leaves((args, kwargs))):
            return own
        if (operands := with_eagers_scalars(op, own, (args, kwargs))) is None:
            return own
        wide = reordered(op, *tree_map(self.widened, operands))
        if own.dtype in HALVES:
            self.unrounded[id(own)] = own, wide
        return own.copy_(wide)


def can_widen(op, result, operands):
    if op.is_view or op._schema.is_mutable or op.overloadpacket in IN_OWN_DTYPE:
        return False
    if torch.Tag.nondeterministic_seeded in op.tags:
        return False
    tensors = [t for t in operands if isinstance(t, torch.Tensor)]
    if any(t.is_meta for t in tensors):
        return False
    shares = any(
        t._is_zerotensor() or t.is_set_to(result) or t.data_ptr() == result.data_ptr()
        for t in tensors
    )
    if shares or result._is_zerotensor() or "empty" in op.__name__:
        return False
    # A 0-d tensor takes no part in promotion, which widening the others would change.
    mixes_0d = len({t.dtype for t in tensors}) > 1 and any(t.dim() == 0 for t in tensors)
    return not (mixes_0d and any(t.dtype in HALVES for t in (*tensors, result)))


def with_eagers_scalars(op, result, operands):
    """Each scalar rounded or not, as it takes to get eager's bits. None if no one way does."""
    leaves, structure = tree_flatten(operands)
    tensors = [leaf for leaf in leaves if torch.is_tensor(leaf)]
    half = next((t.dtype for t in (result, *tensors) if t.dtype in HALVES), None)
    if half is None:
        return operands
    ways = list(product(*(roundings(leaf, half) for leaf in leaves)))
    if len(ways) == 1:
        return operands
    if torch.Tag.pointwise not in op.tags or any(t.dtype != half for t in tensors):
        return None
    everything = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(half)

    def on_every_value(way, dtype):
        filled = (
            everything.roll(97 * n).to(dtype) if torch.is_tensor(leaf) else leaf
            for n, leaf in enumerate(way)
        )
        args, kwargs = tree_unflatten(filled, structure)
        return op(*args, **kwargs).to(result.dtype).double().nan_to_num()

    try:
        eager = on_every_value(leaves, half)
        fitting = [way for way in ways if torch.equal(on_every_value(way, torch.float32), eager)]
    except RuntimeError:
        return None
    return tree_unflatten(fitting[0], structure) if len(fitting) == 1 else None


def roundings(leaf, dtype):
    if isinstance(leaf, int | float) and leaf == leaf:
        return list(dict.fromkeys([leaf, torch.tensor(float(leaf), dtype=dtype).item()]))
    return [leaf]


def reordered(op, args, kwargs):
    if op.overloadpacket in (aten.sum, aten.mean, aten.nansum) and args[0].dim():
        dims = args[1] if len(args) > 1 and args[1] else range(args[0].dim())
        return op(args[0].flip(list(dims)), *args[1:], **kwargs)
    if (
        op.overloadpacket in (aten.remainder, aten.fmod)
        and torch.is_tensor(args[1])
        and torch.is_tensor(args[0])
    ):
        # Eager's fp32 kernel returns NaN when the quotient overflows; its 16-bit ones do not.
        return (
            op(args[0].double(), args[1].double()).float()
            if args[0].dtype == args[1].dtype == torch.float32
            else op(*args)
        )
    if op in (aten.mm.default, aten.bmm.default):
        return op(args[0].flip(-1), args[1].flip(-2))
    return op(*args, **kwargs)


def judge_graph(seed, index, scope=SCOPE):
    """One generated graph on all its input sets: the program, its sets and the oracle's ruling."""
    order = ProgramRequest(graph_seed(seed, index))
    program = realise(order, scope, Guide(scope, None))
    sets = values.input_sets(program, order.seed)
    subject = subject_of(program, sets)
    eager = screening.runs(program, subject, range(len(sets)))  # some kill the process
    compiled = run_sets(subject.fn, subject, eager.results, lambda n: Widening())
    return program, sets, rule(subject, eager, compiled, explain)
