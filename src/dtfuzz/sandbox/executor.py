"""The sandbox's own side: the process that imports torch, compiles, and may die."""

from __future__ import annotations

import contextlib
import gc
import os
import platform
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from dtfuzz.capture.loading import apply_setup
from dtfuzz.coverage import lines, probes
from dtfuzz.errors import UserError, first_line
from dtfuzz.findings.outcome import Outcome
from dtfuzz.generate import motifs
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.orders import realise
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.generate.sweep.memory import is_large
from dtfuzz.inputs import runnable
from dtfuzz.kernels.signature import digest
from dtfuzz.program import codec
from dtfuzz.program.graph import Program
from dtfuzz.program.scope import Scope
from dtfuzz.program.validate import validate
from dtfuzz.results.cell import CellResult
from dtfuzz.results.finding import Environment
from dtfuzz.results.outcome import GraphResult
from dtfuzz.results.switch import Use
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import Verdict
from dtfuzz.sandbox import limits, pack
from dtfuzz.sandbox.child import FAULTS
from dtfuzz.sandbox.protocol import (
    Death,
    Done,
    Greeting,
    Marker,
    Refusal,
    Request,
    Stage,
    Task,
    Want,
    WorkerConfig,
)
from dtfuzz.sandbox.trial import Trial, warm_up_oracle
from dtfuzz.targets import cpp_batch, decisions, registry, settings, shortcuts, switches
from dtfuzz.targets.base import CompileFailure, Lowered, MachineFault, Target, Unsupported
from dtfuzz.targets.private.swallowed import take_swallowed

MAX_KEPT = 96  # compiled programs, kept so that a change of values needs no new compilation
# Compiling makes millions of short-lived objects; collecting less often saves a tenth of its time.
_GC_THRESHOLDS = (200_000, 10, 10)
DRAWS_FOR_DEVICE = 4  # programs are drawn on the CPU, and a GPU lacks a kernel for one in twelve
_FOR_GPUS = "only a GPU is tried at this size"
_REFUSED = 3  # exit status of a forked run that has already said why it stopped


def serve(connection: Any, *arguments: Any) -> None:
    """Answer requests until the pipe closes. The arguments are those of `_Executor`."""
    try:
        executor = _Executor(connection, *arguments)
        connection.send(executor.ready())
        while True:
            connection.send(executor.answer(connection.recv()))
    except (UserError, MachineFault, MemoryError, OSError) as error:
        connection.send(Refusal(str(error) or "out of memory", not isinstance(error, UserError)))
    except EOFError:
        pass
    except Exception:
        message = f"a fault in dtfuzz itself:\n{traceback.format_exc()}"
        connection.send(Refusal(message, transient=True, is_own=True))


class _Executor:
    def __init__(
        self,
        connection: Any,
        config: WorkerConfig,
        cells: Any,
        folder: str,
        worker_index: int,  # it spreads workers over GPUs
        patches_compiler: bool,
    ) -> None:
        self._connection, self._config, self._marker = connection, config, Marker(cells)
        self._patches_compiler = patches_compiler
        self._targets: dict[str, Target] = {}
        self._kept: dict[object, Lowered | CompileFailure | Unsupported] = {}
        self._uses: dict[int, list[Use]] = {}  # by trial, in the request at hand
        self._notices: dict[str, None] = {}
        self._new_lines: Callable[[], frozenset[str]] | None = None
        names = [TargetName.parse(name) for name in config.targets]
        if names and all(name.runs_on_cpu for name in names):
            # Once autograd has started a GPU's threads, the process can no longer fork.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", module=r"dtfuzz\.targets\.", category=UserWarning)
        warnings.showwarning = lambda message, *_, **__: self._notices.setdefault(str(message))
        settings.configure(folder)
        if config.setup:
            apply_setup(config.setup)
        self._options = settings.checked_options(config.settings)
        # Autograd counts the devices once. Compiling makes some up, and each would get a thread.
        self._forks = any(name.runs_on_cpu for name in names) and _autograd_survives_fork()
        for name in names:
            registry.take_card(name, worker_index)
            self._target(str(name))
        self._lifelong, self._resolved_aim = contextlib.ExitStack(), None
        if not all(name.runs_on_cpu for name in names):  # a GPU's graphs may hold C++ kernels too
            self._lifelong.enter_context(settings.remembering_vector_extensions(patches_compiler))
        if names:
            settings.warm_up(self._target(str(names[0])))
            warm_up_oracle()
        if not patches_compiler:
            return
        torch_folder, paths = settings.watched_code()
        if config.aim:
            self._resolved_aim = probes.install(config.aim, torch_folder, config.setup)
        self._lifelong.enter_context(shortcuts.taken())
        if config.coverage:
            self._new_lines = lines.watch(torch_folder, paths)
            self._lifelong.enter_context(decisions.watched())
        gc.freeze()
        gc.set_threshold(*_GC_THRESHOLDS)

    def ready(self) -> Greeting:
        setup, names = self._config.setup, self._config.targets or registry.present()
        scope = self._config.scope
        offered = motifs.offered(scope) if self._new_lines and not self._config.blind else {}
        environment = Environment(
            str(torch.__version__),
            torch.version.git_version or "",
            platform.python_version(),
            platform.platform(),
            torch.backends.cpu.get_cpu_capability(),
            settings.compiler_version(),
            registry.device_names(target.device for target in self._targets.values()),
            setup.name if setup else None,
            digest(setup.source) if setup else None,
            self._config.settings,
        )
        return Greeting(
            environment,
            names,
            max((t.batch_size for t in self._targets.values()), default=1),
            _cpu_seconds(),
            self._resolved_aim,
            offered,
            motifs.mentioned(scope, self._resolved_aim.words) if self._resolved_aim else {},
        )

    def answer(self, request: Request) -> Done:
        target = self._target(request.target)
        if len(self._kept) > MAX_KEPT:
            self._kept.clear()
            for each in self._targets.values():
                each.reset()
        self._uses.clear()
        graphs = self._prepare(request, target)
        if target.device == "cpu" and self._forks:
            if self._patches_compiler:
                self._compile(graphs, request, target)
            sound = self._run_forked(graphs, request)
        else:
            # A poisoned context takes with it all that has been compiled and not yet run.
            groups = [graphs] if target.shares_builds else [[graph] for graph in graphs]
            sound = all(
                self._compile(group, request, target) and self._run(group, request)
                for group in groups
            )
        self._marker.move(0, Stage.IDLE)
        if sound and request.fuzzing:
            registry.release_memory(target.device)
        notices, self._notices = tuple(self._notices), {}
        return Done(_cpu_seconds(), notices, spoilt=not sound)

    def _target(self, name: str) -> Target:
        if name not in self._targets:
            self._targets[name] = registry.resolve(
                TargetName.parse(name), patches_compiler=self._patches_compiler
            )
        return self._targets[name]

    def _prepare(self, request: Request, target: Target) -> list[Trial]:
        """The graphs to compile. Trials that need no compiler are answered here."""
        devices = {TargetName.parse(name).device_type for name in request.steering}
        scope = target.narrow(replace(self._config.scope, devices=tuple(sorted(devices))))
        knowledge = None if self._config.blind or self._config.aim else request.knowledge
        guide = Guide(scope, knowledge, request.steering)
        graphs = []
        for trial in request.trials:
            self._marker.move(trial.number, Stage.GENERATE)
            if trial.order.cells:
                graphs += self._packed(trial, request, target, scope, guide)
                continue
            graph, started = None, time.process_time()
            rest = target, request, guide, trial.order.verbatim, self._options
            for order in trial.order.redraws(DRAWS_FOR_DEVICE):
                program = self._realised(order, scope, guide, request)
                graph = Trial(trial.number, order.seed, program, *rest) if program else None
                if not graph or order.verbatim or graph.suits_device():
                    break
            if graph is None:
                self._connection.send(Outcome(trial.number))
            elif trial.death:
                self._connection.send(graph.write_up(trial.death))
            elif request.want is Want.TENSORS:
                self._connection.send(Outcome(trial.number, tensors=graph.tensors()))
            elif request.want is Want.PARTS:
                self._connection.send(Outcome(trial.number, parts=graph.parts()))
            else:
                graph.seconds = time.process_time() - started
                graphs.append(graph)
        return graphs

    def _packed(
        self, task: Task, request: Request, target: Target, scope: Scope, guide: Guide
    ) -> list[Trial]:
        left_out = [cell for cell in task.order.cells if target.name.runs_on_cpu and is_large(cell)]
        cells = [cell for cell in task.order.cells if cell not in left_out]
        members, settled = pack.sorted_out(cells, target, scope, self._config.bitwise)
        settled += (CellResult(cell, Verdict.UNJUDGED, reason=_FOR_GPUS) for cell in left_out)
        program = pack.program_of(members)
        rest = target, request, guide, True, self._options
        made = pack.Pack(task.number, 0, program, *rest, members=members, settled=settled)
        if members and not task.death:
            return [made]
        self._connection.send(made.write_up(task.death) if task.death else made.done([]))
        return []

    def _realised(
        self, order: ProgramRequest, scope: Scope, guide: Guide, request: Request
    ) -> Program | None:
        """A fault in one of the generator's rarer paths must not end a campaign of days."""
        try:
            program = realise(order, scope, guide, request.fuzzing)
            return program if order.verbatim else program and validate(program)
        except (MemoryError, OSError):
            raise
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            self._notices.setdefault(
                f"a program was lost to a fault in dtfuzz's generator: {first_line(error)} "
                f"({os.path.basename(place.filename)}:{place.lineno})"
            )
            return None

    def _compile(self, graphs: Sequence[Trial], request: Request, target: Target) -> bool:
        """False if a graph has left the device unusable."""
        off = {trial.number: trial.off for trial in request.trials}
        for graph in graphs:
            self._marker.move(graph.number, Stage.LOWER)
            probes.take()
            decisions.take()
            started = time.process_time()
            program = codec.digest(graph.program.without_values())
            # Fuzzing builds most kernels unoptimised, and nothing may be reduced on those.
            key: object = request.target, program, request.fuzzing, request.want, request.patience
            hooks: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
            if (switched := off[graph.number]) is not None:
                switches.warn_if_unfit()
                key = len(self._kept), key  # never met again
                hooks = switches.turned_off(switched, self._uses.setdefault(graph.number, []))
            if key not in self._kept:
                try:
                    unit = graph.unit(self._marker)
                    limit = limits.lowering(request.patience)
                    with hooks, limit, runnable.grad_mode(graph.program):
                        self._kept[key] = target.lower(unit)
                except (CompileFailure, Unsupported) as failure:
                    failure.__cause__ = failure.__context__ = None  # they hold whole graphs
                    self._kept[key] = failure.with_traceback(None)
                except (RuntimeError, IndexError, TypeError, ValueError) as error:
                    self._kept[key] = Unsupported(f"it cannot be prepared: {first_line(error)}")
            if self._is_poisoned(graph, is_to_blame=True):
                return False
            if isinstance(made := self._kept[key], Lowered):
                graph.lowered = made
            else:
                graph.failure = made
            graph.aimed, graph.decisions = probes.take(), decisions.take()
            graph.seconds += time.process_time() - started
            if self._new_lines and request.fuzzing:
                graph.code = self._new_lines()
        self._marker.move(0, Stage.LINK)
        target.exploring = request.fuzzing
        target.unoptimised = request.want is Want.UNOPTIMISED_VERDICT
        with cpp_batch.sanitising(request.want is Want.SANITISED_VERDICT):
            target.link()
        return True

    def _run(self, graphs: Sequence[Trial], request: Request) -> bool:
        """False if a graph has left the device unusable."""
        for graph in graphs:
            try:
                outcome = graph.run(self._marker)
            except (MachineFault, MemoryError):
                raise
            except Exception as error:
                if os.environ.get("DTFUZZ_DEBUG"):
                    traceback.print_exc()
                    print(codec.dumps(graph.program)[:4000], file=sys.stderr)
                reason = f"dtfuzz could not judge it: {first_line(error)}"
                name = str(graph.target.name.kind)
                result = GraphResult(
                    name, graph.program, Verdict.UNJUDGED, reason, order=graph.number
                )
                outcome = Outcome(graph.number, result)
            if self._is_poisoned(graph, is_to_blame=request.cautious):
                return False
            self._send(outcome)
        return True

    def _is_poisoned(self, graph: Trial, is_to_blame: bool) -> bool:
        device = graph.target.device
        poison = None if device == "cpu" else registry.trouble_with(device)
        if poison and is_to_blame:
            self._connection.send(graph.write_up(Death(self._marker.read(), None, poison)))
        return bool(poison)

    def _send(self, outcome: Outcome) -> None:
        uses = tuple(self._uses.get(outcome.number, ()))
        self._connection.send(replace(outcome, uses=uses, swallowed=dict(take_swallowed())))

    def _run_forked(self, graphs: Sequence[Trial], request: Request) -> bool:
        """Run in a copy of this process, so that a crash loses neither it nor the other graphs."""
        while graphs:
            # A kernel that writes out of bounds must not spoil the verdicts of another pack.
            shares = self._patches_compiler and not isinstance(graphs[0], pack.Pack)
            share = graphs if shares else graphs[:1]
            self._marker.move(share[0].number, Stage.EAGER)
            if (pid := os.fork()) == 0:
                self._be_the_copy(share, request)
            take_swallowed()  # the copy reports those counted so far
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            if code == 0:
                graphs = graphs[len(share) :]
                continue
            if -code not in (*FAULTS, signal.SIGPROF):
                # Killed from outside, perhaps in the middle of a message: start afresh.
                os.kill(os.getpid(), signal.SIGKILL)
            position = self._marker.read()
            at = [graph.number for graph in graphs].index(position.trial)
            # An earlier program of this process may have written out of bounds.
            is_unsure = at > 0 and code != -signal.SIGPROF
            if is_unsure or (
                position.stage is Stage.EAGER and graphs[at].give_up_set(position.input_set)
            ):
                graphs = graphs[at:]
                continue
            self._send(graphs[at].write_up(Death(position, code)))
            graphs = graphs[at + 1 :]
        return True

    def _be_the_copy(self, graphs: Sequence[Trial], request: Request) -> None:
        status = _REFUSED
        try:
            gc.freeze()  # a collection would touch, and so copy, every page of the parent
            if not self._patches_compiler:
                self._compile(graphs, request, graphs[0].target)
            self._run(graphs, request)
            status = 0
        except (MachineFault, MemoryError) as error:
            self._connection.send(Refusal(str(error) or "out of memory", transient=True))
        finally:
            os._exit(status)


def _autograd_survives_fork() -> bool:
    """It does not on a host with an Apple or Intel GPU, which cannot be hidden as CUDA can."""

    def differentiate() -> None:
        leaf = torch.ones((), requires_grad=True)
        torch.autograd.grad(leaf * 2, leaf)

    differentiate()
    if (pid := os.fork()) == 0:
        try:
            differentiate()
            os._exit(0)
        finally:
            os._exit(_REFUSED)
    return os.waitpid(pid, 0)[1] == 0


def _cpu_seconds() -> float:
    return sum(os.times()[:4])
