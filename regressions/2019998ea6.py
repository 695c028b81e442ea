"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# quantized_decomposed.quantize_per_tensor (fp32, int64): returns -20, not -8
# Finding 2019998ea6, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    import torch.ao.quantization.fx._decomposed
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads


def fn(x0, x1, x2):
    t0 = torch.ops.quantized_decomposed.quantize_per_tensor.tensor(x0, x1, x2, -8, 7, torch.int8)
    return t0


def make_inputs(device):
    x0 = torch.tensor([-2.0, -0.3, 0.5, 2.0], dtype=torch.float32, device=device)
    x1 = torch.tensor(0.1, dtype=torch.float32, device=device)
    x2 = torch.tensor(0, dtype=torch.int64, device=device)
    return (x0, x1, x2)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False)
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", repr(eager), flush=True)
    compiled = compiled_fn(*inputs)
    print("compiled:", repr(compiled))
    got, want = compiled[0].item(), eager[0].item()
    if not (repr(got) == repr(want) or got == -8):
        print(f"the output [0] is {got}, and may be -8")
        sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
