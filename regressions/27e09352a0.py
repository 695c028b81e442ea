"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# addmv(fp32, fp32, fp32, 1.5, 0.0): nan, not 3.0
# Finding 27e09352a0, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1, x2):
    t0 = torch.addmv(x2, x0, x1, beta=1.5, alpha=0.0)
    return t0


def make_inputs(device):
    x0 = torch.tensor([-3.3895314e+38, 3.0, 6.1035156e-05, 1.0078125, -2.0, -2.0, 0.828125, 3.0, 3.0, 1.0, -1.7014118e+38, 9007199000000000.0, 3.0, 2.5, -6.1035156e-05, -2.0], dtype=torch.float32, device=device).reshape(1, 16)
    x1 = torch.tensor([-1.0, -9.2e+18, 0.87, -1.7e+38, 2100000000.0, -17000000.0, 6.0, -130.0, 260.0, 3.0, -0.5, 6.0, -0.85, 3.0, -2100000000.0, 0.5], dtype=torch.float32, device=device)
    x2 = torch.full((1,), 2.0, dtype=torch.float32, device=device)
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
    print("the output [0] is", got, "and may be 2.999976396560669 to 3.000023603439331")
    sys.exit(0 if repr(got) == repr(want) or 2.999976396560669 <= got <= 3.000023603439331 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
