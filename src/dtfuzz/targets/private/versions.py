"""The version counter that autograd keeps for each tensor."""

import torch


def version_of(tensor: torch.Tensor) -> int | None:
    """It rises with every write to the tensor or a view of it. An inference tensor has none."""
    return None if tensor.is_inference() else tensor._version
