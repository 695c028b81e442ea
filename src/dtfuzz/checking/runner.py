"""The child process that judges one file."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import torch

from dtfuzz.capture import convert, loading
from dtfuzz.capture.files import BadFile, UserFile
from dtfuzz.capture.loading import CaseFile
from dtfuzz.capture.modes import Modes
from dtfuzz.checking import compilers, scripts
from dtfuzz.checking.checker import Checker
from dtfuzz.checking.result import Activity, CheckRequest, EndOfScript, Phase
from dtfuzz.errors import UserError
from dtfuzz.ops import CATALOGUE
from dtfuzz.oracle.tape import simulating
from dtfuzz.program.graph import GradMode, Program
from dtfuzz.results.finding import Setup
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import unjudged
from dtfuzz.targets import registry, settings
from dtfuzz.targets.base import Unit
from dtfuzz.targets.taps import tapping
from dtfuzz.targets.watch import allowing_retained_graphs, watching

_TAKE_PROGRAMS = ("helion",)  # back ends that render a program, and cannot read a function


def survey(connection: Any, setup: Setup | None, targets: tuple[str, ...] | None) -> None:
    """Send the targets, all usable, or why not. Empty means the default, and None no target."""
    try:
        _start(setup)
        names = () if targets is None else targets or registry.present()
        for name in names:
            registry.resolve(TargetName.parse(name), patches_compiler=False)
        connection.send(names)
    except UserError as error:
        connection.send(error)


def check(connection: Any, source: UserFile, request: CheckRequest, scratch: str) -> None:
    """Send progress and verdicts, then None. The parent removes `scratch`, however this ends."""
    _start(request.setup)
    process = os.getpid()

    def send(message: object) -> None:
        if os.getpid() == process:  # one that the file forks shares the connection
            connection.send(message)

    checker = Checker(send, request.reduces, request.locate_crash)
    with (
        allowing_retained_graphs(),
        tapping(scratch),
        watching(checker.watch),
        settings.remembering_vector_extensions(),
        contextlib.suppress(EndOfScript),
    ):
        if request.target is None:
            scripts.run(source, checker)
        else:
            _check_case(source, TargetName.parse(request.target), checker)
    connection.send(None)


def _start(setup: Setup | None) -> None:
    threads = torch.get_num_threads()
    settings.configure(None, keeps_graph_caches=True)
    torch.set_num_threads(threads)  # nothing forks from here on
    if setup is not None:
        loading.apply_setup(setup)


def _check_case(source: UserFile, name: TargetName, checker: Checker) -> None:
    checker.begin(Activity(Phase.FILE, str(name)))
    try:
        target = registry.resolve(name, patches_compiler=False)
        case = CaseFile.of(loading.execute(source, as_main=False))
        _check_options(case)
        program = _program(case) if name.real.backend in _TAKE_PROGRAMS else None
        args, earlier = case.inputs(target.device), case.earlier_calls(target.device)
    except (Exception, SystemExit) as error:
        checker.announce(unjudged(loading.cause(error, source.path)))
        return
    unit = Unit(case.fn, earlier, bool(case.dynamic), case.options, program)
    compiler = compilers.for_target(target, unit, case.dynamic, case.fullgraph)
    modes = Modes(case.grad_mode is GradMode.ENABLED, case.grad_mode is GradMode.INFERENCE)
    with modes.entered(), simulating(name.is_simulated):
        checker.judge(case.fn, (args, {}), compiler, (case.random_incoming_grad,))


def _check_options(case: CaseFile) -> None:
    try:
        settings.checked_options(case.options.items())
    except UserError as error:
        raise BadFile(str(error).replace("--inductor", "OPTIONS", 1)) from error


def _program(case: CaseFile) -> Program:
    program = convert.from_case(case, keep_arguments=True)
    if skipped := [op for op in program.ops if op not in CATALOGUE]:
        raise BadFile(f"the target takes only ops of the catalogue, not {', '.join(skipped)}")
    if len(program.arguments) != len(case.inputs("cpu")) or (
        program.captured and not isinstance(case.fn, torch.nn.Module)
    ):
        raise BadFile("the target takes only a function whose tensors are all its arguments")
    return program
