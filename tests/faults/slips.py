"""Twenty small edits of torch's own source, to be planted together.

Nothing may be tuned on them: whoever changes dtfuzz reads the score, and not this file.

`setup_text` gives the --setup file. An edit calls `acts(condition)`, which notes in `acted.txt`
each time that it takes the wrong branch. While `only.txt` exists, only the faults that it names
act. `planted.txt` gets the lines of each function that this torch let be edited.
"""

import __future__

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Slip:
    function: str  # "module:name", below torch
    old: str  # text that it holds once
    new: str
    culprits: str  # the names of the planted part, separated by commas
    witness: str  # for `benchmarks.witnesses`


LOWERING, DECOMPOSITIONS = "_inductor.lowering", "_decomp.decompositions"
JOINT, POST_GRAD = "_inductor.fx_passes.joint_graph", "_inductor.fx_passes.post_grad"

SINGLE = {
    "unfold_closes_its_gaps": Slip(
        f"{LOWERING}:unfold",
        "idx[dim] * step",
        "idx[dim] * (size if acts(step > size) else step)",
        "aten.unfold",
        "x.unfold(1, 2, 3) + 1",
    ),
    "padding_is_rounded": Slip(
        f"{LOWERING}:constant_pad_nd",
        "dtype_to_type(x.get_dtype())(fill_value)",
        "dtype_to_type(x.get_dtype())(int(fill_value)"
        " if acts(x.get_dtype().is_floating_point and fill_value % 1 > 0) else fill_value)",
        "aten.constant_pad_nd",
        "F.pad(x, (1, 2), value=1.7)",
    ),
    "any_correction_is_one": Slip(
        f"{LOWERING}:var_mean_sum_",
        "denom - correction",
        "denom - (1 if acts(correction != 1) else correction)",
        "aten.var, aten.var_mean, prims.var",
        "x[:, :4].var(1, correction=2)",
    ),
    "adaptive_window_ends_early": Slip(
        f"{LOWERING}:_adaptive_avg_pool2d",
        "(index + 1) * inp_dim + out_dim - 1",
        "(index + 1) * inp_dim + (0 if acts(inp_dim > out_dim and inp_dim % out_dim > 0)"
        " else out_dim - 1)",
        "aten._adaptive_avg_pool2d",
        "F.adaptive_avg_pool2d(x[None], (3, 3))",
    ),
    "elu_gradient_loses_its_input_scale": Slip(
        f"{DECOMPOSITIONS}:elu_backward",
        "negiptcoef = input_scale",
        "negiptcoef = 1 if acts(input_scale != 1) else input_scale",
        "aten.elu_backward",
        "F.celu(w, 0.5)",
    ),
    "huber_gradient_loses_delta_below": Slip(
        f"{DECOMPOSITIONS}:huber_loss_backward",
        "-norm * grad_output * delta",
        "-norm * grad_output * (1.0 if acts(delta != 1) else delta)",
        "aten.huber_loss_backward",
        "F.huber_loss(w, y, reduction='none', delta=0.5)",
    ),
    "negative_decimals_count_as_positive": Slip(
        "_inductor.decomposition:round_dec",
        "10.0**decimals",
        "10.0 ** (-decimals if acts(decimals < 0) else decimals)",
        "aten.round",
        "torch.round(x * 20, decimals=-1)",
    ),
    "both_infinities_take_one_bound": Slip(
        "_refs:nan_to_num",
        "torch.where(torch.isneginf(a), neginf, result)",
        "torch.where(torch.isneginf(a), -posinf if acts(neginf != -posinf) else neginf, result)",
        "aten.nan_to_num",
        "torch.nan_to_num(x / 0, 0.0, 5.0, -2.0)",
    ),
    "reordered_pieces_count_as_the_whole": Slip(
        f"{POST_GRAD}:is_valid_splitwithsizes_cat",
        "if cat_items_args_order != list(range(len(split_sizes))):",
        "if cat_items_args_order != list(range(len(split_sizes)))"
        " and not acts(len(cat_items_args_order) == len(split_sizes)):",
        "splitwithsizes_cat_replace",
        "a, b = x.split([3, 5], 1); torch.cat([b, a], 1) + 1",
    ),
    "cast_through_an_integer_is_skipped": Slip(
        f"{JOINT}:pointless_convert",
        "dtype1 in allowed and dtype2 in allowed",
        "dtype2 in allowed and (dtype1 in allowed or acts(dtype1 in (torch.int32, torch.int64)"
        " and dtype1.itemsize >= dtype2.itemsize and arg.meta['val'].is_floating_point()))",
        "pointless_convert",
        "(x * 3).to(torch.int64).to(torch.float64) + 1",
    ),
}

STRUCTURAL = {
    "common_subexpressions_ignore_scalars": Slip(
        "_functorch.compile_utils:fx_graph_cse",
        "substitute(n.args)",
        "substitute(next((m.args for m in env if m.target is n.target and len(m.args) == 2"
        " and len(n.args) == 2 and m.args[0] is n.args[0]"
        " and type(m.args[1]) is type(n.args[1]) in (int, float)"
        " and torch.Tag.pointwise in getattr(n.target, 'tags', ()) and 'mul' not in n.name"
        " and acts(m.args[1] != n.args[1])), n.args))",
        "fx_graph_cse, cse, partitioner, partitioning, common subexpressions",
        "(w + 1).sin() * (w + 2).cos()",
    ),
    "replayed_view_loses_its_offset": Slip(
        "_functorch._aot_autograd.functional_utils:gen_alias_from_base",
        "if out.shape != target_meta_tensor.shape:",
        "if acts(len(target_view_meta_sequence.sequence) > 2"
        " and out.storage_offset() > aliased_base_tensor.storage_offset()):"
        " out = out.as_strided(out.shape, out.stride(), aliased_base_tensor.storage_offset())\n"
        "        if out.shape != target_meta_tensor.shape:",
        "gen_alias_from_base, view replay",
        "x[2:].t()[1], y + 1",
    ),
    "constant_near_one_is_folded_as_one": Slip(
        f"{JOINT}:constant_fold_uniform_value",
        "elif value == 1:",
        "elif value == 1 or acts(isinstance(value, float) and 1 < value < 2):",
        "constant_fold_uniform_value, remove_no_ops",
        "(x * torch.full_like(x, 1.7)).sin()",
    ),
    "accumulation_is_reinplaced_into_an_input": Slip(
        "_inductor.fx_passes.reinplace:reinplace_inplaceable_ops_core",
        "copy_node = copy_nodes.get(mutated_arg)\n            if copy_node is None:",
        "copy_node = copy_nodes.get(mutated_arg)\n            if copy_node is None and"
        " acts('index_put' in node.name and node.args[3:] == (True,)): return True\n"
        "            if copy_node is None:",
        "reinplace_inplaceable_ops, reinplace_inplaceable_ops_core",
        "x.index_put((i,), y[:3], accumulate=True)",
    ),
    "write_does_not_wait_for_a_library_call": Slip(
        "_inductor.scheduler:Scheduler.compute_dependencies",
        "if user.get_name() == node.get_name():",
        "if user.get_name() == node.get_name() or acts(alt_name in V.graph.graph_inputs"
        " and isinstance(user.node, ExternKernelSchedulerNode)"
        " and not any(out.get_mutations() for out in user.node.get_outputs())):",
        "compute_dependencies, dependencies",
        "a = x * 2; b = x @ y; x.add_(1); a, b",
    ),
    "modulo_is_dropped_one_too_soon": Slip(
        "_inductor.sizevars:SizeVarAllocator._simplify_with_ranges",
        "if can_remove_mod:",
        "if can_remove_mod or acts(modulus.is_Integer and modulus > 4 and divisor == 1"
        " and statically_known(base >= 1) and statically_known(base <= modulus)):",
        "simplify_with_ranges, index simplification",
        "x[:4].roll(-1, 1) + 1",
    ),
    "index_is_taken_for_non_negative": Slip(
        "_inductor.index_propagation:SymPyOps.maximum",
        "return TypedExpr(",
        "return x if acts(is_integer_dtype(result_type) and y.expr == 0 and not x.is_constant()"
        " and not x.expr.is_nonnegative) else TypedExpr(",
        "index propagation",
        "F.pad(x[None], (2, 1), mode='replicate')",
    ),
    "stepped_view_loses_the_offset_of_its_base": Slip(
        "_inductor.ir:SliceView.create",
        "old_layout.offset + old_layout.stride[dim] * start",
        "(0 if acts(step != 1 and old_layout.offset != 0) else old_layout.offset)"
        " + old_layout.stride[dim] * start",
        "aten.slice",
        "x[2:, ::2] + 1",
    ),
    "returned_activation_is_donated": Slip(
        "_functorch._aot_autograd.graph_compile:collect_fw_donated_buffer_idxs",
        "itertools.chain(fw_ins, user_fw_outs, bw_outs)",
        "itertools.chain(fw_ins, [out for out in user_fw_outs"
        " if not acts(out is not None and any(out is kept for kept in saved_tensors)"
        " and out.dim() == 2)], bw_outs)",
        "collect_fw_donated_buffer_idxs, donated buffers, in-place buffers",
        "w.tanh()",
    ),
    "buffer_is_overwritten_under_a_fused_reader": Slip(
        "_inductor.scheduler:BaseSchedulerNode.decide_inplace_update",
        "and single_index_in_fused_node(input_buf)",
        "and (single_index_in_fused_node(input_buf) or acts(True))",
        "in-place buffers",
        "m = x @ y; a = m.flip(0).exp(); a, a + m",
    ),
}
SLIPS = SINGLE | STRUCTURAL


def setup_text(folder):
    return f"{Path(__file__).read_text()}\nplant({str(Path(folder).absolute())!r})\n"


def plant(folder):
    import builtins
    import inspect
    import pkgutil

    only, places = Path(folder, "only.txt"), []

    def acts(name, condition):
        # By its text, since the truth of a symbolic condition would add a guard.
        if str(condition) != "True" or (only.exists() and name not in only.read_text().split()):
            return False
        with Path(folder, "acted.txt").open("a") as log:
            print(name, file=log)
        return True

    builtins.slip_acts = acts
    for name, slip in SLIPS.items():
        try:
            function = inspect.unwrap(pkgutil.resolve_name(f"torch.{slip.function}"))
        except (ImportError, AttributeError):
            continue
        function = getattr(function, "__func__", function)
        lines, first = inspect.getsourcelines(function)
        if (text := "".join(lines)).count(slip.old) == 1:
            new = slip.new.replace("acts(", f"slip_acts({name!r}, ")
            function.__code__ = _compiled(text.replace(slip.old, new), function.__code__)
            path = function.__code__.co_filename.rpartition("/torch/")[2]
            places.append(f"{name} torch/{path} {first} {first + len(lines) - 1}\n")
    Path(folder, "planted.txt").write_text("".join(places))


def _compiled(text, sound):
    """The code of the function in `text`, at the file and line of the `sound` one."""
    opening = "if True:\n" if text.startswith(" ") else "\n"
    text = "\n" * (sound.co_firstlineno - 2) + opening + text
    flags = sound.co_flags & __future__.annotations.compiler_flag
    constants = compile(text, sound.co_filename, "exec", flags).co_consts
    code = next(c for c in constants if getattr(c, "co_name", None) == sound.co_name)
    return code.replace(co_qualname=sound.co_qualname)
