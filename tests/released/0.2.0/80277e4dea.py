"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# permute, expand, clone, _unsafe_view, bmm, ..., to (fp32): eager gives fp16, compiled fp32
# Finding 80277e4dea, on cpu with torch 2.13.0+cpu.
# Same cause as pytorch/pytorch#171190

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1):
    t0 = torch.ops.aten.permute.default(x0, (0, 2, 1, 3))
    t1 = torch.ops.aten.permute.default(x0, (0, 2, 1, 3))
    t2 = torch.ops.aten.permute.default(x1, (0, 2, 1, 3))
    t3 = torch.transpose(t1, -2, -1)
    t4 = torch.ops.aten.expand.default(t0, (2, 2, 3, 2))
    t5 = torch.ops.aten.clone.default(t4, memory_format=torch.contiguous_format)
    t6 = torch.ops.aten._unsafe_view.default(t5, (4, 3, 2))
    t7 = torch.ops.aten.expand.default(t3, (2, 2, 2, 3))
    t8 = torch.ops.aten.clone.default(t7, memory_format=torch.contiguous_format)
    t9 = torch.ops.aten._unsafe_view.default(t8, (4, 2, 3))
    t10 = torch.bmm(t6, t9)
    t11 = torch.ops.aten._unsafe_view.default(t10, (2, 2, 3, 3))
    t12 = torch.div(t11, 2.8284271247461903)
    t13 = torch.softmax(t12, -1)
    t14 = t13.to(torch.float16)
    t15 = t2.to(torch.float16)
    t16 = torch.ops.aten.expand.default(t14, (2, 2, 3, 3))
    t17 = torch.reshape(t16, (4, 3, 3))
    t18 = torch.ops.aten.expand.default(t15, (2, 2, 3, 2))
    t19 = torch.ops.aten.clone.default(t18, memory_format=torch.contiguous_format)
    t20 = torch.ops.aten._unsafe_view.default(t19, (4, 3, 2))
    t21 = torch.bmm(t17, t20)
    t22 = torch.ops.aten._unsafe_view.default(t21, (2, 2, 3, 2))
    return t22


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(4)[:24].reshape(2, 3, 2, 2)
    x1 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(4)[:24].reshape(2, 3, 2, 2)
    return (x0, x1)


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
    print("dtype:", eager.dtype, "in eager,", compiled.dtype, "compiled")
    sys.exit(0 if compiled.dtype == eager.dtype else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
