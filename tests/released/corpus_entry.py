import torch


def fn(x, y):
    return torch.softmax(x * 0.125, -1) + y


def make_inputs(device):
    x = torch.arange(12, device=device).reshape(3, 4).to(torch.bfloat16)
    return x, x + 1
