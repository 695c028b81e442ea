"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# index_add(bool, int64, bool, 2): CppCompileError: no match for \u2018operator+\u2019 (operand types are \u2018at::vec::CPU_CAPABILITY::VecMask<long int, 2>\u2019 and \u2018at::vec::CPU_CAPABILITY::Vectorized<bool>\u2019)
# Finding a9c8aa5f48, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1, x2):
    t0 = torch.index_add(x0, 0, x1, x2, alpha=2)
    return t0


def make_inputs(device):
    x0 = torch.full((2, 2), True, dtype=torch.bool, device=device)
    x1 = torch.tensor([1, 0], dtype=torch.int64, device=device)
    x2 = torch.full((2, 2), True, dtype=torch.bool, device=device)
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


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
