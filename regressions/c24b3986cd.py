"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# nan_to_num, nan_to_num, nan_to_num, stack (fp32) [pre_grad_fusion_options.unbind_stack_to_slices_pass,pre_grad_fusion_options.batch_nan_to_num.min_fuse_set_size]: RuntimeError: shape '[4, 4, 8, 6]' is invalid for input of size 960
# Finding c24b3986cd, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


OPTIONS = {'pre_grad_fusion_options': {'unbind_stack_to_slices_pass': {}, 'batch_nan_to_num': {'min_fuse_set_size': 2}}}


def fn(x0):
    t0 = torch.nan_to_num(x0)
    t1 = torch.nan_to_num(x0)
    t2 = torch.nan_to_num(x0)
    t3 = torch.stack([t0, t1, t2, t1], dim=0)
    return t3


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(28)[:192].reshape(4, 8, 6)
    return (x0,)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
        torch.set_num_threads(1)  # kernels differ with the number of threads
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False, options=OPTIONS)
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
