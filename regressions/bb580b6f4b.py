"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# std_all(fp32): nan, not 1.74125e+32
# Finding bb580b6f4b, on cpu with torch 2.16.0+cu132.
# Same cause as pytorch/pytorch#197089

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0):
    t0 = torch.std(x0)
    return t0


def make_inputs(device):
    x0 = torch.tensor([4.8, -25.0, 130.0, -2000.0, 1100.0, 1800.0, 3.0, 3.0, 3.0, -50000000.0, 1200000000.0, -49000000000.0, -1700000000000.0, 43000000000000.0, -780000000000000.0, 1900000000000000.0, -1.7e+16, 5.9e+16, -2.7e+17, 9.5e+18, -5e+19, -1.2e+21, -3e+22, -3.8e+22, -1.6e+23, 4.9e+24, 6.4e+25, -1.1e+27, -2.5e+28, -4.6e+28, 2.5e+30, -6.8e+31, -1e+33], dtype=torch.float32, device=device)
    return (x0,)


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
    got, want = compiled.item(), eager.item()
    print("the output is", got, "and may be 1.7412272702506876e+32 to 1.7412673098738332e+32")
    sys.exit(0 if repr(got) == repr(want) or 1.7412272702506876e+32 <= got <= 1.7412673098738332e+32 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
