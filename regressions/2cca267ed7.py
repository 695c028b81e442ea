"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# transpose, div, matmul, full, eq, ..., softmax (fp32): 0.0, not -0.298824
# Finding 2cca267ed7, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1, x2, x3):
    device = x0.device
    t0 = x0.permute((0, 2, 1, 3))
    t1 = x1.permute((0, 2, 1, 3))
    t2 = x2.permute((0, 2, 1, 3))
    t3 = t0 / 4.0
    t4 = t1.transpose(-2, -1)
    t5 = t3 @ t4
    t6 = torch.full((), -torch.inf, dtype=torch.bfloat16, device=device)
    t7 = x3 == 0
    t8 = t7.view((2, 1, 1, 3))
    t9 = t8.expand_as(t5)
    t10 = t5.masked_fill(t9, t6)
    t11 = torch.softmax(t10, dim=-1)
    t12 = t11 @ t2
    return t12


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(4)[:24].reshape(2, 3, 2, 2)
    x1 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(4)[:24].reshape(2, 3, 2, 2)
    x2 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(4)[:24].reshape(2, 3, 2, 2)
    x3 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5], dtype=torch.float32, device=device).reshape(2, 3)
    return (x0, x1, x2, x3)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
        torch.set_num_threads(1)  # kernels differ with the number of threads
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False)
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", eager, flush=True)
    compiled = compiled_fn(*inputs)
    print("compiled:", compiled)
    got, want = compiled[0, 0, 1, 0].item(), eager[0, 0, 1, 0].item()
    print("the output [0, 0, 1, 0] is", got, "and may be -0.29883456034965067 to -0.29881253461875595")
    sys.exit(0 if repr(got) == repr(want) or -0.29883456034965067 <= got <= -0.29881253461875595 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
