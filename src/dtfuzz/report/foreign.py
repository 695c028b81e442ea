"""The `compile_fn` of a reproducer for Helion, which torch.compile does not reach."""

from __future__ import annotations

from dtfuzz.dtypes import DType
from dtfuzz.ops import FAMILIES
from dtfuzz.program.graph import Literal, Program
from dtfuzz.program.source import INDENT
from dtfuzz.report.helion_plan import Loop, plan

_IMPORTS = "import helion\nimport helion.language as hl\n"
# Sixteen rows are the fewest that tl.dot takes. Helion would otherwise multiply fp32 in TF32.
_JIT = """\
def jit(kernel):
    config = helion.Config(block_sizes=[16], indexing="{indexing}")
    quiet = [helion.exc.BaseWarning]
    return helion.kernel(kernel, config=config, dot_precision="ieee", ignore_warnings=quiet)
"""


def helion_source(program: Program) -> str:
    """Python text that defines `compile_fn(fn, inputs)`, which returns the compiled function.

    It follows the case file's own imports. Raises DoesNotFit for a program that Helion cannot hold.
    """
    loops = plan(program)
    # Block pointers check the dtype of what is stored, but fail on bool and on a single row.
    plain = _has_bool(program) or any(loop.out_shape[0] == 1 for loop in loops)
    jit = _JIT.format(indexing="pointer" if plain else "block_ptr")
    kernels = [_kernel(f"kernel{n}", loop) for n, loop in enumerate(loops)]
    return "\n\n".join([_IMPORTS, *kernels, jit, _host(program, loops)])


def _has_bool(program: Program) -> bool:
    return (
        any(tensor.dtype is DType.BOOL for tensor in program.tensors)
        or any(Literal(DType.BOOL) in node.args for node in program.nodes)
        or any(op in FAMILIES["comparison"] for op in program.ops)
    )


def _kernel(name: str, loop: Loop) -> str:
    lines = [
        f"def {name}({', '.join(loop.parameters)}, out):",
        f"{INDENT}for tile in hl.tile(out.size(0)):",
        *(2 * INDENT + line for line in loop.body),
    ]
    return "\n".join(lines) + "\n"


def _host(program: Program, loops: tuple[Loop, ...]) -> str:
    run = [f"{tensor.name} = fn.{tensor.name}.detach()" for tensor in program.captured]
    for n, loop in enumerate(loops):
        run.append(f"out{n} = torch.empty({loop.out_shape}, dtype=eager[{n}].dtype, device=device)")
        run.append(f"launch{n}({', '.join(loop.arguments)}, out{n})")
    run.append("return " + ", ".join(loop.result.format(f"out{n}") for n, loop in enumerate(loops)))
    anchor = min(program.tensors, key=lambda tensor: tensor.on_cpu)
    names = [item.name for item in program.arguments]
    held = f"inputs[{names.index(anchor.name)}]" if anchor.name in names else f"fn.{anchor.name}"
    body = [
        "eager = fn(*inputs)" if len(loops) > 1 else "eager = [fn(*inputs)]",
        f"device = {held}.device",
        *(f"launch{n} = jit(kernel{n})" for n in range(len(loops))),
        "",
        f"def compiled({', '.join(names)}):",
        *(INDENT + line for line in run),
        "",
        "return compiled",
    ]
    return "def compile_fn(fn, inputs):\n" + "".join(f"{line and INDENT}{line}\n" for line in body)
