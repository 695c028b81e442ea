"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# permute, to, mm, mul (int8, bf16) [freezing]: AssertionError: <class 'torch._inductor.ir.Pointwise'>
# Finding be910c9c7e, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    import torch._inductor.config
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch._inductor.config.freezing = True


OPTIONS = {'freezing': True}
GRAD_MODE = "inference_mode"


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        t0 = torch.ops.aten.permute.default(x0, (1, 0))
        t1 = t0.to(torch.bfloat16)
        t2 = torch.ops.aten.mm.default(x1, t1)
        t3 = torch.ops.aten.mul.Tensor(t2, self.c0)
        return t3


fn = Model()


def make_inputs(device):
    x0 = torch.tensor([0, 0, 0, 0, 0, 0, 0], dtype=torch.int8, device=device).repeat(10)[:64].reshape(8, 8)
    x1 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.bfloat16, device=device).repeat(10)[:64].reshape(8, 8)
    fn.c0 = torch.nn.Parameter(torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.bfloat16, device=device).repeat(2)[:8], requires_grad=False)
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
