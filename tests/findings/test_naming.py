from dataclasses import replace
from itertools import combinations

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.findings.culprit import FixingSwitch
from dtfuzz.findings.naming import make_case, make_trigger
from dtfuzz.findings.resolve import Resolver, known_in
from dtfuzz.findings.signing import cure_signature, front_end_signature, spelling_signature
from dtfuzz.program import codec
from dtfuzz.program.graph import Form, Layout, Literal, Node, Program, Ref, Scalar, Tensor
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.search import run_together
from dtfuzz.results.finding import Diagnosis
from dtfuzz.results.outcome import KnownFindings
from dtfuzz.results.switch import JOINT, LAYOUT, LOWERING, PATTERN
from dtfuzz.results.verdict import Culprit, Evidence, Kind, Part, bug

WRONG = bug(Kind.VALUE, "wrong")


def failure_of(*calls, dtype=DType.FP32, judgement=WRONG):
    """A chain of calls, each an op and the literals that follow its tensor."""
    names = ["x0", *(f"t{n}" for n in range(len(calls)))]
    nodes = tuple(
        Node(names[n + 1], op, (Ref(names[n]), *map(Literal, rest)))
        for n, (op, *rest) in enumerate(calls)
    )
    tensors = {name: Tensor(name, dtype, (32,), (dtype.fit(1),)) for name in names}
    program = Program((tensors["x0"],), nodes, (names[-1],))
    body = "auto tmp0 = in_ptr0[0];\nauto tmp1 = {}_{}(tmp0);".format("_".join(program.ops), dtype)
    return Failure(
        program, judgement, tensors, (f'extern "C" void kernel() {{\n{body}\n}}',), program.ops
    )


def showing(eager, compiled, kind=Kind.SPECIAL_VALUE):
    evidence = Evidence(Part.OUTPUT, 0, "float32", (32,), eager=eager, compiled=compiled)
    return replace(bug(kind, "wrong"), evidence=evidence)


def share_a_finding(one, other, target="cpu"):
    first, second = (make_case(target, failure, None).signatures for failure in (one, other))
    return not set(first).isdisjoint(second)


def test_bugs_of_one_dtype_one_op_or_one_setting_are_not_taken_for_one():
    emulating = [
        replace(failure, program=replace(failure.program, emulate_casts=True))
        for failure in (failure_of((op,), dtype=DType.BF16) for op in ("sin", "cos"))
    ]
    failures = [
        *emulating,
        failure_of(("sum", 0, False), dtype=DType.INT8),
        failure_of(("argmax", 0, False), dtype=DType.UINT8),
        failure_of(("mul", -0.0), judgement=showing(-0.0, 0.0)),
        failure_of(("copysign", -0.0), judgement=showing(-3.0, 3.0)),
        replace(failure_of(("mul", 2.0)), kernels=failure_of(("exp",)).kernels),
    ]
    assert not any(share_a_finding(*pair) for pair in combinations(failures, 2))


@pytest.mark.parametrize("has_kernel", [True, False])
def test_bugs_that_need_a_mutation_or_a_scalar_argument_are_not_those_of_the_op(has_kernel):
    plain = failure_of(("add", 2))
    (x,), (node,) = plain.program.inputs, plain.program.nodes
    programs = (
        plain.program,
        Program((x,), (replace(node, form=Form.IN_PLACE),), ("t0",)),
        Program((x, Scalar("s0", 2)), (replace(node, args=(Ref("x0"), Ref("s0"))),), ("t0",)),
    )
    failures = [
        replace(plain, program=program, kernels=failure_of((op,)).kernels * has_kernel)
        for program, op in zip(programs, ("sin", "cos", "tan"), strict=True)
    ]
    assert not any(share_a_finding(*pair) for pair in combinations(failures, 2))


def test_where_no_cure_can_be_sought_one_op_in_one_class_of_dtype_is_one_finding():
    pair = failure_of(("mul", 0.56)), failure_of(("mul", 0.56), dtype=DType.FP64)
    assert share_a_finding(*pair, "helion:cuda") and not share_a_finding(*pair)


def test_the_dtype_of_the_tensor_that_gives_a_constructor_its_shape_does_not_count():
    ints = failure_of(("arange", DType.UINT8), dtype=DType.UINT8)
    shape = replace(ints.tensors["x0"], dtype=DType.FP32)
    other = replace(ints, tensors=ints.tensors | {"x0": shape}, kernels=())
    assert share_a_finding(ints, other, "helion:cuda")


def test_a_crash_is_one_finding_whatever_feeds_its_op():
    def crash(producer, op, message):
        return failure_of((producer,), (op,), judgement=bug(Kind.CRASH, message))

    first = crash("neg", "exp", "RuntimeError: 3 elements overlap")
    assert share_a_finding(
        first, crash("abs", "exp", "RuntimeError: 17 elements overlap"), "aoti:cpu"
    )
    assert not share_a_finding(
        first, crash("abs", "exp", "RuntimeError: a wrong stride"), "aoti:cpu"
    )
    assert not share_a_finding(
        first, crash("neg", "sin", "RuntimeError: 3 elements overlap"), "aoti:cpu"
    )


def cases_of(outer, inner):
    def predicate(programs):
        return [{inner.program: inner, outer.program: outer}.get(p) for p in programs]

    resolver = Resolver("cpu", KnownFindings(), None, lambda program: [inner.program])
    (resolution,) = run_together(
        [resolver.resolve(0, outer, thorough=False)], predicate, codec.digest
    )
    return [case for case, _ in resolution.cases]


def test_a_lost_sign_of_zero_inside_an_op_does_not_explain_a_wrong_value():
    inner = failure_of(("neg",), judgement=showing(-0.0, 0.0))
    assert len(cases_of(failure_of(("sigmoid",), judgement=showing(1.0, 0.0)), inner)) == 1
    assert len(cases_of(failure_of(("sigmoid",), judgement=showing(-0.0, 0.0)), inner)) == 2


def test_a_bug_in_an_inner_op_does_not_take_in_the_bugs_of_the_outer_one():
    root, variant = cases_of(failure_of(("elu", 1.0)), failure_of(("expm1",)))
    assert (root.program.ops, variant.signatures[-1]) == (("expm1",), root.signatures[0])
    its_own = make_case("cpu", failure_of(("elu", 1.0), dtype=DType.FP64), None)
    assert set(its_own.signatures).isdisjoint(variant.signatures)


@pytest.mark.parametrize(
    ("eager", "compiled", "text"),
    [
        (-204815.0, -204814.5, "-204814.5, not -204815.0"),
        (1.0, 1 + 2**-23, "1.00000012, not 1.0"),
        (1.0, 1 + 2**-52, "1.0000000000000002, not 1.0"),
        (1 / 3, 2.0**70, "1.18059e+21, not 0.333333"),
    ],
)
def test_a_title_never_shows_a_fraction_as_a_whole_number(eager, compiled, text):
    failure = failure_of(("exp",), judgement=showing(eager, compiled, Kind.VALUE))
    assert make_case("cpu", failure, None).title == f"exp(fp32): returns {text}, at 1.0"


@pytest.mark.parametrize(
    ("op", "call"), [("div", "div(fp32, 3)"), ("div_trunc", "div(fp32, 3, 'trunc')")]
)
def test_a_title_tells_the_modes_of_one_function_apart(op, call):
    assert make_case("cpu", failure_of((op, 3)), None).title.startswith(f"{call}:")


def test_a_title_has_torchs_names_and_says_what_goes_wrong():
    failure = failure_of(("permute", (0,)), ("sum_all",), judgement=bug(Kind.CRASH, "it aborts"))
    failure = replace(failure, program=replace(failure.program, fullgraph=True))
    title = make_case("cpu", failure, None).title
    assert title == "permute, sum (fp32) [fullgraph]: crashes: it aborts"


def test_a_hit_is_put_down_to_the_trigger_that_fits_it_best():
    def minimum(value, shape):
        x, y = Tensor("x0", DType.FP32, (2, 4), (value,)), Tensor("x1", DType.FP32, shape, (1.0,))
        program = Program((x, y), (Node("t0", "minimum", (Ref("x0"), Ref("x1"))),), ("t0",))
        return Failure(program, WRONG, {"x0": x, "x1": y, "t0": replace(x, name="t0")})

    bugs = {
        "nan": minimum(float("nan"), (2, 4)),
        "broadcast": minimum(2.0, (4,)),
        "any": minimum(2.0, (2, 4)),
    }
    known = tuple((make_trigger("cpu", use, use), name) for name, use in bugs.items())
    for name, failure in bugs.items():
        assert known_in("cpu", KnownFindings(triggers=known), failure) == {"t0": name}
    assert not known_in("cpu", KnownFindings(triggers=known[:2]), bugs["any"])


def test_bugs_in_tracing_are_told_apart_by_what_they_need():
    case = make_case("cpu", failure_of(("add", 1)), None)
    chain = case.program
    write = Node("n0", "add", (Ref("t0"), Literal(1)), Form.IN_PLACE, ())
    plain = replace(chain, nodes=(*chain.nodes, write))
    viewing = replace(plain, nodes=(*plain.nodes, Node("t1", "clone", (Ref("t0"),))))
    expanded = replace(plain, inputs=(replace(plain.inputs[0], layout=Layout.EXPANDED),))
    given = replace(chain, inputs=(*chain.inputs, Scalar("s0", 2.0)))
    programs = (chain, given, plain, viewing, expanded, replace(plain, dynamic=True))
    cases = (replace(case, program=program, aten_ops=("add",)) for program in programs)
    assert len({front_end_signature(one, None) for one in cases}) == len(programs)


def test_one_cure_merges_wrong_values_only_if_it_did_the_same_and_forms_by_its_switch():
    def cure(stage, name, takes):
        return FixingSwitch(Diagnosis(Culprit(stage, name)), (stage, name, takes))

    switches = (
        (LOWERING, "aten.exp"),
        (LOWERING, "aten.sin"),
        (PATTERN, "a.py:1"),
        (JOINT, "no_ops"),
    )
    cures = [cure(*switch, takes) for switch in switches for takes in ("floats", "bools")]
    forms = dict.fromkeys((Kind.DTYPE, Kind.STRIDE, Kind.ALIAS, Kind.TIMEOUT), 4)
    for kind, count in ({Kind.VALUE: 8, Kind.CRASH: 8} | forms).items():
        assert len({cure_signature("cpu", bug(kind, "wrong"), c, None) for c in cures}) == count


def test_an_alias_and_wrong_strides_from_one_pass_are_one_finding():
    cure = FixingSwitch(Diagnosis(Culprit(JOINT, "no_ops")), (JOINT, "no_ops"))
    kinds = (Kind.ALIAS, Kind.STRIDE, Kind.VALUE)
    alias, stride, value = (cure_signature("cpu", bug(k, "wrong"), cure, None) for k in kinds)
    assert alias == stride != value


def test_one_broad_switch_merges_wrong_values_that_need_the_same_ops():
    def signed(*calls, part="fusion", dtype=DType.FP32):
        case = make_case("cpu", failure_of(*calls, dtype=dtype), None)
        cure = FixingSwitch(Diagnosis(Culprit("scheduler", part)))
        return spelling_signature("cpu", case, cure, None)

    drop, add = ("F.dropout",), ("add", 2)
    assert signed(drop, add) == signed(("add_operator", 1), drop, dtype=DType.BF16)
    others = signed(drop, ("mul", 2)), signed(drop, add, add), signed(drop, add, part="tiling")
    assert len({signed(drop, add), *others} - {None}) == 4
    assert signed(add) is None


def test_a_broad_switch_alone_merges_nothing_but_the_strides_that_it_chooses():
    layout = FixingSwitch(Diagnosis(Culprit(LAYOUT, "stride padding")))
    tracing = FixingSwitch(Diagnosis(Culprit("aot-autograd", "tracing")))
    merging = [
        (cure, kind)
        for cure in (layout, tracing)
        for kind in (Kind.STRIDE, Kind.VALUE, Kind.CRASH)
        if cure_signature("cpu", bug(kind, "wrong"), cure, None)
    ]
    assert merging == [(layout, Kind.STRIDE)]


def test_bugs_of_two_views_are_not_taken_for_one_by_the_kernel_of_their_reader():
    flipped, rolled = (failure_of(view, ("neg",)) for view in (("flip", 0), ("roll", 1, 0)))
    assert not share_a_finding(flipped, replace(rolled, kernels=flipped.kernels))


def test_an_error_in_a_helper_is_parted_by_its_caller():
    def case(source):
        error = bug(Kind.COMPILE_ERROR, "AssertionError: no", source)
        return make_case("cpu", failure_of(("exp",), judgement=error), None)

    one, other = (case(f"utils/a.py:check, called by b.py:{name}") for name in "fg")
    assert one.signatures != other.signatures


def test_one_cure_merges_crashes_whose_messages_differ_only_in_their_later_clauses():
    cure = FixingSwitch(Diagnosis(Culprit(LOWERING, "aten.clone")), (LOWERING, "aten.clone"))
    clause = "expected size 2==2, stride 1==2 at dim=0"
    reasons = [clause, f"{clause}; {clause}", "out of bounds: 0 <= i", "out of bounds: 0 <= i < n"]
    crashes = (bug(Kind.CRASH, f"RuntimeError: {reason}") for reason in reasons)
    one, two, three, four = (cure_signature("cpu", crash, cure, None) for crash in crashes)
    assert one == two != three == four
