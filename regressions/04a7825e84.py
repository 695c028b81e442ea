"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# conv2d, flatten (fp32) [freezing]: an output shares memory with another output only in eager
# Finding 04a7825e84, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    import torch.nn.functional as F
    import torch._inductor.config
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch._inductor.config.freezing = True


OPTIONS = {'freezing': True}
GRAD_MODE = "no_grad"


def fn(x0, x1, x2):
    t0 = F.conv2d(x2, x0, x1)
    t1 = t0.flatten()
    return t1, t0


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(3)[:16].reshape(2, 2, 2, 2)
    x1 = torch.tensor([-0.75, -0.5], dtype=torch.float32, device=device)
    x2 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(5)[:32].reshape(1, 2, 4, 4)
    return (x0, x1, x2)


def run(f, inputs):
    outputs = torch.no_grad()(f)(*inputs)
    return outputs[0].untyped_storage().data_ptr() == outputs[1].untyped_storage().data_ptr()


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
