"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# sum, index_fill_, index, copy (fp32, int64): an output shares memory with an input only in compiled
# Finding c1d0d9b03e, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1):
    t0 = torch.sum(x0, 0, False)
    x0.index_fill_(0, x1, 0)
    t1 = x0[0]
    t0.copy_(t1)
    return t0


def make_inputs(device):
    x0 = torch.tensor([1.0, 2.0], dtype=torch.float32, device=device)
    x1 = torch.tensor([0, 1], dtype=torch.int64, device=device)
    return (x0, x1)


def run(f, inputs):
    outputs = [f(*inputs)]
    return outputs[0].untyped_storage().data_ptr() == inputs[0].untyped_storage().data_ptr()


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
