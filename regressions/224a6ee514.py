"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# transpose, matmul, div, softmax, to (fp32): eager gives fp16, compiled fp32
# Finding 224a6ee514, on cpu with torch 2.16.0+cu132.
# Same cause as pytorch/pytorch#171190

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1):
    t0 = x0.permute(0, 2, 1, 3)
    t1 = x0.permute(0, 2, 1, 3)
    t2 = x1.permute(0, 2, 1, 3)
    t3 = t1.transpose(-2, -1)
    t4 = t0 @ t3
    t5 = t4 / 2.8284271247461903
    t6 = torch.softmax(t5, dim=-1)
    t7 = t6.to(torch.float16)
    t8 = t2.to(torch.float16)
    t9 = t7 @ t8
    return t9


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(4)[:24].reshape(2, 3, 2, 2)
    x1 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(4)[:24].reshape(2, 3, 2, 2)
    return (x0, x1)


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
    print("dtype:", eager.dtype, "in eager,", compiled.dtype, "compiled")
    sys.exit(0 if compiled.dtype == eager.dtype else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
