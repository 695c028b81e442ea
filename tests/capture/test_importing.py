import textwrap

import pytest
import torch

from dtfuzz.campaign.importing import import_cases, seed_files
from dtfuzz.capture import files, loading
from dtfuzz.capture.observe import observe
from dtfuzz.dtypes import Domain
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.orders import realise
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.ops import CATALOGUE
from dtfuzz.program import source
from dtfuzz.program.graph import Form, Layout, Role
from dtfuzz.program.scope import ProgramKind, Scope
from dtfuzz.results.outcome import KnownFindings

GENERATED = 60


def observed(text):
    names = {}
    exec(text, names)
    case = loading.CaseFile.of(names)
    try:
        return list(observe(case.fn, case.inputs("cpu"), case.random_incoming_grad).items())
    except (RuntimeError, ValueError, ArithmeticError) as error:  # a scalar that eager refuses
        return [(("error", 0), str(error))]


def imported(tmp_path, text):
    path = tmp_path / "case.py"
    path.write_text("import torch\nimport torch.nn.functional as F\n" + textwrap.dedent(text))
    (found,) = import_cases([path])
    return found


def expressions(program):
    return [source.expression(node) for node in program.nodes]


def test_every_seed_becomes_a_program_with_the_same_first_result():
    found = import_cases(seed_files())
    assert len(found) >= 40
    assert [item.error for item in found if item.error] == []
    for item in found:
        original = files.read(item.path)
        if original.is_case:
            (_, expected), *_ = observed(original.text)
            (_, actual), *_ = observed(source.case_file(item.program))
            if isinstance(expected, str):
                assert actual == expected
            else:
                torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    reports = {item.path.stem: item.report for item in found}
    assert reports["bf16_margin_loss_grad"] == "pytorch/pytorch#185517"
    assert reports["var_backward_fp16"] is None


def test_generated_files_come_back_whole(tmp_path):
    scope = Scope(tuple(CATALOGUE), kinds=(ProgramKind.OPS, ProgramKind.MEMORY))
    guide = Guide(scope, KnownFindings())
    programs = [
        p for seed in range(GENERATED) if (p := realise(ProgramRequest(seed), scope, guide))
    ]
    paths = [tmp_path / f"{n}.py" for n in range(len(programs))]
    for path, program in zip(paths, programs, strict=True):
        path.write_text(source.case_file(program))
    for program, item in zip(programs, import_cases(paths), strict=True):
        assert item.error is None or isinstance(observed(source.case_file(program))[0][1], str)
        if item.program is None:
            continue  # eager refuses a scalar before it reaches an ATen call
        expected, actual = (observed(source.case_file(p)) for p in (program, item.program))
        if isinstance(expected[0][1], str):
            assert actual == expected
            continue
        first = next((value for (part, _), value in expected if part == "output"), None)
        torch.testing.assert_close(actual[0][1], first, rtol=0, atol=0, equal_nan=True)
        assert (item.program.dynamic, item.program.options) == (program.dynamic, program.options)


def test_methods_operators_keywords_and_mutation(tmp_path):
    found = imported(
        tmp_path,
        """
        def fn(x, y, index, scale):
            unused = x.cos()
            y.mul_(scale)
            z = (3 - x).div(other=y, rounding_mode="trunc")
            return z.max(dim=1).indices, z.gather(1, index)

        def make_inputs(device):
            x = torch.arange(6.0, device=device).reshape(3, 2).t().requires_grad_()
            return x, torch.ones(2, 3, device=device), torch.tensor([[2, 0]], device=device), 1.5
        """,
    )
    program = found.program
    assert expressions(program) == [
        "x1.mul_(s0)",
        "torch.rsub(x0, 3)",
        "torch.div(t1, t0, rounding_mode='trunc')",
        "torch.max(t2, 1).indices",
        "torch.gather(t2, 1, x2)",
    ]
    assert program.nodes[0].form is Form.IN_PLACE
    x, y, index = program.tensors
    assert y.values == (1.0,)
    assert (x.layout, x.requires_grad, x.values) == (Layout.TRANSPOSED, True, (0, 2, 4, 1, 3, 5))
    assert (index.domain, index.limit) == (Domain.INDEX, 3)


def test_a_call_outside_the_catalogue_is_taken_as_its_aten_calls(tmp_path):
    found = imported(
        tmp_path,
        """
        BIAS = torch.tensor([1.0, 2.0])

        def fn(x):
            return torch.linalg.matrix_exp(x.abs()) + BIAS

        def make_inputs(device):
            return (torch.eye(2, device=device) * -2,)
        """,
    )
    assert expressions(found.program) == [
        "torch.abs(x0)",
        "torch.ops.aten.linalg_matrix_exp.default(t0)",
        "torch.add(t1, c0)",
    ]
    assert found.program.tensors[-1].role is Role.ATTRIBUTE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def fn(:", "SyntaxError on line 1"),
        ("import no_such_module", "line 1: ModuleNotFoundError"),
        ("import os; os.abort()", "SIGABRT"),
        ("import time; time.sleep(600)", "ran for over 2 s"),
        ("x = 1", "neither defines fn and make_inputs"),
    ],
)
def test_a_bad_file_does_not_stop_the_next(tmp_path, text, cause):
    (tmp_path / "bad.py").write_text(text)
    bad, good = import_cases([tmp_path / "bad.py", seed_files()[0]], timeout=2)
    assert cause in bad.error
    assert good.program is not None
