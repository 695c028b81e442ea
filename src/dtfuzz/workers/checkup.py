"""What works on this machine: start each target, plant a fault in it, and see it caught."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from dtfuzz.dtypes import DType
from dtfuzz.errors import UserError
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.program.graph import Node, Program, Ref, Tensor
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Setup
from dtfuzz.results.outcome import GraphResult
from dtfuzz.results.target import INDUCTOR, TargetName
from dtfuzz.results.verdict import Blame, Verdict
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.targets.fault import PLANTED_FAULT
from dtfuzz.workers.jobs import FuzzJob
from dtfuzz.workers.worker import Worker


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def checkup(targets: tuple[str, ...]) -> Iterator[Check]:
    config = WorkerConfig(targets, make_scope(), setup=Setup("doctor", PLANTED_FAULT))
    try:
        with closing(Worker(config, 0)) as worker:
            greeting = worker.start()
            environment = greeting.environment
            yield Check("torch", True, f"{environment.torch_version}, Python {environment.python}")
            yield Check("C++ compiler", True, f"{environment.compiler}; {environment.cpu}")
            yield from (Check("device", True, name) for name in environment.devices)
            orders = tuple(
                ProgramRequest(0, _program(op), verbatim=True) for op in ("maximum", "minimum")
            )
            result = worker.run(FuzzJob(orders))
    except UserError as error:
        yield Check("start", False, str(error))
        return
    yield from (Check("note", True, notice) for notice in result.notices)
    for target in greeting.targets:
        yield from _target_checks(target, [g for g in result.graphs if g.target == target])


def _target_checks(target: str, graphs: list[GraphResult]) -> Iterator[Check]:
    if len(graphs) < 2:
        yield Check(target, False, "it declined the test graphs")
        return
    sound, faulty = graphs
    passes = sound.verdict not in (Verdict.BUG, Verdict.UNJUDGED)
    yield Check(target, passes, "a correct graph passes" if passes else sound.reason or "")
    if TargetName.parse(target).real.backend in (INDUCTOR, "aoti"):
        caught = any(hit.judgement.blame is Blame.COMPILED for hit in faulty.hits)
        yield Check(target, caught, f"a planted fault is {'caught' if caught else 'missed'}")
        reached = sound.features
        counts = f"coverage sees {len(reached.code)} lines, {len(reached.kernel)} kernel features"
        yield Check(target, bool(reached.code and reached.kernel), counts)


def _program(op: str) -> Program:
    x = Tensor("x0", DType.BF16, (37,), (1.5, -2.0))
    node = Node("t0", op, (Ref("x0"), Ref("x1")))
    return Program((x, replace(x, name="x1", values=(0.5,))), (node,), ("t0",))
