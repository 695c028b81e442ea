import pytest
import torch

from dtfuzz.results.target import TargetName
from dtfuzz.targets.base import Unit, Unsupported
from dtfuzz.targets.dynamo import DynamoTarget


@pytest.mark.parametrize(
    "view", [lambda x: x.unfold(0, 3, 2)[1], lambda x: x[:-1].as_strided((1,), (2,))]
)
def test_a_write_that_torch_says_it_cannot_compile_is_no_bug(view):
    target = DynamoTarget(TargetName("aot_eager", "cpu"), fast=False)
    with pytest.raises(Unsupported, match="functionaliz"):
        target.lower(Unit(lambda x: view(x).add_(1).sum(), [(torch.ones(8),)]))
