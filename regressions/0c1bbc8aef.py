"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# F.conv_transpose2d (fp64) [freezing]: RuntimeError: itensor_view_from_dense expects float/bf16/half/int8/fp8 tensor inputDouble
# Finding 0c1bbc8aef, on cpu with torch 2.16.0+cu132.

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
GRAD_MODE = "inference_mode"


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        t0 = F.conv_transpose2d(x1, self.c0, x0)
        return t0


fn = Model()


def make_inputs(device):
    fn.c0 = torch.nn.Parameter(torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float64, device=device).repeat(21)[:144].reshape(8, 2, 3, 3), requires_grad=False)
    x0 = torch.tensor([-0.75, -0.5], dtype=torch.float64, device=device)
    x1 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float64, device=device).repeat(21)[:144].reshape(2, 8, 3, 3)
    return (x0, x1)


def run(f, inputs):
    return torch.inference_mode()(f)(*inputs)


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
    run(compiled_fn, inputs)  # a call may overwrite the frozen weights
    compiled = run(compiled_fn, inputs)
    print("compiled:", compiled)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
