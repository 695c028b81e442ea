"""`run --like`: a user's model, cut into pieces that keep its dtypes, shapes and layouts."""

from pathlib import Path

import pytest

from dtfuzz.campaign.like import LikeSource, pieces_of
from dtfuzz.dtypes import DType
from dtfuzz.errors import UserError
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.orders import realise
from dtfuzz.program import codec
from dtfuzz.program.scope import make_scope
from dtfuzz.results.outcome import GraphResult
from dtfuzz.results.verdict import Verdict

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def cut():
    return pieces_of(Path(__file__).with_name("small_transformer.py"), None, pytest.fail)


def alone(pieces, word):
    return [piece for piece in pieces if len(piece.nodes) == 1 and word in piece.ops[0]]


def test_an_op_of_many_layers_is_one_piece_with_the_operands_that_it_met(cut):
    (root,), (attention,) = alone(cut[0], "rsqrt"), alone(cut[0], "attention")
    assert [(t.dtype, t.shape) for t in root.tensors] == [(DType.FP32, (2, 32, 1))]
    assert attention.ops == ("F.scaled_dot_product_attention",) and attention.backward
    assert {t.stride for t in attention.arguments} == {(6144, 16, 192, 1)}


def test_pieces_can_be_stored_and_some_are_long(cut):
    assert all(codec.loads(codec.dumps(piece)) == piece for piece in cut[0])
    assert max(len(piece.nodes) for piece in cut[0]) > 50


def test_a_custom_op_is_defined_for_the_workers_without_the_rest_of_the_script(cut):
    pieces, short, setup = cut
    assert alone(pieces, "shop.squash") and not short
    assert "register_fake" in setup.source and "torch.compile" not in setup.source


def test_every_piece_is_tried_and_then_mutants_that_keep_its_inputs(cut):
    pieces = [p for p in cut[0] if len(p.nodes) < 10 and "shop.squash.default" not in p.ops]
    likeness, scope = LikeSource(pieces), make_scope()
    assert {likeness.request(n).parent for n in range(len(pieces))} == set(pieces)
    orders = list(map(likeness.request, range(12)))
    made = [(order, m) for order in orders if (m := realise(order, scope, Guide(scope, None)))]
    assert len(made) >= 10
    for order, mutant in made:
        kinds = [{(t.dtype, t.shape, t.layout) for t in p.tensors} for p in (mutant, order.parent)]
        assert mutant != order.parent and kinds[0] <= kinds[1] and not mutant.settings


def test_pieces_that_hold_a_failing_op_mostly_wait(cut):
    likeness, (root,) = LikeSource(cut[0]), alone(cut[0], "rsqrt")
    first = next(o for o in map(likeness.request, range(99)) if o.parent == root)
    likeness.note(first, GraphResult("cpu", root, Verdict.BUG, None, hits=(None,)))
    later = [likeness.request(n).parent for n in range(200)]
    assert 0 < sum(root.ops[0] in piece.ops for piece in later) < 30


def test_a_short_file_gets_siblings_of_its_whole_program(tmp_path):
    (case := tmp_path / "case.py").write_text(
        "import torch\n"
        "def fn(x, at, mask):\n"
        "    y = x.scatter_add(0, at, x)\n"
        "    y[mask] = 1.5\n"
        "    return y\n"
        "def make_inputs(device):\n"
        "    return torch.randn(6, 4), torch.randint(6, (6, 4)), torch.rand(6, 4) > 0.5\n"
    )
    pieces, (whole,), _ = pieces_of(case, None, pytest.fail)
    source, scope = LikeSource(pieces, [whole]), make_scope()
    made = filter(None, (realise(source.request(n), scope, Guide(scope, None)) for n in range(160)))
    writes = {
        op for p in made if "index_put" in p.ops and "scatter_add" not in p.ops for op in p.ops
    }
    assert len(writes & {"assign", "index_add", "index_copy", "scatter", "add_assign", "copy"}) > 1


def test_a_script_that_compiles_nothing_is_refused(tmp_path):
    (script := tmp_path / "idle.py").write_text("x = 1\n")
    with pytest.raises(UserError, match="nor calls a compiled function"):
        pieces_of(script, None, pytest.fail)


def test_a_piece_with_huge_inputs_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr("dtfuzz.campaign.importing.MAX_ELEMENTS", 99)
    script, notices = tmp_path / "large.py", []
    script.write_text("import torch\ntorch.compile(lambda x: x.sum(0).sin())(torch.randn(50, 2))")
    pieces, _, _ = pieces_of(script, None, notices.append)
    assert [piece.ops for piece in pieces] == [("sin",)]
    assert notices[0].endswith("left out: over 99 elements")
