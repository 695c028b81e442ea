import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dtfuzz.dtypes import ARITHMETIC, DType


@pytest.mark.parametrize("dtype", [DType.BF16, DType.FP16, DType.FP32])
@settings(derandomize=True, max_examples=200, database=None)
@given(value=st.floats(width=32))
def test_floats_round_as_torch_rounds_them(dtype, value):
    expected = torch.tensor(value).to(getattr(torch, dtype.torch_name)).item()
    assert repr(dtype.fit(value)) == repr(expected)


@pytest.mark.parametrize("dtype", [d for d in ARITHMETIC if d is not DType.BOOL])
def test_limits_are_torchs(dtype):
    info = (torch.finfo if dtype.is_float else torch.iinfo)(getattr(torch, dtype.torch_name))
    assert (dtype.lowest, dtype.highest) == (info.min, info.max)


def test_the_largest_double_fits_every_type():
    largest = DType.FP64.highest
    assert [d.fit(largest) for d in (DType.BF16, DType.FP64, DType.INT8)] == [
        torch.inf,
        largest,
        127,
    ]
