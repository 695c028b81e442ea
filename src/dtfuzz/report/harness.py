"""The Python that runs a case eager and compiled, as the fuzzer ran it.

Reproducers, drafts and Inductor tests all hold the same `definitions` and statements, and differ
only in how they end. Nothing stored reaches them except through `repr`, or as a validated program,
target or setting name.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from dtfuzz.program import source
from dtfuzz.program.graph import GradMode, Program, Setting
from dtfuzz.program.validate import SETTING_KEY
from dtfuzz.report import foreign
from dtfuzz.report.helion_plan import DoesNotFit
from dtfuzz.report.witness import differentiated, relation, witness
from dtfuzz.results.finding import Case, Environment
from dtfuzz.results.switch import EAGERS_DRAWS
from dtfuzz.results.target import INDUCTOR, TargetName
from dtfuzz.results.verdict import DRAWS_AGAIN, Kind, Part
from dtfuzz.store.records import Damaged

AOTI = "aoti"
_UNCONFIRMED = "# Found by type-checking Metal source on another system: not confirmed on a Mac."
_ONES = "torch.ones((), dtype=o.dtype, device=o.device).expand(o.shape)"
_RANDOM = "torch.randn(o.shape, generator=torch.Generator().manual_seed(0)).to(o.device, o.dtype)"
_ONE_THREAD = "torch.set_num_threads(1)  # kernels differ with the number of threads\n"
_LOAD_SETUP = """\
if "dtfuzz_setup" not in sys.modules:  # once in a process
    own = sys.modules["dtfuzz_setup"] = types.ModuleType("dtfuzz_setup")
    own.__file__ = str(Path(__file__).resolve().parent / {!a})
    exec(compile(Path(own.__file__).read_bytes(), own.__file__, "exec"), vars(own))"""


@dataclass(frozen=True)
class Harness:
    """Statements expect `device`. With a witness, `eager` and `compiled` are that one tensor.

    For a missing error, each is the result or else the exception.
    """

    device: str
    imports: tuple[str, ...]  # of packages other than torch, which may be absent
    definitions: str  # the settings, the rest of the case file, and helpers
    undo: tuple[str, ...]  # each a function and its arguments, which take a setting back
    probe: tuple[str, ...]  # fail on a machine that cannot compile anything
    prepare: tuple[str, ...]  # set `eager`; fail where the back end is absent, or declines
    compiled: tuple[str, ...]  # compile, call, and set `compiled`
    runner: str  # the name of the helper that calls a function; empty when none is needed

    def call(self, function: str, inputs: str) -> str:
        return _call(self.runner, function, inputs)


def loading(setup: str | None) -> list[str]:
    """Statements that run the user's own file, given by its path from the script's folder."""
    imports = ["import sys", "import types", "from pathlib import Path"]
    return [*imports, "", _LOAD_SETUP.format(setup)] if setup else []


def portable(environment: Environment) -> tuple[Setting, ...]:
    """The recorded settings that are safe to apply. A string could name a program to run."""
    return tuple(
        (key, value)
        for key, value in environment.settings
        if SETTING_KEY.fullmatch(key) and not isinstance(value, str)
    )


def needs(environment: Environment, has_setup: bool = False) -> str:
    """The options of its campaign that a finding's user must pass again; empty if none."""
    applied, setup = dict(portable(environment)), None if has_setup else environment.setup
    return as_options(setup, [s for s in environment.settings if s[0] not in applied])


def as_options(setup: str | None, settings: Sequence[Setting]) -> str:
    words = [] if setup is None else [f"--setup {setup}"]
    return " ".join(words + [f"--inductor {key}={value}" for key, value in settings])


def harness(case: Case, settings: Sequence[Setting] = ()) -> Harness:
    program, target = case.program, TargetName.parse(case.target).real.kind
    program = replace(program, settings=tuple((dict(program.settings) | dict(settings)).items()))
    run = _run_function(case)
    runner = "run" if run else ""
    helpers, probe, compile_steps = [run], [], []
    eager = [f"eager = {_call(runner, 'fn', 'make_inputs(device)')}"]
    body = source.case_body(program)
    undo = [f'setattr, {owner}, "{key}", {owner}.{key}' for owner, key, _ in program.switches]
    if target.device == "cpu":
        body = _ONE_THREAD + ("\n\n" if body.startswith(("def ", "class ", "@")) else "") + body
        undo.append("torch.set_num_threads, torch.get_num_threads()")
    if target.backend in (INDUCTOR, AOTI):
        op = "exp" if "cos" in program.ops else "cos"  # the bug may be in the program's own op
        probe = [f"torch.compile(lambda x: x.{op}())(torch.ones(2, device=device))  # a test run"]
    imports: list[str] = []
    prepare = ["inputs = make_inputs(device)"]
    if target.backend == "metal-lint":
        target = replace(target, backend=INDUCTOR)
        prepare.append(_UNCONFIRMED)
    if target.backend == AOTI:
        helpers.append(_export_function(case))
        prepare.append("exported = export(inputs)")
        configs = ", inductor_configs=dict(OPTIONS)" if program.options else ""
        compile_steps = [
            f"package = torch._inductor.aoti_compile_and_package(exported{configs})",
            "compiled_fn = torch._inductor.aoti_load_package(package)",
        ]
    elif target.backend == "helion":
        try:
            lines = foreign.helion_source(case.program).splitlines()
        except DoesNotFit as error:
            raise Damaged(f"the program cannot be run on {target}: {error}") from error
        imports = [line for line in lines if line.startswith("import ")]
        helpers.append("\n".join(line for line in lines if line not in imports))
        prepare.append("compiled_fn = compile_fn(fn, inputs)")  # it compiles when first called
    else:
        how = {
            f"dynamic={False if program.dynamic is False else 'DYNAMIC'}": True,
            "fullgraph=True": program.fullgraph,
            "options=OPTIONS": target.backend == INDUCTOR and bool(program.options),
            f'backend="{target.backend}"': target.backend != INDUCTOR,
        }
        given = ", ".join(word for word, on in how.items() if on)
        prepare.append(f"compiled_fn = torch.compile(fn, {given})")
        if program.earlier and not case.judgement.is_overwritten:
            compile_steps = [_earlier_calls(program, runner, "compiled_fn")]
            if program.state:  # which the earlier calls may change
                last = f"eager = {_call(runner, 'fn', 'inputs')}"
                eager = [prepare[0], _earlier_calls(program, runner, "fn"), last]
        elif _is_frozen(program):
            again = "  # a call may overwrite the frozen weights"
            compile_steps = [_call(runner, "compiled_fn", "inputs") + again]
    compile_steps.append(f"compiled = {_call(runner, 'compiled_fn', 'inputs')}")
    if case.judgement.spoils_heap:
        header = "for _ in range(100):  # the allocator may notice the damage only later"
        compile_steps.append(suite(header, [_call(runner, "compiled_fn", "make_inputs(device)")]))
    if case.judgement.kind is Kind.MISSING_ERROR:
        eager, compile_steps = _caught("eager", eager), _caught("compiled", compile_steps)
    steps = tuple(undo), tuple(probe), (*eager, *prepare), tuple(compile_steps)
    return Harness(target.device, tuple(imports), module(body, *helpers), *steps, runner)


def suite(header: str, lines: Iterable[str]) -> str:
    """A compound statement, such as a `def`."""
    return header + "\n" + textwrap.indent("\n".join(lines), source.INDENT)


def module(*parts: str) -> str:
    return "\n\n\n".join(part.strip("\n") for part in parts if part) + "\n"


def _call(runner: str, function: str, inputs: str) -> str:
    return f"{runner}({function}, {inputs})" if runner else f"{function}(*{inputs})"


def _caught(name: str, steps: list[str]) -> list[str]:
    return [suite("try:", steps), suite("except Exception as error:", [f"{name} = error"])]


def _is_frozen(program: Program) -> bool:
    """Its weights are constants, and in eager a second call would give what the first gave."""
    writes = program.state or any(node.written for node in program.nodes)
    return bool(program.captured and program.options.get("freezing") and not writes)


def _earlier_calls(program: Program, runner: str, function: str) -> str:
    if len(program.earlier) == 1:
        return _call(runner, function, "make_earlier_inputs(device)")
    return suite("for earlier in make_earlier_calls(device):", [_call(runner, function, "earlier")])


def _run_function(case: Case) -> str:
    """Returns the witness or, when there is none, every result. Empty if the call does that."""
    program, evidence = case.program, witness(case)
    single, wanted = len(program.outputs) == 1, differentiated(program)
    is_plain = program.grad_mode is GradMode.ENABLED
    f = "f" if is_plain else f"torch.{program.grad_mode}()(f)"
    listed = f"outputs = [{f}(*inputs)]" if single else f"outputs = {f}(*inputs)"
    seeding = ["torch.manual_seed(0)"] if EAGERS_DRAWS in program.settings else []

    def read(part: Part, position: int) -> str:
        if part is Part.OUTPUT:
            return f"outputs[{position}]"
        is_argument = position < len(program.arguments)
        return f"inputs[{position}]" if is_argument else f"fn.{program.observed[position].name}"

    if case.judgement.is_overwritten and program.earlier:
        one = len(program.earlier) == 1
        calls = "[make_earlier_inputs(device)]" if one else "make_earlier_calls(device)"
        lines = [
            "device = next(filter(torch.is_tensor, inputs)).device",
            f"earlier = [{f}(*args) for args in {calls}]",
            f"{f}(*inputs)",
            "return earlier",
        ]
    elif related := relation(case):
        results = [read(*key) for key in related]
        if case.judgement.kind is Kind.ALIAS:
            answer = " == ".join(f"{result}.untyped_storage().data_ptr()" for result in results)
        else:
            answer = "[s for s, n in zip({0}.stride(), {0}.shape) if n > 1]".format(*results)
        lines = [listed, f"return {answer}"]
    elif evidence is not None and evidence.part is Part.INPUT:
        lines = [f"{f}(*inputs)", f"return {read(Part.INPUT, evidence.position)}"]
    elif not wanted if evidence is None else evidence.part is Part.OUTPUT:
        chosen = "" if evidence is None or single else f"[{evidence.position}]"
        if is_plain and not chosen and not seeding:
            return ""
        lines = [f"return {f}(*inputs){chosen}"]
    else:
        leaves = ", ".join(read(Part.INPUT, position) for position in wanted)
        grads = f"torch.autograd.grad(outs, [{leaves}], incoming, materialize_grads=True)"
        lines = [
            listed,
            "outs = [o for o in outputs if o.requires_grad]",
            f"incoming = [{_RANDOM if program.random_incoming_grad else _ONES} for o in outs]",
        ]
        if case.judgement.reason == DRAWS_AGAIN:
            device = TargetName.parse(case.target).device_type
            owner = "torch" if device == "cpu" else f"torch.get_device_module({device!r})"
            state = f"{owner}.get_rng_state()"
            answer = f"return torch.equal(state, {state})  # the backward pass must draw nothing"
            lines += [f"state = {state}", grads, answer]
        elif evidence is None:
            lines += [f"grads = {grads} if outs else ()", "return [*outputs, *grads]"]
        else:
            lines.append(f"return {grads}[{wanted.index(evidence.position)}]")
    return suite("def run(f, inputs):", seeding + lines)


def _export_function(case: Case) -> str:
    program = case.program
    lines, model, shapes = [], "fn", ""
    if not program.captured:
        forward = suite("def forward(self, *args):", ["return fn(*args)"])
        lines, model = [suite("class Model(torch.nn.Module):", [forward]), ""], "Model()"
    if program.dynamic is not False:
        auto = "shapes[x] = dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO)"
        each = suite("for x in filter(torch.is_tensor, inputs):", [auto])
        lines += ["shapes = torch.export.ShapesCollection()", each]
        shapes = ", dynamic_shapes=shapes"
    lines.append(f"return torch.export.export({model}, inputs{shapes})")
    return suite("def export(inputs):", lines)
