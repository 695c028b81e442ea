"""Scripts in the styles of bug reports. Planted back ends keep most of them away from g++."""

import textwrap

import pytest

from dtfuzz.checking.scripts import MAX_CALLS
from dtfuzz.checking.supervisor import check_files
from dtfuzz.results.finding import Setup
from tests.checking.planted import BACKENDS


@pytest.fixture
def check(tmp_path):
    def run(text, timeout=120):
        path = tmp_path / "report.py"
        path.write_text("import torch\n" + textwrap.dedent(text))
        lines = path.read_text().splitlines()
        (results,) = check_files([path], [], Setup("planted.py", BACKENDS), timeout, 1)
        for result in results:
            if result.op:
                line = int(result.source.removeprefix(f"{path}:"))
                assert lines[line - 1].endswith("# here"), result
        return results

    return run


def gist(results):
    return [(r.verdict, r.kind, r.op) for r in results]


def test_each_way_to_compile_is_judged_and_the_last_assert_is_no_error(check):
    results = check("""
        class Model(torch.nn.Module):
            def forward(self, x):
                y = x.abs() + 1
                y = y.sin()  # here
                return y * 2

            @torch.compile(backend="aot_eager")
            def method(self, x):
                return self.forward(x)

        @torch.compile(backend="wrong_sin", dynamic=True)
        def decorated(x, *, times):
            return {"y": [Model().forward(x) * times], "note": "text"}

        if __name__ == "__main__":
            x, in_place = torch.arange(4.0), Model()
            in_place.compile(backend="wrong_sin")
            Model().method(x), decorated(x, times=3), in_place(x)
            wrapped = torch.compile(Model(), backend="wrong_sin")
            assert isinstance(wrapped, torch.nn.Module)
            assert torch.equal(wrapped(x), Model()(x))
    """)
    assert gist(results) == [("match", None, None), *[("bug", "value", "sin")] * 3]
    assert [(r.call, r.target) for r in results[:2]] == [(1, "aot_eager:cpu"), (2, "wrong_sin:cpu")]


def test_a_parameters_gradient_is_judged_and_the_script_sees_no_extra_call(check):
    results = check("""
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.norm = torch.nn.BatchNorm1d(3)
                self.count = torch.zeros(())

            def forward(self, x):
                self.count = self.count + 1
                return self.norm(x).tanh().softmax(0)  # here

        model = Model()
        before = torch.get_rng_state()
        out = torch.compile(model, backend="wrong_tanh_grad")(torch.arange(12.0).reshape(4, 3) / 4)
        untouched = model.norm.weight.grad is None and torch.equal(before, torch.get_rng_state())
        out.sum().backward()
        if not (untouched and model.count == 1 and model.norm.num_batches_tracked == 1):
            raise RuntimeError("the check left a trace")
    """)
    assert gist(results) == [("bug", "value", "tanh_backward")]
    assert results[0].where.startswith("the gradient of norm.")


def test_aliases_globals_and_histories_come_out_as_in_the_real_call(check):
    results = check("""
        total = torch.zeros(3)

        @torch.compile(backend="aot_eager")
        def fn(a, b):
            a.mul_(2)
            total.add_(b.sum().detach())
            print("a graph break")
            return a + b

        base = torch.arange(8.0)
        out = fn(base[0:6:2], base[2:8:2])
        leaf = torch.ones(3, requires_grad=True)
        fn(leaf * 3, leaf).sum().backward()
        with torch.inference_mode():
            fn(torch.ones(3), torch.ones(3))
        if (out.tolist(), total[0], leaf.grad[0]) != ([4, 12, 14], 24, 7):
            raise RuntimeError((out, total, leaf.grad))
    """)
    assert [(r.verdict, r.reason) for r in results] == [("match", None)] * 3


def test_inductor_is_held_to_the_modes_and_settings_of_the_call(check):
    results = check("""
        def fn(x):
            return x.bfloat16().float() + torch.rand_like(x)

        x = torch.linspace(1, 2, 30)
        torch.compile(fn, mode="default")(x)
        with torch.no_grad(), torch.autocast("cpu"):
            torch.compile(lambda x: (x @ x).dtype == torch.bfloat16 and x + 1, backend="eager")(x)
    """)
    assert [r.verdict for r in results] == ["rounding", "match"]


def test_a_fault_is_found_among_random_ops_and_behind_a_graph_break(check):
    results = check("""
        def fn(x):
            y = torch.nn.functional.dropout(x, 0.5)
            torch._dynamo.graph_break()
            return y.sin() + 1  # here

        torch.compile(fn, backend="wrong_sin")(torch.ones(8))
    """)
    assert gist(results) == [("bug", "value", "sin")]


def test_a_branch_on_data_does_not_hide_a_fault_nor_a_python_result(check):
    results = check("""
        def fn(x):
            if x.sum() > 0:
                x = x.sin()  # here
            return x + 1

        torch.compile(fn, backend="wrong_sin")(torch.ones(8))
        torch.compile(lambda x: (x + 1, 2 + torch.compiler.is_compiling()), backend="eager")(
            torch.ones(1)
        )
    """)
    assert gist(results) == [("bug", "value", "sin"), ("bug", "value", None)]
    assert (results[1].where, results[1].evidence.compiled) == ("output 1", 3)


def test_what_cannot_be_judged_is_not_a_pass_or_a_bug(check):
    results = check("""
        import time
        x = torch.ones(2)
        torch.compile(lambda x: x, backend="eager")(x)

        @torch.compiler.disable
        def following():
            return time.perf_counter_ns() % 100_003

        torch.compile(lambda x: x.cos() * following(), backend="eager")(x)
        torch.ones(2, device="cuda:99")
    """)
    assert [r.verdict for r in results] == ["unjudged"] * 3
    assert "compiled nothing" in results[0].reason
    assert "another result each time" in results[1].reason
    assert results[2].reason.startswith("the script stops at line 12")


def test_a_counter_is_put_back_and_an_iterator_is_not_used_up(check):
    results = check("""
        step, batches = 0, iter([torch.ones(2)] * 2)

        @torch.compile(backend="aot_eager")
        def counting(x):
            global step
            step += 1
            return x + 1 if step % 2 else x - 1

        @torch.compile(backend="aot_eager")
        def reading():
            return next(batches).cos() * 2

        counting(torch.ones(2)), reading()
        if step != 1:
            raise RuntimeError(step)
        torch.compile(lambda x: x.sin() * 2, backend="wrong_sin")(next(batches))  # here
    """)
    assert gist(results) == [*[("match", None, None)] * 2, ("bug", "value", "sin")]


def test_the_graphs_of_a_copied_module_are_judged(check):
    results = check("""
        import copy

        class Model(torch.nn.Module):
            def forward(self, x):
                return x.sin() * 2  # here

        copy.deepcopy(torch.compile(Model(), backend="wrong_sin"))(torch.ones(2))
    """)
    assert gist(results) == [("bug", "value", "sin")]
    assert results[0].graph.startswith("1, forward at ")


def test_a_dropped_tangent_is_a_bug(check):
    results = check("""
        from torch.autograd import forward_ad

        @torch._dynamo.register_backend
        def detaching(graph, examples):
            return lambda *args: graph(*(arg.detach() for arg in args))

        with forward_ad.dual_level():
            for backend in ("eager", "detaching"):
                x = forward_ad.make_dual(torch.ones(2), torch.ones(2))
                torch.compile(lambda x: x * 2, backend=backend)(x)  # here
    """)
    assert [r.verdict for r in results] == ["match", "bug"]
    assert results[1].where == "the tangent of output 0"


def test_backward_runs_under_the_autocast_that_the_script_uses(check):
    results = check("""
        @torch.compile(backend="aot_eager")
        def fn(x, w):
            with torch.autocast("cpu", enabled=False):
                return x @ w  # here

        x, w = (torch.randn(8, 8, requires_grad=True) for _ in range(2))
        with torch.autocast("cpu"):
            fn(x, w).sum().backward()
            out = fn(x, w)
        out.sum().backward()
    """)
    assert [r.verdict for r in results] == ["match", "bug"]
    assert "backward_pass_autocast" in results[1].remarks[0]


@pytest.mark.parametrize("suppress", [False, True])
def test_a_compile_error_is_a_bug_even_when_dynamo_hides_it(check, suppress):
    results = check(f"""
        torch._dynamo.config.suppress_errors = {suppress}
        def fn(x):
            y = x + 1
            return y.sin() * 2  # here
        torch.compile(fn, backend="no_sin")(torch.ones(2))
    """)
    assert gist(results) == [("bug", "compile-error", "sin")]
    assert "cannot lower it" in results[0].reason


@pytest.mark.parametrize(("backend", "kind"), [("fatal_sin", "crash"), ("endless_sin", "timeout")])
def test_compiled_code_that_dies_or_hangs_is_a_bug(check, backend, kind):
    text = f"""
        def fn(x):
            y = x + 1
            return y.sin() * 2  # here
        torch.compile(fn, backend="{backend}")(torch.ones(2))
    """
    assert gist(check(text, timeout=12 if kind == "timeout" else 120)) == [("bug", kind, "sin")]


def test_a_crash_in_a_later_call_of_one_op_is_located(check):
    results = check("""
        torch.compile(lambda x: x.cos(), backend="aot_eager")(torch.ones(2))
        torch.compile(lambda x: x.sin(), backend="fatal_sin")(torch.ones(2))  # here
    """)
    assert gist(results) == [("match", None, None), ("bug", "crash", "sin")]


def test_the_scripts_own_call_is_judged_where_only_its_repeat_was_right(check):
    (result,) = check("""
        calls = iter(range(100))

        def decaying(graph, examples):
            return lambda *args: [out + min(next(calls), 1) for out in graph(*args)]

        torch.compile(lambda x: x.sin(), backend=decaying)(torch.ones(2))  # here
    """)
    assert (result.verdict, result.evidence.ulps > 1000) == ("bug", True)
    assert "made just before" in result.remarks[0]


def test_generators_that_a_call_reaches_are_put_back(check):
    results = check("""
        import random

        def drawn(wrap):
            ours, pythons = torch.Generator().manual_seed(1), random.Random(1)
            fn = wrap(lambda x: (x + torch.rand(2, generator=ours)).sin() * pythons.random())
            return fn(torch.ones(2)).tolist()

        if drawn(torch.compile(backend="aot_eager")) != drawn(lambda fn: fn):
            raise RuntimeError("the check used up draws")
    """)
    assert gist(results) == [("match", None, None)]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("import ctypes; torch.compile(lambda: ctypes.string_at(0))()", "SIGSEGV in eager"),
        ("import time; time.sleep(600)", "ran out in the file's own code"),
        ("import sys; sys.exit(2)", "exits before any compiled call"),
        ("import no_such_module", "line 2: ModuleNotFoundError"),
        ("torch.ones(1)", "neither defines fn and make_inputs"),
    ],
)
def test_the_scripts_own_failures_are_unjudged(check, text, reason):
    (result,) = check(text, timeout=1 if "sleep" in text else 120)
    assert result.verdict == "unjudged"
    assert reason in result.reason


def test_calls_past_the_limit_are_sampled_and_a_new_graph_is_still_judged(check):
    results = check(f"""
        fn = torch.compile(lambda x: x + 1, backend="eager")
        for n in range({MAX_CALLS + 200}):
            fn(torch.full((2,), n))
        torch.compile(lambda x: x.sin() * 2, backend="wrong_sin")(torch.ones(2))  # here
    """)
    assert MAX_CALLS < len(results) < MAX_CALLS + 25
    assert {r.verdict for r in results[:-1]} == {"match"} and results[-1].op == "sin"


@pytest.mark.parametrize(
    ("backend", "ending", "verdicts"),
    [
        ("rounded_sin", "raise SystemExit(1)", ["rounding"]),
        ("rounded_sin", "raise SystemExit(2)", ["rounding", "unjudged"]),
        ("eager", "assert False", ["match", "unjudged"]),
    ],
)
def test_a_script_may_fail_only_on_a_difference_that_was_judged(check, backend, ending, verdicts):
    results = check(f"torch.compile(torch.sin, backend='{backend}')(torch.ones(2)); {ending}")
    assert [r.verdict for r in results] == verdicts


def test_a_call_with_no_room_for_repeats_is_left_to_its_graphs(check):
    (result,) = check("""
        from dtfuzz.capture import repeatable

        repeatable.free_memory = lambda device: 1000
        torch.compile(torch.nn.Linear(32, 32), backend="aot_eager")(torch.ones(32))
    """)
    assert result.graph and "too large to repeat" in result.reason
