"""Every op in the catalogue has a bound, and eager keeps to it."""

import pytest
import torch

from dtfuzz.generate import graphs
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.guide import Guide
from dtfuzz.inputs import values
from dtfuzz.ops import FAMILIES
from dtfuzz.oracle.envelope import Sampler
from dtfuzz.oracle.record import record
from dtfuzz.oracle.rules import Rules
from dtfuzz.oracle.runs import run_sets
from dtfuzz.program.scope import make_scope
from dtfuzz.program.source import expression
from tests.generated import subject_of

pytestmark = pytest.mark.filterwarnings("ignore")
ORDINARY_AND_WIDE = (1, 2, 9, 30)


def one_op_programs(op):
    for seed, mode in enumerate(("forward", "backward")):
        scope = make_scope(
            [op], programs=["ops"], modes=[mode], dtypes=["bf16", "fp16", "fp32", "int64", "bool"]
        )
        program = graphs.generate(Seeded(seed), scope, Guide(scope, None), max_ops=1, tries=6)
        assert program or mode == "backward", f"{op} never runs"
        if program and all(tensor.numel < 4096 for tensor in program.tensors):
            yield program


@pytest.mark.parametrize("family", FAMILIES)
def test_eager_and_fp64_lie_within_the_bounds(family):
    problems = []
    for program in (p for op in FAMILIES[family] for p in one_op_programs(op)):
        subject = subject_of(program, values.input_sets(program, 0))
        for n in run_sets(subject.fn, subject, ORDINARY_AND_WIDE).results:
            tape = record(subject, n)
            sampler = Sampler(subject, tape)
            claims = {key: value.detach()[None] for key, value in tape.values.items()}
            with torch.no_grad():
                sampling = sampler.sample([n], 24, Rules(), claims, careful=True)
                outside = [
                    k for k, e in sampling.envelopes.items() if not e.admits(claims[k]).all()
                ]
                # Where nothing is rounded to 16 bits on the way, fp64 is legal too.
                is_fp32 = all(dtype is torch.float32 for dtype, _ in tape.storages)
                for key, envelope in sampling.envelopes.items() if is_fp32 else ():
                    outside += [key] * (not envelope.admits(sampler.exact(n, key).float()).all())
            if sampling.unbounded or outside:
                problems.append((expression(program.nodes[0]), n, sampling.unbounded, outside))
    assert not problems
