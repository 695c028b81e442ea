"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# clone, cond (fp32, bool): AssertionError: expected size 2==2, stride 1==2 at dim=0; expected size 2==2, stride 2==1 at dim=1
# Finding f912824054, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1):
    t0 = x0.clone(memory_format=torch.contiguous_format)
    t1 = torch.cond(x1, lambda a, b: a + b, lambda a, b: a - 2 * b, (x0, t0))
    return t1


def make_inputs(device):
    x0 = torch.tensor([1.0, 2.0, 3.0, 4.0], dtype=torch.float32, device=device).reshape(2, 2).mT.contiguous().mT
    x1 = torch.tensor(True, dtype=torch.bool, device=device)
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


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
