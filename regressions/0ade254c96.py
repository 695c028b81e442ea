"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# select, stack (fp32) [pre_grad_fusion_options.normalization_pass,pre_grad_fusion_options.unbind_stack_to_slices_pass]: -0.5, not 0.0
# Finding 0ade254c96, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


OPTIONS = {'pre_grad_fusion_options': {'normalization_pass': {}, 'unbind_stack_to_slices_pass': {}}}


def fn(x0):
    t0, t1, t2 = torch.unbind(x0, 2)
    t3 = torch.stack([t0, t1, t2], 1)
    return t3


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(4)[:24].reshape(2, 4, 3)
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
    got, want = compiled[0, 1, 3].item(), eager[0, 1, 3].item()
    print("the output [0, 1, 3] is", got, "and may be -1.9073486328125e-06 to 1.9073486328125e-06")
    sys.exit(0 if repr(got) == repr(want) or -1.9073486328125e-06 <= got <= 1.9073486328125e-06 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
