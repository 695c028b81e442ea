"""The fault that `dtfuzz doctor` plants, as the text of a --setup file: minimum becomes maximum."""

PLANTED_FAULT = """
import torch
from torch._inductor.lowering import lowerings

lowerings[torch.ops.aten.minimum.default] = lowerings[torch.ops.aten.maximum.default]
"""
