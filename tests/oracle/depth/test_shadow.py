import pytest
import torch

from dtfuzz.oracle.depth.shadow import Shadow


@pytest.mark.parametrize("suffix", ["", "_"])
@pytest.mark.parametrize(
    ("op", "start", "others", "right"),
    [("nan_to_num", torch.inf, [], 65504), ("nextafter", 1, [2], 1 + 2**-10)],
)
def test_an_op_whose_meaning_hangs_on_its_dtype_keeps_it(op, suffix, start, others, right):
    x, *rest = (torch.tensor([value], dtype=torch.float16) for value in (start, *others))
    with Shadow([x, *rest]) as shadow:
        result = getattr(x.clone(), op + suffix)(*rest)
    assert shadow.value(result).item() == right


def test_a_scan_keeps_the_shadows_of_its_rows_and_of_its_results():
    x = torch.linspace(0.1, 3, 24).view(3, 8).bfloat16()
    with Shadow([x]) as shadow:
        rows = x / 3
        _, y = torch.ops.higher_order.scan(lambda c, v: [c + v, c * v], [x[0]], [rows], ())
    rows = x.double() / 3
    expected = (x[0].double() + rows.cumsum(0) - rows) * rows
    torch.testing.assert_close(shadow.value(y), expected, rtol=1e-12, atol=0)
