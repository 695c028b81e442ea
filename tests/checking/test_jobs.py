"""`check -- COMMAND`. Each job pays for importing torch, so each test asks much of one job."""

import sys
import textwrap
from pathlib import Path

import pytest

from tests.checking.planted import BACKENDS
from tests.cli.invoke import dtfuzz


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("planted.py").write_text(BACKENDS)


def job(text, name="job.py"):
    Path(name).write_text("import torch, planted\n" + textwrap.dedent(text))
    return sys.executable, name


def test_a_job_runs_as_it_would_have_and_few_of_its_calls_are_judged():
    command = job("""
        import sys
        from torch.utils.checkpoint import checkpoint

        def train(calls):
            torch.manual_seed(0)
            model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.5))
            model[0].weight.register_hook(lambda gradient: calls.append(1))
            compiled = torch.compile(model, backend="aot_eager")
            for _ in range(int(sys.argv[1])):
                x = torch.randn(3, 4)
                checkpoint(compiled, x, use_reentrant=False).sum().backward()
            return model[0].weight.grad

        calls = []
        checked = train(calls)
        with torch.compiler.set_stance("force_eager"):
            assert torch.equal(checked, train([])) and len(calls) == int(sys.argv[1])
    """)
    outcome = dtfuzz("check", "--json", "--", *command, 100)
    assert outcome.code == 0, outcome.out
    assert 1 <= len(outcome.json) <= 20
    assert {(row["rank"], row["test"]) for row in outcome.json} == {(None, None)}


def test_each_ranks_graphs_are_judged_without_a_collective_and_a_bug_is_shown_once():
    command = job("""
        import os
        import torch.distributed as dist
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.tensor import DTensor, Shard

        def work(rank):
            os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
            dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            x = DTensor.from_local(torch.ones(3) * rank, init_device_mesh("cpu", (2,)), [Shard(0)])
            total = torch.compile(lambda x: x.sum().full_tensor() * 2, backend="aot_eager")(x)
            assert total == 6
            torch.compile(lambda x: x.sin() * 2, backend="wrong_sin")(x)
            dist.barrier()

        torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
    """)
    outcome = dtfuzz("check", "--no-reduce", "--timeout", "5m", "--", *command)
    assert outcome.code == 1
    assert outcome.out.count(": bug: value") == 1
    assert "wrong_sin:cpu, rank 0)" in outcome.out and "also in     rank 1" in outcome.out
    assert "first op    sin at" in outcome.out
    assert outcome.out.endswith("dtfuzz: 4 graphs ran, 4 judged, in 4 calls: 2 bug, 2 match\n")


def test_a_test_is_named_and_a_crash_or_a_failure_is_no_pass():
    text = """
        def test_right():
            torch.compile(lambda x: x.cos(), backend="aot_eager")(torch.ones(2))

        def test_fatal():
            torch.compile(lambda x: x.sin(), backend="fatal_sin")(torch.ones(2))
    """
    python, name = job(text, "test_it.py")
    outcome = dtfuzz("check", "--json", "--", python, "-m", "pytest", name)
    assert [(row["verdict"], row["kind"], row["test"]) for row in outcome.json] == [
        ("match", None, "test_it.py::test_right"),
        ("bug", "crash", "test_it.py::test_fatal"),
        ("unjudged", None, None),
    ]


def test_a_graph_too_large_to_repeat_is_judged_from_the_jobs_own_call():
    command = job("""
        from torch._inductor import lowering
        from dtfuzz.capture import repeatable

        repeatable.free_memory = lambda device: 0
        cos, right = torch.ops.aten.cos.default, lowering.lowerings[torch.ops.aten.cos.default]
        lowering.lowerings[cos] = lambda x: lowering.mul(right(x), 1.02)
        torch.compile(lambda x: x.sin())(torch.randn(64, requires_grad=True)).sum().backward()

        x = torch.ones(2, 2)
        graph = torch.fx.experimental.proxy_tensor.make_fx(lambda x: (x @ x,))(x)
        torch._inductor.compile(graph, [x])(x)
    """)
    row, stray = dtfuzz("check", "--json", "--no-reduce", "--", *command).json
    assert "did not come through torch.compile" in stray["reason"]
    assert (row["verdict"], row["op"]) == ("bug", "cos")
    assert "backward pass" in row["where"]


@pytest.mark.parametrize(
    ("flags", "code", "reason"),
    [
        ((), "pass", "no compiled graph ran"),
        ((), "raise SystemExit(7)", "exited with status 7"),
        (("--timeout", "1s"), "import time; time.sleep(600)", "--timeout of 1 s ran out"),
    ],
)
def test_a_command_that_shows_nothing_is_unjudged(flags, code, reason):
    outcome = dtfuzz("check", *flags, "--", sys.executable, "-c", code)
    assert outcome.code == 3
    assert reason in outcome.out


def test_the_jobs_own_sitecustomize_still_runs(monkeypatch):
    Path("sitecustomize.py").write_text("open('started', 'w').close()")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    dtfuzz("check", "--", sys.executable, "-c", "pass")
    assert Path("started").exists()


def test_bad_usage():
    assert dtfuzz("check", "--", "./absent").refused("cannot run ./absent")
    assert dtfuzz("check", "planted.py", "--", "true").refused("not both")
    assert dtfuzz("check", "--target", "cpu", "--", "true").refused("takes no --target")
