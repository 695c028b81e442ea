"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# quantized_decomposed.quantize_per_tensor, quantized_decomposed.dequantize_per_tensor, max_pool2d, quantized_decomposed.quantize_per_tensor (fp32): AssertionError: Expected OrderedSet(range(len(sizes))) == OrderedSet(order)
# Finding dd6bb00a69, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    import torch.nn.functional as F
    import torch.ao.quantization.fx._decomposed
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0):
    t0 = torch.ops.quantized_decomposed.quantize_per_tensor.default(x0, 0.05, 100, 0, 255, torch.uint8)
    t1 = torch.ops.quantized_decomposed.dequantize_per_tensor.default(t0, 0.05, 100, 0, 255, torch.uint8)
    t2 = F.max_pool2d(t1, 3)
    t3 = torch.ops.quantized_decomposed.quantize_per_tensor.default(t2, 0.05, 100, 0, 255, torch.uint8)
    return t3


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(16)[:108].reshape(3, 3, 12)
    return (x0,)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
        torch.set_num_threads(1)  # kernels differ with the number of threads
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False)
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
