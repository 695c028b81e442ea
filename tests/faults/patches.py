"""Ten faulty patches to torch 2.13, each wrong in one rare branch, for `run --aim`."""

LOWERING, JOINT = "_inductor/lowering.py", "_inductor/fx_passes/joint_graph.py"
CPP = "_inductor/codegen/cpp.py"
PATCHES = {  # a file, text that it holds once, what that becomes, and a witness
    "select-from-the-end": (
        LOWERING,
        "actual_index = idx + size",
        "actual_index = size - 1",
        "x.select(1, -3) + 1",
    ),
    "scatter-from-the-end": (
        LOWERING,
        "index = index + x.get_size()[dim]",
        "index = -index - 1",
        "(x + 1).select_scatter(y[0], 1, -2) * 2",
    ),
    "mask-of-rows": (
        LOWERING,
        "mask = unsqueeze(mask, -1)",
        "mask = unsqueeze(mask, 0)",
        "t = x + 1; t[mask[0]] = 2.0; t",
    ),
    "pool-gradient-with-a-divisor": (
        LOWERING,
        "scale = divisor_override\n                elif count_include_pad or not had_padding:\n"
        "                    scale = kernel_size[0] * kernel_size[1]\n",
        "scale = divisor_override * stride[0]\n"
        "                elif count_include_pad or not had_padding:\n"
        "                    scale = kernel_size[0] * kernel_size[1]\n",
        "F.avg_pool2d(w[None], 2, divisor_override=3)",
    ),
    "diagonal-below": (
        "_refs/__init__.py",
        "pair = (z, t) if offset > 0 else (t, z)",
        "pair = (z, t)",
        "torch.diag_embed(x[0], -1)",
    ),
    "clamped-logit-gradient": (
        "_decomp/decompositions.py",
        "hi = 1.0 - lo\n",
        "hi = 1.0\n",
        "torch.logit(w, 0.3)",
    ),
    "scaled-sum-with-zeros": (
        JOINT,
        "not any(e in zeros for e in node.args)\n"
        '                    or node.kwargs.get("alpha", 1) != 1',
        "not any(e in zeros for e in node.args)",
        "torch.add(torch.zeros_like(x), x, alpha=2).sin()",
    ),
    "one-permutation-twice": (
        JOINT,
        "if perm1[perm2[i]] != i:",
        "if perm1[i] != perm2[i]:",
        "x.view(4, 4, 4).permute(1, 2, 0).permute(1, 2, 0) + 1",
    ),
    "maximum-of-negative-integers": (
        CPP,
        'else f"std::numeric_limits<{cdtype}>::min()"\n        )\n        max_var',
        'else f"{cdtype}(0)"\n        )\n        max_var',
        "(-x.abs() - 2).long().amax()",
    ),
    "vector-floor-division": (
        CPP,
        '            return f"floor_divide_integral({a}, {b})"',
        '            return f"{a} / {b}"',
        "(x * 9).int() // (y.abs() + 2).int()",
    ),
}
