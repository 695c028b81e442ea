"""Helion's Triton, respelt as Inductor's, so that one parser reads both.

Helion names values after the user's variables, and works out addresses and masks among them.
"""

from __future__ import annotations

import ast

MARK = "def _helion_"
_PADDING = "_mask_to"  # the value with the lanes past its end filled in, for a reduction
_POINTERS = {"tl.load": "in_ptr0", "tl.store": "out_ptr0"}
_MODULES = ("tl", "libdevice", "tl_math", "float")


def respelt(source: str) -> str:
    """Rewrite Helion's kernels as the statements that compute values; empty if it is not Python."""
    try:
        kernels = [
            node
            for node in ast.parse(source).body
            if isinstance(node, ast.FunctionDef) and f"def {node.name}".startswith(MARK)
        ]
        return "\n".join(line for kernel in kernels for line in _Speller().lines(kernel.body))
    except (SyntaxError, ValueError, IndexError, RecursionError):
        return ""


class _Speller(ast.NodeTransformer):
    def __init__(self) -> None:
        self._values: dict[str, str] = {}

    def lines(self, body: list[ast.stmt]) -> list[str]:
        lines = []
        for statement in body:
            match statement:
                case ast.For(body=inner) | ast.If(body=inner):
                    lines += self.lines(inner)
                case ast.Expr(value):
                    lines.append(ast.unparse(self.visit(value)))
                case ast.Assign([ast.Name(name)], ast.Call(args=[_, ast.Name(padded), _])) if (
                    name.startswith(_PADDING) and padded in self._values
                ):
                    self._values[name] = self._values[padded]
                case ast.Assign([ast.Name(name)], value):
                    text = ast.unparse(self.visit(value))
                    is_constant = isinstance(value, ast.Constant) or text.startswith("tl.full")
                    if is_constant or "tmp" in text or "tl.load" in text:
                        self._values[name] = f"tmp{statement.lineno}"
                        lines.append(f"{self._values[name]} = {text}")
        return lines

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_module = node.id in _MODULES or node.id.endswith("helpers")
        return ast.Name(self._values.get(node.id, node.id if is_module else "x0"))

    def visit_List(self, node: ast.List) -> ast.expr:
        return ast.List([])  # a shape

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        function, args = ast.unparse(node.func), node.args
        if function in _POINTERS:
            stored = args[1:2] if function == "tl.store" else []
            return ast.Call(node.func, [ast.Name(_POINTERS[function]), *stored], [])
        if function == "tl.cast":
            return ast.Call(ast.Attribute(args[0], "to"), args[1:], [])
        return args[0] if function == "tl.reshape" else node
