"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# add, transpose, scatter_ (fp32, int64): eager gives strides (1, 2), compiled (2, 1)
# Finding dc3925749e, on cpu with torch 2.13.0+cpu.
# Same cause as pytorch/pytorch#133512

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1):
    t0 = x0 + 1
    t1 = t0.permute((1, 0))
    t1.scatter_(0, x1, 2)
    return t1


def make_inputs(device):
    x0 = torch.tensor([1.0, 2.0, 3.0, 4.0], dtype=torch.float32, device=device).reshape(2, 2)
    x1 = torch.tensor([0, 0], dtype=torch.int64, device=device).reshape(1, 2)
    return (x0, x1)


def run(f, inputs):
    outputs = [f(*inputs)]
    return [s for s, n in zip(outputs[0].stride(), outputs[0].shape) if n > 1]


def main(device="cpu"):
    try:
        eager = run(fn, make_inputs(device))
        torch.set_num_threads(1)  # kernels differ with the number of threads
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False)
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", eager, flush=True)
    compiled = run(compiled_fn, inputs)
    print("compiled:", compiled)
    torch.testing.assert_close(compiled, eager, equal_nan=True)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
