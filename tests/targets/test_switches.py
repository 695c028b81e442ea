import re

import torch

from dtfuzz.targets import switches


def test_a_pattern_that_torch_binds_to_a_dropout_rate_is_named_as_itself():
    def attention(q, k, v, mask):
        q, k, v = (x.permute(0, 2, 1, 3) for x in (q, k, v))
        scores = (q / 8**0.5) @ k.transpose(-2, -1)
        hidden = (mask == 0).view(2, 1, 1, 2).expand_as(scores)
        weights = scores.masked_fill(hidden, torch.full((), -torch.inf)).softmax(dim=-1)
        return weights.clone() @ v  # the clone is what dropout leaves in inference

    uses = []
    torch.compiler.reset()
    with switches.turned_off(frozenset(), uses):
        torch.compile(attention)(*(torch.randn(2, 2, 8, 4) for _ in range(3)), torch.ones(2, 2))
    (name,) = (use.switch.name for use in uses if "fuse_attention" in (use.source or ""))
    assert re.fullmatch(r"_sfdp_pattern_\d+", name)
