import ast
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from dtfuzz.inputs import runnable
from dtfuzz.program import source
from dtfuzz.program.graph import Role
from dtfuzz.report.harness import harness
from dtfuzz.report.reproducer import render, render_finding
from dtfuzz.results.verdict import SPOILS_HEAP, Kind, bug
from tests.store import samples
from tests.store.samples import ENVIRONMENT, campaign, case, finding, program


def exit_code(tmp_path, script, *flags):
    path = tmp_path / "finding.py"
    path.write_text(script)
    return subprocess.run([sys.executable, *flags, path], capture_output=True).returncode


def test_a_crash_exits_1(tmp_path):
    crashing = render(case()).replace("    return t0", "    __import__('os').abort()")
    assert exit_code(tmp_path, crashing) == 1


def test_a_gpus_script_runs_in_its_own_process_and_exits_1_if_it_hangs(tmp_path):
    script = render(case(target="cuda")).replace('device="cuda"', 'device="cpu"')
    script = re.sub(r"later\(\d+", "later(1", script)
    assert "multiprocessing" not in script
    assert exit_code(tmp_path, script.replace("    return t0", "    while True: pass")) == 1


def test_without_torch_it_exits_125(tmp_path):
    assert exit_code(tmp_path, render(case()), "-I", "-S") == 125


def test_only_settings_that_cannot_name_a_program_are_applied(tmp_path):
    settings = (("cpp.simdlen", 1), ("cpp.cxx", "/bin/evil"), ("a': evil(), 'b", True))
    environment = replace(ENVIRONMENT, setup="patch.py", settings=settings)
    emulating = case(program=replace(program(), emulate_casts=True))
    (recorded,) = campaign(tmp_path / "db", emulating, environment=environment)
    script = render_finding(finding(tmp_path / "db", recorded.finding_id))
    code = ast.unparse(ast.parse(script))
    assert "OPTIONS = {'cpp.simdlen': 1, 'emulate_precision_casts': True}" in code
    assert "options=OPTIONS" in code
    assert "evil" not in code and "patch.py" not in code
    assert "needs its campaign's --setup patch.py --inductor cpp.cxx=/bin/evil" in script


@pytest.mark.parametrize(
    ("target", "call"),
    [
        ("aoti:cpu", "aoti_load_package"),
        ("helion:cuda", "hl.tile"),
        ("metal-lint:mps", "torch.compile(fn, dynamic=False)"),
    ],
)
def test_other_back_ends_are_compiled_their_own_way(target, call):
    tree = ast.parse(
        render(case(target=target, program=replace(program(), dynamic=target[0] == "a")))
    )
    assert call in ast.unparse(tree)
    unguarded = [node.names[0].name for node in tree.body if isinstance(node, ast.Import)]
    assert unguarded == ["multiprocessing" if target.endswith("cpu") else "faulthandler", "sys"]


def test_a_metal_finding_is_compiled_as_it_was_found_and_says_that_it_is_unconfirmed():
    script = render(case(target="metal-lint:mps", program=replace(program(), fullgraph=True)))
    assert "not confirmed on a Mac" in script and 'device="mps"' in script
    assert "torch.compile(fn, dynamic=False, fullgraph=True)" in script


def test_a_simulated_finding_says_so_and_its_script_is_for_the_real_device(tmp_path):
    (recorded,) = campaign(tmp_path / "db", case(target="triton-sim:cuda"))
    script = render_finding(finding(tmp_path / "db", recorded.finding_id))
    assert "is simulated" in script and 'device="cuda"' in script and "backend=" not in script


def test_it_compiles_for_one_thread_as_the_fuzzer_did():
    assert "set_num_threads(1)" in render(case())
    assert "set_num_threads" not in render(case(target="cuda"))


@pytest.mark.parametrize(("settings", "calls"), [((("freezing", True),), 2), ((), 1)])
def test_a_frozen_model_is_called_twice_since_a_call_may_spoil_its_weights(settings, calls):
    plain = program()
    weight = replace(plain.inputs[0], name="c0", role=Role.PARAMETER)
    model = replace(plain, inputs=(*plain.inputs, weight), settings=settings)
    assert render(case(program=model)).count("compiled_fn(*inputs)") == calls


@pytest.mark.parametrize("values", [(1.0,), (1.0, 2.0)])
def test_an_input_is_a_view_in_the_fuzzer_only_if_it_is_one_in_the_script(values):
    tensor = replace(program().inputs[0], shape=(2, 3), values=values)
    written = eval(source.contents(tensor), {"torch": torch, "device": "cpu"})
    assert (runnable.own_values(tensor)._base is None) == (written._base is None)


def test_a_call_that_spoils_the_heap_is_repeated_until_the_allocator_can_notice():
    def calls(reason):
        made = harness(replace(samples.case(), judgement=bug(Kind.CRASH, reason)))
        seen = []
        names = {"compiled_fn": lambda *args: seen.append(args), "make_inputs": lambda _: ()}
        exec("\n".join(made.compiled), names | {"inputs": (), "device": "cpu"})
        return len(seen)

    assert calls(f"compiled code {SPOILS_HEAP}") > 50 > calls("compiled code dies of SIGFPE") == 1
