"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# remainder(fp32, fp32): 0.0, not -0.0, at -2.0, 2.0
# Finding f934fe4d2e, on cpu with torch 2.13.0+cpu.
# Same cause as pytorch/pytorch#198057
# Reported at https://github.com/pytorch/pytorch/issues/198057

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1):
    t0 = torch.remainder(x0, x1)
    return t0


def make_inputs(device):
    x0 = torch.full((32,), -2.0, dtype=torch.float32, device=device)
    x1 = torch.full((32,), 2.0, dtype=torch.float32, device=device)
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
    got, want = compiled[0].item(), eager[0].item()
    print("the output [0] is", got, "and may be -0.0")
    sys.exit(0 if repr(got) == repr(want) or (got == -0.0 and repr(got) != "0.0") else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
