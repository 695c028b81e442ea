"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# mm, div, mm, div (fp32) [freezing,enable_linear_binary_folding]: -0.458333, not 0.34375
# Finding 9b881a08c9, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    import torch._inductor.config
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch._inductor.config.freezing = True


OPTIONS = {'freezing': True, 'enable_linear_binary_folding': True}
GRAD_MODE = "inference_mode"


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        t0 = torch.ops.aten.mm.default(x0, self.c0)
        t1 = torch.ops.aten.div.Tensor(t0, -1.5)
        t2 = torch.ops.aten.mm.default(x1, self.c1)
        t3 = torch.ops.aten.div.Tensor(t2, 2.0)
        return t1, t3


fn = Model()


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5], dtype=torch.float32, device=device).reshape(1, 2)
    fn.c0 = torch.nn.Parameter(torch.tensor([-0.75, -0.5, -0.25, 0.0], dtype=torch.float32, device=device).reshape(2, 2), requires_grad=False)
    x1 = torch.tensor([-0.75, -0.5, -0.25, 0.0], dtype=torch.float32, device=device).reshape(2, 2)
    fn.c1 = torch.nn.Parameter(torch.tensor([-0.75, -0.5, -0.25, 0.0], dtype=torch.float32, device=device).reshape(2, 2), requires_grad=False)
    return (x0, x1)


def run(f, inputs):
    return torch.inference_mode()(f)(*inputs)[1]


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
    got, want = compiled[0, 0].item(), eager[0, 0].item()
    print("output 1 [0, 0] is", got, "and may be 0.34373525883688905 to 0.34376474116311095")
    sys.exit(0 if repr(got) == repr(want) or 0.34373525883688905 <= got <= 0.34376474116311095 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
