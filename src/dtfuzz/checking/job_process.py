"""What dtfuzz does inside each process of a job: judge its compiled calls, or harvest them."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dtfuzz.capture import loading
from dtfuzz.capture.convert import compiled_as
from dtfuzz.capture.files import BadFile
from dtfuzz.capture.intercept import ahead_of_time
from dtfuzz.capture.modes import Modes
from dtfuzz.capture.program import capture
from dtfuzz.capture.repeatable import RepeatableCall
from dtfuzz.checking import compilers
from dtfuzz.checking.checker import Checker
from dtfuzz.checking.graphs import repeatable_form
from dtfuzz.checking.result import REQUEST_FILE, Harvest, JobRequest
from dtfuzz.checking.scripts import ScriptListener
from dtfuzz.errors import first_line
from dtfuzz.generate.blocks import pieces
from dtfuzz.targets import taps, watch
from dtfuzz.targets.private import collectives
from dtfuzz.targets.private.isolation import unobserved

_installed = contextlib.ExitStack()  # never closed: a graph may run until the process ends


def start(folder: str) -> None:
    """Watch this process from now on. Its messages go to a file of its own in `folder`."""
    request: JobRequest = pickle.loads(Path(folder, REQUEST_FILE).read_bytes())

    def send(message: object) -> None:
        # The file is opened each time, since the process may fork, or die without warning.
        # The folder is gone if the process has outlived the command.
        path = Path(folder, f"{os.getpid()}.log")
        with contextlib.suppress(FileNotFoundError), path.open("ab") as log:
            log.write(pickle.dumps(message))

    if request.setup:
        loading.apply_setup(request.setup)
    if request.harvests:
        harvester = _Harvester(send)
        seen = watch.Watch(lambda _: None, on_call=harvester.call_graph, compiles=False)
        _installed.enter_context(watch.watching(seen))
        return
    if not faulthandler.is_enabled():  # only this tells a crash from a kill in a grandchild
        faulthandler.enable(os.open(Path(folder, f"{os.getpid()}.fault"), os.O_WRONLY | os.O_CREAT))
    checker = Checker(send, request.reduces)
    _installed.enter_context(ahead_of_time(ScriptListener(checker)))
    _installed.enter_context(watch.allowing_retained_graphs())
    _installed.enter_context(taps.tapping(folder))
    _installed.enter_context(watch.watching(checker.watch))


class _Harvester:
    """Cuts the first call of each graph into pieces."""

    def __init__(self, send: Callable[[Harvest], None]) -> None:
        self._send = send
        self._seen: set[watch.Graph] = set()

    def call_graph(self, graph: watch.Graph, inputs: tuple[Any, ...]) -> Any:
        if graph not in self._seen:
            self._seen.add(graph)
            cutting = pieces.Cutting()
            try:
                with unobserved(), collectives.kept_local(stands_in=True):
                    _cut(graph, inputs, cutting)
            except Exception as error:
                cutting.remarks.append(
                    str(error) if isinstance(error, BadFile) else first_line(error)
                )
            local = (p for p in cutting.pieces if not any(map(collectives.is_collective, p.ops)))
            self._send(Harvest(graph.name, tuple(local), tuple(cutting.remarks)))
        return graph.compiled(*inputs)


def _cut(graph: watch.Graph, inputs: tuple[Any, ...], cutting: pieces.Cutting) -> None:
    fn, _, arguments = repeatable_form(graph, inputs)
    how = graph.compilation
    call = RepeatableCall(fn, (arguments, {}), backward=True)
    with call.open():
        call.explore(lambda args, kwargs, _: fn(*args))
        model = compiled_as(capture(fn, call.reset()[0]), bool(how.dynamic), how.options)
        with Modes().entered():
            pieces.cut(model, cutting, compilers.target_of(how, (arguments, {})).device)
