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
