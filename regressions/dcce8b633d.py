"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# scatter(full(1.5, fp64), int64, 0.7): returns 0.699999988079071, not 0.7, at 1.5, 0, 0.7
# Finding dcce8b633d, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads


def fn(x0, x1):
    t0 = torch.full(x0.shape, 1.5, dtype=torch.float64, device=x0.device)
    t1 = torch.scatter(t0, -1, x1, 0.7)
    return t1


def make_inputs(device):
    x0 = torch.full((1, 1), 1.0, dtype=torch.float32, device=device)
    x1 = torch.full((1, 1), 0, dtype=torch.int64, device=device)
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
    got, want = compiled[0, 0].item(), eager[0, 0].item()
    if not (repr(got) == repr(want) or got == 0.7):
        print(f"the output [0, 0] is {got}, and may be 0.7")
        sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
