"""The version counter that autograd keeps for each tensor."""

import torch


def version_of(tensor: torch.Tensor) -> int:
    """It rises with every write to the tensor, or to any view that shares its base."""
    return tensor._version
