"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# split, cat, add_ (fp32): returns 2.0, not 1.0
# Finding d344a141c1, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads


def fn(x0):
    t0, t1 = x0.split((2, 1), -1)
    t2 = torch.cat([t0, t1], -1)
    t3 = x0.add_(1)
    return t2


def make_inputs(device):
    x0 = torch.tensor([1.0, 2.0, 3.0], dtype=torch.float32, device=device)
    return (x0,)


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
    if not (repr(got) == repr(want) or got == 1.0):
        print(f"the output [0] is {got}, and may be 1.0")
        sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
