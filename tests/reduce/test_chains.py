"""Chains taken apart and reduced, with instant predicates in place of a compiler."""

from dataclasses import replace

from dtfuzz.dtypes import DType
from dtfuzz.program import codec, edit, source
from dtfuzz.program.graph import Form, Layout, Literal, Node, Program, Ref, Scalar, Tensor
from dtfuzz.reduce import structure
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.isolate import isolate
from dtfuzz.reduce.reducer import reduce
from dtfuzz.reduce.search import run_together
from dtfuzz.results.verdict import Evidence, Judgement, Kind, Part, Verdict

X = Tensor("x0", DType.FP16, (3, 17), (1.0, 2.0, 4096.0), Layout.TRANSPOSED)
WRONG = Judgement(
    Verdict.BUG, Kind.VALUE, evidence=Evidence(Part.OUTPUT, 0, "float16", (3, 17), (0, 2))
)


def chain(*ops, first=X):
    names = [first.name, *(f"t{n}" for n in range(len(ops)))]
    nodes = tuple(Node(names[n + 1], op, (Ref(names[n]),)) for n, op in enumerate(ops))
    return Program((first,), nodes, (names[-1],))


def failure(program):
    stand_ins = {node.name: replace(X, name=node.name) for node in program.nodes}
    return Failure(program, WRONG, stand_ins | {t.name: t for t in program.tensors})


def reduced(search, programs, fails, rounds=None):
    def predicate(batch):
        if rounds is not None:
            rounds.append([codec.digest(program) for program in batch])
        return [failure(program) if fails(program) else None for program in batch]

    return run_together(
        [search(failure(p), lambda old, new: True) for p in programs], predicate, codec.digest
    )


def test_two_bugs_in_one_graph_come_apart_in_one_round():
    rounds = []
    program = chain("sin", "exp", "abs", "log", "cos")
    (leads,) = reduced(isolate, [program], lambda p: {"exp", "log"} & set(p.ops), rounds)
    assert [lead.program.ops for lead in leads] == [("exp",), ("log",)]
    assert len(rounds) == 1


def test_a_reader_that_only_trips_over_a_wrong_dtype_is_no_bug_of_its_own():
    def fails_as(kind, program):
        return replace(failure(program), judgement=Judgement(Verdict.BUG, kind))

    def predicate(batch):
        kinds = {("exp",): Kind.DTYPE, ("exp", "abs"): Kind.CRASH}
        return [fails_as(kinds[p.ops], p) if p.ops in kinds else None for p in batch]

    crash = fails_as(Kind.CRASH, chain("sin", "exp", "abs"))
    (leads,) = run_together(
        [isolate(crash, lambda old, new: old.kind is new.kind)], predicate, codec.digest
    )
    assert [lead.program.ops for lead in leads] == [("exp",)]


def test_a_chain_of_constants_is_folded_into_one():
    program = chain("ones_like", "sin", "exp", "abs", "log")
    tensors = {name: replace(t, values=(2.0,)) for name, t in failure(program).tensors.items()}
    *_, before_the_last, _ = structure.folded_constants(Failure(program, WRONG, tensors))
    assert edit.prune(before_the_last(program)).ops == ("full", "log")
    assert not list(structure.folded_constants(Failure(chain("sin", "exp"), WRONG, tensors)))


def test_a_result_that_becomes_an_input_changes_size_in_the_earlier_call_too():
    program = replace(chain("sin", "exp"), earlier=((replace(X, shape=(3, 20)),),))
    ((stand_in,),) = structure.keeping(["t1"], failure(program).tensors, program).earlier
    assert (stand_in.name, stand_in.shape) == ("t0", (3, 20))


def test_a_bug_that_needs_three_ops_keeps_just_those():
    program = chain("sin", "exp", "abs", "log", "cos", "tan")
    (leads,) = reduced(isolate, [program], lambda p: {"exp", "log", "cos"} <= set(p.ops))
    assert [lead.program.ops for lead in leads] == [("exp", "log", "cos")]


def test_different_routes_to_one_bug_end_in_one_canonical_form():
    operator = Node("t0", "remainder_operator", (Ref("x0"), Ref("s0")))
    in_place = Node("t0", "remainder", (Ref("x0"), Literal(7)), Form.IN_PLACE)
    routes = [
        Program(
            (replace(X, requires_grad=True), Scalar("s0", 7.0)), (operator,), ("t0",), dynamic=True
        ),
        Program((replace(X, dtype=DType.FP64),), (in_place,), ("t0",), autocast=DType.BF16),
    ]
    rounds = []
    results = reduced(reduce, routes, lambda p: max(p.tensors[0].values) > 4000, rounds)
    assert {source.case_body(result.program) for result in results} == {
        "def fn(x0, x1):\n"
        "    t0 = torch.remainder(x0, x1)\n"
        "    return t0\n\n\n"
        "def make_inputs(device):\n"
        "    x0 = torch.full((32,), 4096.0, dtype=torch.float32, device=device)\n"
        "    x1 = torch.full((32,), 7.0, dtype=torch.float32, device=device)\n"
        "    return (x0, x1)\n"
    }
    asked = [digest for batch in rounds for digest in batch]
    assert len(asked) == len(set(asked))


def test_what_a_bug_needs_is_kept():
    def fails(program):
        tensor = program.tensors[0]
        return tensor.dtype is DType.FP16 and tensor.numel % 8 and tensor.numel > 8

    (result,) = reduced(reduce, [chain("sin")], fails)
    assert result.program.tensors == (Tensor("x0", DType.FP16, (35,), (3.0,)),)


def test_any_producer_becomes_the_same_producer():
    results = reduced(
        reduce, [chain("sin", "log"), chain("exp", "log")], lambda p: p.ops[1:] == ("log",)
    )
    assert {result.program.ops for result in results} == {("neg", "log")}


def test_a_program_that_is_already_minimal_is_only_run_again():
    rounds = []
    program = chain("sin", first=Tensor("x0", DType.FP32, (32,), (1.0,)))
    (result,) = reduced(reduce, [program], lambda p: True, rounds)
    assert (result.program, rounds) == (program, [[codec.digest(program)]])


def test_one_op_on_thousands_of_values_takes_few_compilations():
    compiled = set()

    def fails(program):
        compiled.add(program.without_values())
        (x,) = program.tensors
        return x.dtype is DType.BF16 and 2.0 in x.values

    x = Tensor("x0", DType.BF16, (4096,), tuple(float(n % 256) for n in range(4096)))
    (result,) = reduced(reduce, [chain("sin", first=x)], fails)
    assert result.program.tensors == (Tensor("x0", DType.BF16, (32,), (2.0,)),)
    assert len(compiled) <= 4


def test_a_bug_that_has_gone_costs_one_compilation():
    rounds = []
    assert reduced(reduce, [chain("sin", "cos")], lambda p: False, rounds) == [None]
    assert list(map(len, rounds)) == [1]


def test_a_gross_error_is_not_traded_for_a_slight_one():
    def predicate(batch):
        kinds = (Kind.VALUE if p.tensors[0].dtype.is_half else Kind.ACCURACY for p in batch)
        return [
            replace(failure(p), judgement=replace(WRONG, kind=kind))
            for p, kind in zip(batch, kinds, strict=True)
        ]

    search = reduce(failure(chain("sin")), lambda old, new: True)
    (result,) = run_together([search], predicate, codec.digest)
    assert (result.judgement.kind, result.program.tensors[0].dtype) == (Kind.VALUE, DType.BF16)


def test_an_op_that_eager_gave_no_value_is_still_tried_alone():
    program = chain("sin", "exp", "abs")
    tensors = {name: t for name, t in failure(program).tensors.items() if name in ("x0", "t0")}
    assert structure.keeping(["t1"], tensors, program).ops == ("exp",)
