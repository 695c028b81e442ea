"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# _unsafe_view, bmm, div, add, softmax (bf16, fp32): returns -0.271484, not 0.166016
# Finding 99da867acb, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads


def fn(x0, x1, x2, x3):
    t0 = torch.ops.aten.permute.default(x0, (0, 2, 1, 3))
    t1 = torch.ops.aten.permute.default(x1, (0, 2, 1, 3))
    t2 = torch.ops.aten.permute.default(x2, (0, 2, 1, 3))
    t3 = torch.transpose(t1, -2, -1)
    t4 = torch.ops.aten.expand.default(t0, (2, 2, 4, 4))
    t5 = torch.ops.aten.clone.default(t4, memory_format=torch.contiguous_format)
    t6 = torch.ops.aten._unsafe_view.default(t5, (4, 4, 4))
    t7 = torch.ops.aten.expand.default(t3, (2, 2, 4, 4))
    t8 = torch.ops.aten.clone.default(t7, memory_format=torch.contiguous_format)
    t9 = torch.ops.aten._unsafe_view.default(t8, (4, 4, 4))
    t10 = torch.bmm(t6, t9)
    t11 = torch.ops.aten._unsafe_view.default(t10, (2, 2, 4, 4))
    t12 = torch.div(t11, 2)
    t13 = torch.add(t12, x3)
    t14 = torch.softmax(t13, -1)
    t15 = t14.to(torch.bfloat16)
    t16 = torch.ops.aten.expand.default(t15, (2, 2, 4, 4))
    t17 = torch.reshape(t16, (4, 4, 4))
    t18 = torch.ops.aten.expand.default(t2, (2, 2, 4, 4))
    t19 = torch.ops.aten.clone.default(t18, memory_format=torch.contiguous_format)
    t20 = torch.ops.aten._unsafe_view.default(t19, (4, 4, 4))
    t21 = torch.bmm(t17, t20)
    t22 = torch.ops.aten._unsafe_view.default(t21, (2, 2, 4, 4))
    return t22


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.bfloat16, device=device).repeat(10)[:64].reshape(2, 4, 2, 4)
    x1 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.bfloat16, device=device).repeat(10)[:64].reshape(2, 4, 2, 4)
    x2 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.bfloat16, device=device).repeat(10)[:64].reshape(2, 4, 2, 4)
    x3 = torch.tensor([500.0, 500.5, 501.0, 501.5], dtype=torch.float32, device=device).repeat(2).reshape(2, 1, 1, 4)
    return (x0, x1, x2, x3)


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
    got, want = compiled[0, 1, 2, 0].item(), eager[0, 1, 2, 0].item()
    if not (repr(got) == repr(want) or 0.162109375 <= got <= 0.16796875):
        print(f"the output [0, 1, 2, 0] is {got}, and may be 0.162109375 to 0.16796875")
        sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
