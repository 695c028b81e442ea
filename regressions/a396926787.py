"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# size, add (fp32) [dynamic]: fails to compile: NotImplementedError: argument of type: <class 'torch.fx.node.Node'>
# Finding a396926787, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads
DYNAMIC = True


def fn(x0, s0, x1):
    t0 = x1.size(0)
    t1 = torch.add(x0, s0, alpha=t0)
    return t1


def make_inputs(device):
    x0 = torch.full((83,), -5.1015625, dtype=torch.float32, device=device)
    s0 = 1.7
    x1 = torch.full((3,), 0.0, dtype=torch.float32, device=device)
    return (x0, s0, x1)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=DYNAMIC)
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", repr(eager), flush=True)
    compiled = compiled_fn(*inputs)
    print("compiled:", repr(compiled))


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
