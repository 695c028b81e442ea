"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# F.dropout, F.dropout (fp32) [pre_grad_fusion_options.batch_dropout.min_fuse_set_size]: an output shares memory with an input only in eager
# Finding 8ea4801993, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    import torch.nn.functional as F
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


OPTIONS = {'pre_grad_fusion_options': {'batch_dropout': {'min_fuse_set_size': 2}}}


def fn(x0):
    t0 = F.dropout(x0, p=0.1, training=False)
    t1 = F.dropout(x0, p=0.1, training=False)
    return t1, t0


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(38)[:264].reshape(33, 8)
    return (x0,)


def run(f, inputs):
    outputs = f(*inputs)
    return outputs[0].untyped_storage().data_ptr() == inputs[0].untyped_storage().data_ptr()


def main(device="cpu"):
    try:
        eager = run(fn, make_inputs(device))
        torch.set_num_threads(1)  # kernels differ with the number of threads
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False, options=OPTIONS)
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
