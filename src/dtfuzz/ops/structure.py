"""Statements whose operands are too entangled for slots to describe, so a builder supplies them.

`same_as` names the catalogue op that each is a more general spelling of, so that `--ops`,
`--skip-ops` and `triage --op` cover it.
"""

from dtfuzz.ops.spec import statement

FAMILY = "structure"
_FOREACH = ("add", "sub", "mul", "maximum")
# These are called through torch.ops. A case file that runs in the same process defines its op
# again, and a call of the older definition would then read freed memory.
_CUSTOM_OP = """\
@torch.library.custom_op("dtfuzz::{name}", mutates_args={mutates})
def {name}({signature}:
    {body}
"""
_SHIFTED = """

@shifted.register_fake
def _(x):
    return x.new_empty(x.shape)


shifted.register_autograd(lambda ctx, grad: grad.roll(-1))
"""
# Its elements are read after others are written, so it shows whether `x` and `out` share memory.
_REVERSE_INTO = """out.zero_()
    out.add_(x.flip(-1))"""
# Its rules are not those of its forward pass, so it shows whether they are the ones used.
_FUNCTION = """\
class {name}(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.clone()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def {rule}(ctx, incoming):
        return incoming * ctx.saved_tensors[0]
"""
_TRITON = """\
@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)


def triton_add(x, y, out):
    add_kernel[(triton.cdiv(out.numel(), 64),)](x, y, out, out.numel(), BLOCK=64)
"""
OPS = (
    statement("subscript", "{0}[{1}]", "index"),
    statement("assign", "{0}[{1}] = {2}", "setitem", writes=True),
    statement("add_assign", "{0}[{1}] += {2}", "setitem", writes=True),
    statement("view", "{0}.view({1})", "reshape"),
    statement("permute", "{0}.permute({1})", "transpose"),
    statement("expand_as", "{0}.expand_as({1})", "expand"),
    statement("unfold_dim", "{0}.unfold({1}, {2}, {3})", "unfold"),
    statement("as_strided", "{0}.as_strided({1}, {2}, {3})"),
    statement("unbind", "{0}.unbind({1})", "select"),
    statement("split", "{0}.split({1}, {2})", "chunk"),
    statement("chunks", "{0}.chunk({1}, {2})", "chunk"),
    statement("tensor_split", "{0}.tensor_split({1}, {2})", "chunk"),
    statement("cat_all", "torch.cat({0}, {1})", "cat"),
    statement("stack_all", "torch.stack({0}, {1})", "stack"),
    statement("clone_as", "{0}.clone(memory_format={1})", "clone"),
    statement("select_scatter_at", "torch.select_scatter({0}, {1}, {2}, {3})", "select_scatter"),
    statement(
        "slice_scatter_at", "torch.slice_scatter({0}, {1}, {2}, {3}, {4}, {5})", "slice_scatter"
    ),
    statement("diagonal_scatter", "torch.diagonal_scatter({0}, {1}, {2})"),
    statement("as_strided_scatter", "torch.as_strided_scatter({0}, {1}, {2}, {3}, {4})"),
    statement("index_put_all", "torch.index_put({0}, {1}, {2}, accumulate={3})", "index_put"),
    statement("zero", "{0}.zero_()", "fill", writes=True),
    *(statement(f"foreach_{name}", f"torch._foreach_{name}({{0}}, {{1}})") for name in _FOREACH),
    *(
        statement(f"foreach_{name}_", f"torch._foreach_{name}_({{0}}, {{1}})", writes=True)
        for name in (*_FOREACH, "copy")
    ),
    statement("positions", "torch.arange({0}.size({1}), device={0}.device)", "arange"),
    statement("size", "{0}.size({1})"),
    statement("item", "{0}.item()"),
    statement("nonzero", "torch.nonzero({0})"),
    statement("graph_break", "torch._dynamo.graph_break()"),
    statement(
        "cond",
        "torch.cond({0}, lambda a, b: a + b, lambda a, b: a - 2 * b, ({1}, {2}))",
        means="({1} - 2 * {2}, {1} + {2})[bool({0})]",
    ),
    statement(
        "custom_shifted",
        "torch.ops.dtfuzz.shifted({0})",
        means="{0}.roll(1).contiguous()",
        prelude=_CUSTOM_OP.format(
            name="shifted",
            mutates="()",
            signature="x: torch.Tensor) -> torch.Tensor",
            body="return x.roll(1).clone(memory_format=torch.contiguous_format)",
        )
        + _SHIFTED,
    ),
    statement(
        "custom_reverse_into",
        "torch.ops.dtfuzz.reverse_into({0}, {1})",
        writes=True,
        prelude=_CUSTOM_OP.format(
            name="reverse_into",
            mutates='["out"]',
            signature="out: torch.Tensor, x: torch.Tensor) -> None",
            body=_REVERSE_INTO,
        ),
    ),
    statement(
        "custom_bump_both",
        "torch.ops.dtfuzz.bump_both({0}, {1})",
        writes=True,
        prelude=_CUSTOM_OP.format(
            name="bump_both",
            mutates='["x", "y"]',
            signature="x: torch.Tensor, y: torch.Tensor) -> None",
            body="x.add_(1)\n    y.sub_(2)",
        ),
    ),
    *(
        statement(
            f"custom_{rule}",
            f"{name}.apply({{0}})",
            prelude=_FUNCTION.format(name=name, rule=rule),
        )
        for name, rule in (("OwnGradient", "backward"), ("OwnTangent", "jvp"))
    ),
    statement(
        "triton_add",
        "triton_add({1}, {2}, {0})",
        writes=True,
        means="torch.add({1}, {2}, out={0})",
        prelude=_TRITON,
    ),
)
