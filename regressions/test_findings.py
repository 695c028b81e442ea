"""Written by dtfuzz. It needs only torch, pytest and the scripts beside it.

A finding that is still open must fail, and a fixed one must pass. The scripts run one after
another in a child process, which is this file again, so that a crash or a hang costs one test.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import subprocess
import sys
import tempfile
import traceback
import types
from collections.abc import Mapping
from pathlib import Path

import pytest

GONE, PRESENT, CANNOT_RUN = 0, 1, 125  # as `git bisect run` reads them
TIMEOUT = 300  # seconds; a first compile on a cold, busy machine can take over a minute
_LOG_BYTES = 8000  # enough for a traceback
_SETTINGS = {
    # Graph caches would hide a patched compiler.
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
    # A reproducer has a kernel or two: a pool of compile workers would only cost its start-up.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}


class CannotStart(Exception):
    """The child could not import torch, or the setup file failed."""


class Runner:
    """A crash or a hang costs one script: the next gets a new child."""

    def __init__(
        self,
        python: str = sys.executable,
        program: str = __file__,
        setup: str = "",
        timeout: float = TIMEOUT,
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        self._command = [python, "-u", program, str(timeout), setup]
        self._environ = {**environ, **_SETTINGS}
        self._child: subprocess.Popen[str] | None = None
        self._resources = contextlib.ExitStack()
        self._version = ""

    def start(self) -> str:
        """Returns torch's version."""
        if self._child is None:
            self._log = self._resources.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            self._child = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=self._environ,
                encoding="utf-8",
                errors="surrogateescape",
                start_new_session=True,
            )
            self._version = self._ask("version")
            if not self._version:
                self._child.wait()  # the traceback comes after the pipe has closed
                output = self._output()
                self.close()
                raise CannotStart(output)
        return self._version

    def run(self, script: Path) -> tuple[int, str]:
        """The code that `python script` would exit with, and what it printed."""
        was_used = self._child is not None
        self.start()
        assert self._child is not None
        answer = self._ask(str(script))
        if answer:
            return int(answer), self._output()
        status, output = self._child.wait(), self._output()
        self.close()
        if status == -signal.SIGKILL:
            return CANNOT_RUN, f"{output}\nkilled from outside, perhaps for lack of memory"
        if status < 0 and was_used:
            return self.run(script)  # an earlier script's kernel may have spoilt the process
        return PRESENT, output

    def close(self) -> None:
        if self._child is not None:
            # The whole group, so that no C++ compiler is left running.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.communicate()
            self._child = None
        self._resources.close()

    def _ask(self, request: str) -> str:
        """Empty if the child has died."""
        assert self._child and self._child.stdin and self._child.stdout
        with contextlib.suppress(BrokenPipeError):
            print(request, file=self._child.stdin, flush=True)
        for line in self._child.stdout:
            # Whatever else is there was printed while the interpreter started.
            _, is_answer, answer = line.partition("answer: ")
            if is_answer:
                return str(answer).strip()
        return ""

    def _output(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_BYTES))
        output = self._log.read().decode(errors="replace")
        self._log.seek(0)  # the child writes at this same offset
        self._log.truncate()
        return output


def _load(path: str) -> types.ModuleType:
    module = types.ModuleType(f"dtfuzz_script_{len(sys.modules)}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    exec(compile(Path(path).read_text("utf-8"), path, "exec", dont_inherit=True), vars(module))
    return module


def _run_script(path: str) -> int:
    import torch

    torch.compiler.reset()
    try:
        _load(path).main()
    except SystemExit as stop:
        return stop.code if stop.code in (GONE, CANNOT_RUN) else PRESENT
    except Exception:
        traceback.print_exc()
        if torch.cuda.is_initialized() or torch.xpu.is_initialized():
            os._exit(PRESENT)  # the error may have poisoned the device's context
        return PRESENT
    return GONE


def serve() -> None:
    timeout, setup = float(sys.argv[1]), sys.argv[2]
    with os.fdopen(os.dup(0), encoding="utf-8") as requests, os.fdopen(os.dup(1), "w") as answers:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        faulthandler.enable()
        # This watchdog is a C thread, so it also ends a kernel that spins while holding the GIL.
        faulthandler.dump_traceback_later(max(timeout, TIMEOUT), exit=True)
        import torch

        if setup:
            _load(setup)
        for number, request in enumerate(requests):
            faulthandler.dump_traceback_later(timeout, exit=True)
            answer = _run_script(request.rstrip("\n")) if number else torch.__version__
            faulthandler.cancel_dump_traceback_later()
            print("answer:", answer, file=answers, flush=True)


def still_open(reason, strict=True):
    return pytest.mark.xfail(reason=reason, raises=AssertionError, strict=strict)


FINDINGS = [
    pytest.param("05ff56fd41", marks=still_open('lerp(full(1.5, fp16), full(1.5, fp16), 2147483647): RuntimeError: value cannot be converted to type c10::Half without overflow')),
    pytest.param("0d43888123", marks=still_open('to(abs(int8), fp32): 128.0, not -128.0, at -128')),
    pytest.param("10b4264d23", marks=still_open('ldexp(int64, fp64): eager gives fp64, compiled fp32')),
    pytest.param("293ad956eb", marks=still_open('angle.out(fp32) [dynamic]: RuntimeError: /__w/pytorch/pytorch/build/aten/src/ATen/RegisterMeta_0.cpp:5013: SymIntArrayRef expected to contain only concrete integers that are stored inline and can be viewed as an IntArrayRef. Found symbolic SymInt at index 0: s4 in SymIntArrayRef [s4]. This commonly happens when an operator/ke')),
    pytest.param("2a7813e14d", marks=still_open('lerp(int8, int8, 0-d fp32): -33.5, not -97.5, at -65, 65, -0.25')),
    pytest.param("2ba3a09411", marks=still_open('prod_dtype(fp32, bool): AssertionError: expected reduction_type in ("min", "max", "any", "sum")')),
    pytest.param("2d1a5589ac", marks=still_open('softmin(rsub(bf16, 0-d fp32)); argsort(rsub(bf16, 0-d fp32)): nan, not 1.0')),
    pytest.param("31a6dc87d1", marks=still_open('soft_margin_loss(bf16, fp32): eager gives bf16, compiled fp32')),
    pytest.param("3f4551ae8a", marks=still_open('isin(fp32, fp32): False, not True')),
    pytest.param("407ed7c4bf", marks=still_open('floor_divide(-16777217, fp16): scalar not rounded to fp16')),
    pytest.param("462fd3c474", marks=still_open('pow(bf16, 0.37): scalar not rounded to bf16')),
    pytest.param("4c390dad61", marks=still_open('div_trunc(1.46, bf16): scalar not rounded to bf16')),
    pytest.param("5484d9962d", marks=still_open('add(fp32, full(0.0, fp32)): -0.0, not 0.0, at -0.0, 0.0')),
    pytest.param("59d04ef237", marks=still_open('masked_fill(bf16, bool, -1e+39): no error, where eager says value cannot be converted to type c10::BFloat16 without overflow')),
    pytest.param("6517a9a33e", marks=still_open('sum_dtype(fp32, bool): CppCompileError: no match for \u2018operator+\u2019 (operand types are \u2018at::vec::CPU_CAPABILITY::VecMask<float, 1>\u2019 and \u2018at::vec::CPU_CAPABILITY::VecMask<float, 1>\u2019)')),
    pytest.param("66bed6eb39", marks=still_open('xlogy(fp16, 9007199254740993): scalar not rounded to fp16')),
    pytest.param("770a63cafb", marks=still_open('to(frexp_exponent(fp64), fp32): CppCompileError: no matching function for call to \u2018convert<float>(at::vec::CPU_CAPABILITY::VectorizedN<int, 2>&)\u2019')),
    pytest.param("8d983b777e", marks=still_open('div_floor(int64, fp32): 5000.0, not 4999.0, at 5, 0.001')),
    pytest.param("8eff8159c2", marks=still_open('to(scalar_tensor(int arg, bool), fp32) [dynamic]: 5.0, not 1.0, at 5')),
    pytest.param("90320d701a", marks=still_open('to(logical_not(arange(fp32)), fp32): CppCompileError: \u2018struct at::vec::CPU_CAPABILITY::Vectorized<bool>\u2019 has no member named \u2018to\u2019')),
    pytest.param("91d627ebbb", marks=still_open('index_add(fp16, int64, fp16, -2.21): inf, not 39680.0')),
    pytest.param("9d85da880c", marks=still_open('linspace(-inf, 2, fp32): AssertionError: sympy expression is NaN')),
    pytest.param("9f599ddd97", marks=still_open('atanh(fp32): 0.0, not -0.0, at -0.0')),
    pytest.param("b1a132da3b", marks=still_open('linspace(-2, 1.5, int64): 0, not -1, at -2, 1.5')),
    pytest.param("b83a5e77db", marks=still_open('bitwise_left_shift(int64, bool): RuntimeError: lshift: Expected shift value to have an integral dtype. Got torch.bool')),
    pytest.param("bb1f0938c6", marks=still_open('sum_dtype(int64, bool): CppCompileError: no matching function for call to \u2018sum_masked_reduce(at::vec::CPU_CAPABILITY::VecMask<float, 1>&, at::vec::CPU_CAPABILITY::VecMask<long int, 2>&, int64_t)\u2019')),
    pytest.param("bee59a754f", marks=still_open('any(uint8): eager gives uint8, compiled bool')),
    pytest.param("cb93bf08d4", marks=still_open('fmod(bf16, 5.8): scalar not rounded to bf16')),
    pytest.param("d073ca2819", marks=still_open('clamp_max(int8, 1000): -24, not 2, at 2, 1000')),
    pytest.param("d3d6be9adf", marks=still_open('sum_dtype(fp32, int8): 64, not 16, at 1.0')),
    pytest.param("e65a91859e", marks=still_open('multi_margin_loss(fp32, int64, 2) [autocast]: nan, not 1.44238')),
    pytest.param("effd77cec4", marks=still_open('pow(fp32, -0.5): inf, not -inf, at -0.0, -0.5')),
    pytest.param("f17f13e5b1", marks=still_open('threshold(int64, -2.5, 2): -2, not 2, at -2, -2.5, 2')),
    pytest.param("f26eb3821e", marks=still_open("index_add(int64, int64, int64, 3.0): RuntimeError: alpha argument of type <class 'float'> cannot be safely cast to type <class 'int'>!")),
    pytest.param("f805047902", marks=still_open('fmod(angle(fp32), fp32): nan, not 0.0, at 3.14159, 9.18355e-41')),
    pytest.param("f934fe4d2e", marks=still_open('remainder(fp32, fp32): -0.402344, not -0.401855, at -32768.0, -0.577637')),
    pytest.param("fe37670f83", marks=still_open('sub_alpha(bf16, bf16, -2.46): scalar not rounded to bf16')),
]


@pytest.fixture(scope="module")
def runner():
    with contextlib.closing(Runner()) as runner:
        yield runner


@pytest.mark.parametrize("finding", FINDINGS)
def test_finding(runner, finding):
    script = Path(__file__).with_name(f"{finding}.py").resolve(strict=True)
    code, output = runner.run(script)
    if code == CANNOT_RUN:
        pytest.skip(output.strip().rpartition("\n")[2])
    assert code == GONE, output


if __name__ == "__main__":
    serve()
