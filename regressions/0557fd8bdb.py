"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# mm, mm (fp32) [freezing,cpp.enable_concat_linear]: eager gives strides (2, 1), compiled (4, 1)
# Finding 0557fd8bdb, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    import torch._inductor.config
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch._inductor.config.freezing = True


OPTIONS = {'freezing': True, 'cpp.enable_concat_linear': True}
GRAD_MODE = "inference_mode"


class Model(torch.nn.Module):
    def forward(self, x0):
        t0 = torch.ops.aten.mm.default(x0, self.c0)
        t1 = torch.ops.aten.mm.default(x0, self.c1)
        return t1, t0


fn = Model()


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0], dtype=torch.float32, device=device).reshape(2, 2)
    fn.c0 = torch.nn.Parameter(torch.tensor([-0.75, -0.5, -0.25, 0.0], dtype=torch.float32, device=device).reshape(2, 2), requires_grad=False)
    fn.c1 = torch.nn.Parameter(torch.tensor([-0.75, -0.5, -0.25, 0.0], dtype=torch.float32, device=device).reshape(2, 2), requires_grad=False)
    return (x0,)


def run(f, inputs):
    outputs = torch.inference_mode()(f)(*inputs)
    return [s for s, n in zip(outputs[0].stride(), outputs[0].shape) if n > 1]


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
    torch.testing.assert_close(compiled, eager, equal_nan=True)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
