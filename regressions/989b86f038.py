"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# conv2d (fp32) [freezing]: -0.6875, not -0.4375
# Finding 989b86f038, on cpu with torch 2.16.0+cu132.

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


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        t0 = F.conv2d(x0, self.c0, x1)
        return t0


fn = Model()


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(5)[:32].reshape(4, 2, 2, 2)
    fn.c0 = torch.nn.Parameter(torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(2)[:12].reshape(3, 2, 1, 2), requires_grad=False)
    x1 = torch.tensor([-0.75, -0.5, -0.25], dtype=torch.float32, device=device).repeat_interleave(2, -1)[..., ::2]
    return (x0, x1)


def run(f, inputs):
    return torch.no_grad()(f)(*inputs)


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
    got, want = compiled[3, 2, 0, 0].item(), eager[3, 2, 0, 0].item()
    print("the output [3, 2, 0, 0] is", got, "and may be -0.4375245875400509 to -0.4374754124599491")
    sys.exit(0 if repr(got) == repr(want) or -0.4375245875400509 <= got <= -0.4374754124599491 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
