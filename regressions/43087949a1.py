"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# transpose, matmul, div, full, eq, ..., softmax (fp32): 0.0, not 0.25
# Finding 43087949a1, on cpu with torch 2.16.0+cu132.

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
    t3 = t1.transpose(-2, -1)
    t4 = t0 @ t3
    t5 = t4 / 0.25
    t6 = torch.full((), -torch.inf, dtype=torch.bfloat16, device=device)
    t7 = x3 == 0
    t8 = t7.view((2, 1, 1, 2))
    t9 = t8.expand_as(t5)
    t10 = t5.masked_fill(t9, t6)
    t11 = torch.softmax(t10, dim=-1)
    t12 = t11 @ t2
    return t12


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(3)[:16].reshape(2, 2, 2, 2)
    x1 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(3)[:16].reshape(2, 2, 2, 2)
    x2 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(3)[:16].reshape(2, 2, 2, 2)
    x3 = torch.tensor([-0.75, -0.5, -0.25, 0.0], dtype=torch.float32, device=device).reshape(2, 2)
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
    got, want = compiled[1, 1, 1, 1].item(), eager[1, 1, 1, 1].item()
    print("the output [1, 1, 1, 1] is", got, "and may be 0.24998474942249202 to 0.25001525057750795")
    sys.exit(0 if repr(got) == repr(want) or 0.24998474942249202 <= got <= 0.25001525057750795 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
