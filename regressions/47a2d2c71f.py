"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# chunk, reshape, reshape, reshape, stack (fp32) [pre_grad_fusion_options.move_reshape_out_of_split_stack_pass]: ValueError: Cannot view a tensor with shape torch.Size([4, 12, 2]) and strides (24, 1, 12) as a tensor with shape (4, 3, 8)!
# Finding 47a2d2c71f, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


OPTIONS = {'pre_grad_fusion_options': {'move_reshape_out_of_split_stack_pass': {}}}


def fn(x0):
    t0, t1, t2 = torch.split(x0, (4, 4, 4), dim=2)
    t3 = torch.reshape(t0, (4, -1))
    t4 = torch.reshape(t1, (4, -1))
    t5 = torch.reshape(t2, (4, -1))
    t6 = torch.stack([t3, t4, t5], dim=1)
    return t6


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(14)[:96].reshape(4, 2, 12)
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
