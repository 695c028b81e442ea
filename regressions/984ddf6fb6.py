"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# ldexp(bf16, int64): returns 0.0, not 3.38953e+38, at 1.69477e+38, 9007199254740993
# Finding 984ddf6fb6, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads


def fn(x0, x1):
    t0 = torch.ldexp(x0, x1)
    return t0


def make_inputs(device):
    x0 = torch.full((32,), 1.6947656946257677e+38, dtype=torch.bfloat16, device=device)
    x1 = torch.full((32,), 9007199254740993, dtype=torch.int64, device=device)
    return (x0, x1)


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
    got, want = compiled[0].item(), eager[0].item()
    if not (repr(got) == repr(want) or got == torch.inf):
        print(f"the output [0] is {got}, and may be inf")
        sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
