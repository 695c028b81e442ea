"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# addcdiv(bf16, 0-d fp32, int64, 2): eager gives bf16, compiled fp32
# Finding 768f434a11, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads


def fn(x0, x1, x2):
    t0 = torch.addcdiv(x0, x1, x2, value=2)
    return t0


def make_inputs(device):
    x0 = torch.full((32,), 1.0, dtype=torch.bfloat16, device=device)
    x1 = torch.tensor(1.0, dtype=torch.float32, device=device)
    x2 = torch.full((32,), 1, dtype=torch.int64, device=device)
    return (x0, x1, x2)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False)
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", repr(eager), flush=True)
    compiled = compiled_fn(*inputs)
    print("compiled:", repr(compiled))
    if not (compiled.dtype == eager.dtype):
        print(f"{compiled.dtype}, not {eager.dtype}")
        sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
