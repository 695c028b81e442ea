"""pytorch#185464: the multilabel margin loss mishandles the -1 that ends the labels."""

import torch
import torch.nn.functional as F


def fn(scores, labels):
    return F.multilabel_margin_loss(scores, labels)


def make_inputs(device):
    torch.manual_seed(0)
    scores = torch.randn(2, 4, device=device, requires_grad=True)
    return scores, torch.tensor([[0, 2, -1, -1], [1, -1, -1, -1]], device=device)
