"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# conv2d, batch_norm (fp32) [efficient_conv_bn_eval_fx_passes]: eager gives (2, 6, 4, 6), compiled (2, 6, 5, 7)
# Finding c363e65b8e, on cpu with torch 2.16.0+cu132.
# Same cause as pytorch/pytorch#196165

import multiprocessing
import sys

try:
    import torch
    import torch.nn.functional as F
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


OPTIONS = {'efficient_conv_bn_eval_fx_passes': True}


def fn(x0, x1, x2):
    t0 = F.conv2d(x0, x1, None, dilation=(2, 2))
    t1 = F.batch_norm(t0, x2, x2)
    return t1


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(28)[:192].reshape(2, 2, 6, 8)
    x1 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(7)[:48].reshape(6, 2, 2, 2)
    x2 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5], dtype=torch.float32, device=device)
    return (x0, x1, x2)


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
    print("shape:", eager.shape, "in eager,", compiled.shape, "compiled")
    sys.exit(0 if compiled.shape == eager.shape else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
