"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# conv2d, batch_norm, flatten, transpose, Tensor.unflatten, ..., stack (fp32) [efficient_conv_bn_eval_fx_passes]: RuntimeError: stack expects each tensor to be equal size, but got [3, 72, 1] at entry 0 and [3, 48, 1] at entry 1
# Finding 3ba6623d96, on cpu with torch 2.16.0+cu132.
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


def fn(x0, x1, x2, x3):
    t0 = F.conv2d(x3, x0, None, padding='same')
    t1 = F.batch_norm(t0, x1, x1)
    t2 = t1.flatten(2)
    t3 = t2.transpose(1, 2)
    t4 = t3.unflatten(1, (2, -1))
    t5, t6 = torch.unbind(t4, 1)
    t7 = torch.stack([x2, t6])
    return t7


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25], dtype=torch.float32, device=device).reshape(1, 1, 5, 1)
    x1 = torch.full((1,), -0.75, dtype=torch.float32, device=device)
    x2 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(31)[:216].reshape(3, 72, 1)
    x3 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(62)[:432].reshape(3, 1, 12, 12)
    return (x0, x1, x2, x3)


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
