"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# lerp(int8, int8, 0-d fp32): -33.5, not -97.5, at -65, 65, -0.25
# Finding 2a7813e14d, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1, x2):
    t0 = torch.lerp(x0, x1, x2)
    return t0


def make_inputs(device):
    x0 = torch.full((32,), -65, dtype=torch.int8, device=device)
    x1 = torch.full((32,), 65, dtype=torch.int8, device=device)
    x2 = torch.tensor(-0.25, dtype=torch.float32, device=device)
    return (x0, x1, x2)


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
    got, want = compiled[0].item(), eager[0].item()
    print("the output [0] is", got, "and may be -97.50027465820312 to -97.49972534179688")
    sys.exit(0 if repr(got) == repr(want) or -97.50027465820312 <= got <= -97.49972534179688 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
