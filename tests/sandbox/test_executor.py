"""What the host or the judge does to a program is never taken for a match."""

from contextlib import closing
from dataclasses import replace

import pytest

from dtfuzz.errors import UserError
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Setup
from dtfuzz.sandbox.handle import MAX_SETBACKS
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.workers.jobs import FuzzJob
from dtfuzz.workers.worker import Worker
from tests.store.samples import program

HOST = """
import os, signal, torch
from dtfuzz.oracle import runs

def refuse(*args, **kwargs):
    raise RuntimeError("Unable to handle autograd's threading in combination with fork")

os.register_at_fork(after_in_child=lambda: setattr(torch.autograd, "grad", refuse))

def judge(subject, eager, *args, right=runs.judge, **kwargs):
    if any(result.shape == (3,) for results in eager.values() for result in results.values()):
        os.kill(os.getpid(), signal.SIGFPE)
    return right(subject, eager, *args, **kwargs)

@torch._dynamo.register_backend
def steeper(module, inputs):
    runs.judge = judge
    return lambda *args: [out * 2 - out.detach() for out in module(*args)]
"""


def test_gradients_are_judged_where_autograd_cannot_fork_and_a_dead_judge_is_named():
    config = WorkerConfig(("steeper:cpu",), make_scope(), setup=Setup("host.py", HOST))
    programs = program(requires_grad=True), program(values=(1.0, 2.0, 3.0))
    with closing(Worker(replace(config, coverage=False), 0)) as worker:
        worker.start()
        job = FuzzJob(tuple(ProgramRequest(0, one, verbatim=True) for one in programs))
        wrong, unjudged = worker.run(job).graphs
    assert wrong.verdict == "bug"
    assert (unjudged.verdict, unjudged.reason) == ("unjudged", "the judge stage dies of SIGFPE")


# As a CUDA build of torch 2.16 is on a host with no GPU.
MAKES_UP_DEVICES = """
import os, signal, torch
from dtfuzz.targets import settings

def refuse(*args, **kwargs):
    raise RuntimeError("Unable to handle autograd's threading in combination with fork")

def grad(*args, right=torch.autograd.grad, **kwargs):
    settings.warm_up = lambda target: None
    return right(*args, **kwargs)

def warm_up(target):
    os.register_at_fork(after_in_child=lambda: setattr(torch.autograd, "grad", refuse))

torch.autograd.grad, settings.warm_up = grad, warm_up

@torch._dynamo.register_backend
def deadly(module, inputs):
    compiler = os.getpid()
    return lambda *args: module(*args) if os.getpid() == compiler else os.abort()
"""


def test_programs_run_in_a_fork_even_if_compiling_would_give_autograd_threads():
    setup = Setup("host.py", MAKES_UP_DEVICES)
    config = WorkerConfig(("deadly:cpu",), make_scope(), setup=setup, coverage=False)
    with closing(Worker(config, 0)) as worker:
        worker.start()
        result = worker.run(FuzzJob((ProgramRequest(0, program(), verbatim=True),)))
    assert ([hit.judgement.kind for hit in result.graphs[0].hits], result.restarts) == (
        ["crash"],
        0,
    )


KILLED_ONCE = """
import pathlib
from torch._inductor import cpp_builder

def run(command, cwd, right=cpp_builder.run_compile_cmd):
    if "-shared" in command and not (mark := pathlib.Path({mark!r})).exists():
        mark.touch()
        command = "sh -c 'kill -9 $$'"
    right(command, cwd)

cpp_builder.run_compile_cmd = run
"""


def test_a_worker_starts_again_if_the_compiler_is_killed_in_its_first_build(tmp_path):
    setup = Setup("host.py", KILLED_ONCE.format(mark=str(tmp_path / "killed")))
    config = WorkerConfig(("cpu",), make_scope(), setup=setup, coverage=False)
    with closing(Worker(config, 0)) as worker:
        assert worker.start().targets == ("cpu",)
    assert (tmp_path / "killed").exists()


KILLED_IN_EACH = """
import os, pathlib, signal, torch

@torch._dynamo.register_backend
def unlucky(module, inputs):
    compiler = os.getpid()

    def run(*args):
        mark = pathlib.Path({folder!r}, str(len(args[0])))
        if os.getpid() != compiler and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return module(*args)

    return run
"""


KILLED_AFTER_THREE = """
import itertools, os, signal, torch

compiled = itertools.count(1)

@torch._dynamo.register_backend
def short_lived(module, inputs):
    if next(compiled) > 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return module
"""


def test_a_batch_that_outlasts_every_sandbox_is_done_in_parts():
    setup = Setup("host.py", KILLED_AFTER_THREE)
    config = WorkerConfig(("short_lived:cpu",), make_scope(), setup=setup, coverage=False)
    programs = [program(values=(1.0,) * (n + 2)) for n in range(4)]
    with closing(Worker(config, 0)) as worker:
        worker.start()
        outcomes = worker.ask("short_lived:cpu", programs)
    assert [outcome.result and outcome.result.verdict for outcome in outcomes] == ["match"] * 4


def test_kills_from_outside_end_no_campaign_while_programs_get_through(tmp_path):
    setup = Setup("host.py", KILLED_IN_EACH.format(folder=str(tmp_path)))
    config = WorkerConfig(("unlucky:cpu",), make_scope(), setup=setup, coverage=False)
    programs = [program(values=(1.0,) * (n + 2)) for n in range(MAX_SETBACKS + 1)]
    with closing(Worker(config, 0)) as worker:
        worker.start()
        verdicts = [outcome.result.verdict for outcome in worker.ask("unlucky:cpu", programs)]
    assert verdicts == ["match"] * len(programs) == ["match"] * len(list(tmp_path.iterdir()))


def test_a_worker_that_is_killed_at_every_start_names_the_likely_cause():
    setup = Setup("host.py", "import os\nos.kill(os.getpid(), 9)\n")
    config = WorkerConfig(("eager:cpu",), make_scope(), setup=setup, coverage=False)
    with closing(Worker(config, 0)) as worker, pytest.raises(UserError, match="lack of memory"):
        worker.start()
