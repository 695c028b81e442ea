"""Written by dtfuzz. It needs only torch, pytest and the scripts beside it.

A finding that is still open must fail, and a fixed one must pass. The scripts run one after
another in a child process, which is this file again, so that a crash or a hang costs one test.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import pkgutil
import re
import signal
import subprocess
import sys
import tempfile
import traceback
import types
from collections.abc import Iterator, Mapping
from pathlib import Path

import pytest
from unittest.mock import patch

GONE, PRESENT, CANNOT_RUN = 0, 1, 125  # as `git bisect run` reads them
TIMEOUT = 300  # seconds; a first compile on a cold, busy machine can take over a minute
_LOG_BYTES = 8000  # enough for a traceback
_ASSIGNMENT = re.compile(r"^(torch(?:\.\w+)+)\.(\w+) = ", re.MULTILINE)
# A reproducer has a kernel or two: a pool of compile workers would only cost its start-up.
_SETTINGS = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}


class CannotStart(Exception):
    """The child could not import torch, or the setup file failed."""


def environ_for(python: str) -> dict[str, str]:
    """Our own module paths would put our torch in place of another interpreter's."""
    ours = () if python == sys.executable else ("PYTHONPATH", "PYTHONHOME")
    return {name: value for name, value in os.environ.items() if name not in ours}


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


def _load(path: str, name: str = "") -> types.ModuleType:
    module = types.ModuleType(name or f"dtfuzz_script_{len(sys.modules)}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    exec(compile(Path(path).read_text("utf-8"), path, "exec", dont_inherit=True), vars(module))
    return module


@contextlib.contextmanager
def _keeping_settings(path: str) -> Iterator[None]:
    """What one script sets must not reach the next."""
    import torch

    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        for name, key in _ASSIGNMENT.findall(Path(path).read_text("utf-8")):
            owner = pkgutil.resolve_name(name)
            stack.callback(setattr, owner, key, getattr(owner, key))
        yield


@contextlib.contextmanager
def _without_old_graphs(path: str) -> Iterator[None]:
    """They would hide a patched compiler. A script whose bug needs the caches gets empty ones."""
    import torch._functorch.config
    import torch._inductor.config

    is_needed = "fx_graph_cache" in Path(path).read_text("utf-8")
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, {"TORCHINDUCTOR_CACHE_DIR": folder} if is_needed else {}),
        torch._inductor.config.patch(fx_graph_cache=is_needed),
        torch._functorch.config.patch(enable_autograd_cache=is_needed),
    ):
        yield


def _run_script(path: str) -> int:
    import torch

    torch.compiler.reset()
    try:
        with _keeping_settings(path), _without_old_graphs(path):
            vars(_load(path)).get("main", lambda: None)()  # a draft's script has none
    except SystemExit as stop:
        return stop.code if stop.code in (GONE, CANNOT_RUN) else PRESENT
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        traceback.print_exception(error.with_traceback(frames))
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
            _load(setup, "dtfuzz_setup")
        for number, request in enumerate(requests):
            faulthandler.dump_traceback_later(timeout, exit=True)
            answer = _run_script(request.rstrip("\n")) if number else torch.__version__
            faulthandler.cancel_dump_traceback_later()
            print("answer:", answer, file=answers, flush=True)


def still_open(reason, strict=True):
    return pytest.mark.xfail(reason=reason, raises=AssertionError, strict=strict)


FINDINGS = [
    pytest.param("043da1ef1d", marks=still_open('conv2d, add (fp32) [freezing]: -2.75, not -1.625')),
    pytest.param("04a7825e84", marks=still_open('conv2d, flatten (fp32) [freezing]: an output shares memory with another output only in eager')),
    pytest.param("0557fd8bdb", marks=still_open('mm, mm (fp32) [freezing,cpp.enable_concat_linear]: eager gives strides (2, 1), compiled (4, 1)')),
    pytest.param("05ff56fd41", marks=still_open('softmax_dtype(empty int64, int64): RuntimeError: value cannot be converted to type int64_t without overflow')),
    pytest.param("091efe4372", marks=still_open('hardtanh(fp32, 2, nan) backward: 1.0, not 0.0, at 3.0, 2, nan')),
    pytest.param("0ade254c96", marks=still_open('select, stack (fp32) [pre_grad_fusion_options.normalization_pass,pre_grad_fusion_options.unbind_stack_to_slices_pass]: -0.5, not 0.0')),
    pytest.param("0c1bbc8aef", marks=still_open('F.conv_transpose2d (fp64) [freezing]: RuntimeError: itensor_view_from_dense expects float/bf16/half/int8/fp8 tensor inputDouble')),
    pytest.param("0c816e34ec", marks=still_open('custom_reverse_into, clone, setitem, add (int64): leaves an input 2, not 0')),
    pytest.param("0d43888123", marks=still_open('to(abs(int8), fp32): 128.0, not -128.0, at -128')),
    pytest.param("0d5af8ef39", marks=still_open('clone, chunk, cat.out, custom_bump_both (fp32) [dynamic]: RuntimeError: Expected !size_bytes_is_heap_allocated_ to be true, but got false. (Could this error message be improved? If so, please report an enhancement request to PyTorch.)')),
    pytest.param("0fa0e5393e", marks=still_open('max_all(isclose(fp32, fp32)): CppCompileError: no matching function for call to \u2018max_masked_reduce(at::vec::CPU_CAPABILITY::VecMask<float, 1>&, at::vec::CPU_CAPABILITY::VecMask<int, 1>&, int64_t)\u2019')),
    pytest.param("1512314d2f", marks=still_open("arange, roll, flip, index_fill (fp32) [dynamic]: AttributeError: 'StrictLessThan' object has no attribute 'diff'")),
    pytest.param("1578c136fd", marks=still_open("pow(bool, int arg) [dynamic]: fails to compile: RuntimeError: aten::pow() Expected a value of type 'Tensor' for argument 'exponent' but instead found type 'SymInt'.")),
    pytest.param("163349c052", marks=still_open('item, index, mul (int64, fp32) [scan,fullgraph]: fails to compile: PendingUnbackedSymbolNotFound: Pending unbacked symbols {u2} not in returned outputs (FakeTensor(..., size=(), dtype=torch.int64), FakeTensor(..., size=(2, u3, 2, 2, 2))) .')),
    pytest.param("17a53cec3b", marks=still_open('linspace(-inf, 3.8, fp32): AssertionError: sympy expression is NaN')),
    pytest.param("2019998ea6", marks=still_open('quantized_decomposed.quantize_per_tensor (fp32, int64): returns -20, not -8')),
    pytest.param("2178738ee6", marks=still_open("div, mul, add (fp32): AttributeError: 'float' object has no attribute 'meta'")),
    pytest.param("224a6ee514", marks=still_open('transpose, matmul, div, softmax, to (fp32): eager gives fp16, compiled fp32')),
    pytest.param("2479160f67", marks=still_open('add(bool, bool, 2): crashes: compiled code spoils the heap')),
    pytest.param("2673a50d6a", marks=still_open('log_softmax(einsum(bf16, bf16)): inf, not -3.28833e+09')),
    pytest.param("27e09352a0", marks=still_open('addmv(fp32, fp32, fp32, 1.5, 0.0): nan, not 3.0')),
    pytest.param("2891078f90", marks=still_open('cat, split (fp64, fp32): eager gives fp64, compiled fp32')),
    pytest.param("2ba3a09411", marks=still_open('prod_dtype(fp32, bool): AssertionError: expected reduction_type in ("min", "max", "any", "sum")')),
    pytest.param("2c82f452a4", marks=still_open('copy_(movedim(fp32), clone(fp32)): returns 72.0, not 8.0')),
    pytest.param("2e149eb7d9", marks=still_open('addmm(int64, int64, int64, 2, 1.5): 5, not 4, at 1, 1, 1, 2, 1.5')),
    pytest.param("31a6dc87d1", marks=still_open('soft_margin_loss(bf16, fp32): eager gives bf16, compiled fp32')),
    pytest.param("350302d115", marks=still_open('index, clone, setitem (fp16) [dynamic,second call]: leaves an input 3.0, not 5.0')),
    pytest.param("362a911567", marks=still_open('clone, add_ (bf16) [dynamic,second call]: 3.0, not 2.0')),
    pytest.param("3793f22e71", marks=still_open('cat (uint8, fp32): eager gives fp32, compiled uint8')),
    pytest.param("38977a6ccd", marks=still_open('unique_consecutive (fp32) [fullgraph]: crashes: AssertionError: expected size 5==5, stride 1==5 at dim=0; expected size 5==5, stride 5==1 at dim=2')),
    pytest.param("3ba6623d96", marks=still_open('conv2d, batch_norm, flatten, transpose, Tensor.unflatten, ..., stack (fp32) [efficient_conv_bn_eval_fx_passes]: RuntimeError: stack expects each tensor to be equal size, but got [3, 72, 1] at entry 0 and [3, 48, 1] at entry 1')),
    pytest.param("3eeb0d2654", marks=still_open('index, mul, add_ (fp32): 2.0, not 1.0')),
    pytest.param("3f4551ae8a", marks=still_open('isin(fp32, fp32): False, not True')),
    pytest.param("407ed7c4bf", marks=still_open('floor_divide(-16777217, fp16): scalar not rounded to fp16')),
    pytest.param("425b6e2c53", marks=still_open('logit(fp32) backward: inf, not -inf')),
    pytest.param("43087949a1", marks=still_open('transpose, matmul, div, full, eq, ..., softmax (fp32): 0.0, not 0.25')),
    pytest.param("462fd3c474", marks=still_open('pow(bf16, 0.37): scalar not rounded to bf16')),
    pytest.param("47a2d2c71f", marks=still_open('chunk, reshape, reshape, reshape, stack (fp32) [pre_grad_fusion_options.move_reshape_out_of_split_stack_pass]: ValueError: Cannot view a tensor with shape torch.Size([4, 12, 2]) and strides (24, 1, 12) as a tensor with shape (4, 3, 8)!')),
    pytest.param("47fba3c701", marks=still_open('clone, diagonal, index, setitem (fp32): an output shares memory with another output only in eager')),
    pytest.param("485ad577e5", marks=still_open('detach, custom_bump_both (fp32): leaves an input -1.0, not 0.0')),
    pytest.param("4dd52eed3e", marks=still_open('lerp(0-d bf16, 0-d bf16, 0-d int64): eager gives bf16, compiled fp32')),
    pytest.param("5484d9962d", marks=still_open('add(fp32, full(0.0, fp32)): -0.0, not 0.0, at -0.0, 0.0')),
    pytest.param("57069e796a", marks=still_open('angle.out(fp32) [dynamic]: RuntimeError: /__w/pytorch/pytorch/build/aten/src/ATen/RegisterMeta_0.cpp:5013: SymIntArrayRef expected to contain only concrete integers that are stored inline and can be viewed as an IntArrayRef. Found symbolic SymInt at index 0: s55 in SymIntArrayRef [s55]. This commonly happens when an operator/')),
    pytest.param("58623f3025", marks=still_open('sum_dtype(int64, int8): -128, not 32, at 1')),
    pytest.param("5868b02f2a", marks=still_open('normalize(fp16): scalar not rounded to fp16')),
    pytest.param("59d04ef237", marks=still_open('threshold(uint8, -257, 1.0): no error, where eager says value cannot be converted to type uint8_t without overflow')),
    pytest.param("5ce47dd2df", marks=still_open('foreach_maximum_, custom_bump_both (fp32): leaves an input 2.0, not 1.0')),
    pytest.param("5e4cef76d1", marks=still_open('transpose, matmul, softmax (fp32) [freezing]: eager gives strides (8, 4, 2, 1), compiled (8, 2, 4, 1)')),
    pytest.param("62ce17ffcf", marks=still_open('add_, mul (fp32) backward [functorch.activation_memory_budget]: 2.42734, not -0.0114834')),
    pytest.param("6517a9a33e", marks=still_open('sum_dtype(int8, bool): CppCompileError: no match for \u2018operator|\u2019 (operand types are \u2018at::vec::CPU_CAPABILITY::VecMask<float, 1>\u2019 and \u2018at::vec::CPU_CAPABILITY::VecMask<signed char, 1>\u2019)')),
    pytest.param("65d891d031", marks=still_open('sigmoid, add, sigmoid, mul (fp32) backward [pre_grad_fusion_options.batch_sigmoid.min_fuse_set_size]: 1.81297, not -0.22228')),
    pytest.param("66bed6eb39", marks=still_open('xlogy(fp16, 9007199254740993): scalar not rounded to fp16')),
    pytest.param("679960814b", marks=still_open('pad, conv2d (fp32) backward: AssertionError: expected size 2==2, stride 1==4 at dim=1; expected size 2==2, stride 4==2 at dim=2; expected size 2==2, stride 2==1 at dim=3')),
    pytest.param("6b1f7e6e09", marks=still_open('ldexp(int64, bf16): eager gives bf16, compiled fp32')),
    pytest.param("6dd0544a49", marks=still_open('add_, unfold (fp32): AssertionError: incorrect out shape after application of ViewMeta sequence: (49, 2) (actual) vs (4, 6, 2) (expected)')),
    pytest.param("71942abe1b", marks=still_open('addcdiv(bf16, full(0.5, bf16), full(2.0, bf16), 13.1): scalar rounded to bf16')),
    pytest.param("768f434a11", marks=still_open('addcdiv(bf16, 0-d fp32, int64, 2): eager gives bf16, compiled fp32')),
    pytest.param("7704c6bd7c", marks=still_open('rsub, neg, softmax (bf16, fp32): nan, not 1.0')),
    pytest.param("770a63cafb", marks=still_open('to(frexp_exponent(fp64), fp32): CppCompileError: no matching function for call to \u2018convert<float>(at::vec::CPU_CAPABILITY::VectorizedN<int, 2>&)\u2019')),
    pytest.param("78503c4df1", marks=still_open('avg_pool3d(fp32) backward: gives a gradient of 0.037037, not 0.0833333, at 1.0')),
    pytest.param("7991332a54", marks=still_open('transpose, div, matmul, softmax, to (fp32) backward: RuntimeError: expected scalar type torch.fp32 but found torch.fp16')),
    pytest.param("7bee305360", marks=still_open('chunk, add_ (fp32) [dynamic]: 1.0, not 3.0')),
    pytest.param("7c06fd407f", marks=still_open('F.conv_transpose2d, add (fp32) [freezing]: RuntimeError: The size of tensor a (2) must match the size of tensor b (32) at non-singleton dimension 0')),
    pytest.param("7f03b80e4d", marks=still_open('to(scalar_tensor(int arg, bool), fp32) [dynamic]: 5.0, not 1.0, at 5')),
    pytest.param("81d3f5dc7a", marks=still_open('setitem, clone (fp32, bool): eager gives strides (1, 2), compiled (2, 1)')),
    pytest.param("842d6bcbbb", marks=still_open('huber_loss(bf16, fp32, 1.0): eager gives bf16, compiled fp32')),
    pytest.param("87a42ea084", marks=still_open('select, add_ (fp32): 1.0, not 4.0')),
    pytest.param("8cccf07ffe", marks=still_open('clone, foreach_copy_ (fp32) backward: RuntimeError: derivative for _foreach_copy_ is not implemented')),
    pytest.param("8d983b777e", marks=still_open('floor_divide(fp32, fp32): -0.0, not -1.0, at -2.58845e-30, 7.3787e+19')),
    pytest.param("8dc23c55b8", marks=still_open('index_select(pad_mode(repeat_interleave(fp32)), int64): AssertionError: sympy expression is NaN')),
    pytest.param("8e8ee8e9a8", marks=still_open("flatten, clone, sub_ (fp32): RuntimeError: shape '[16400]' is invalid for input of size 32802")),
    pytest.param("8ea4801993", marks=still_open('F.dropout, F.dropout (fp32) [pre_grad_fusion_options.batch_dropout.min_fuse_set_size]: an output shares memory with an input only in eager')),
    pytest.param("8f94c19c8e", marks=still_open('lerp(uint8, uint8, 0-d fp32): returns 214.25, not 150.25, at 200, 1, 0.25')),
    pytest.param("90320d701a", marks=still_open('to(logical_not(arange(fp32)), fp32): CppCompileError: \u2018struct at::vec::CPU_CAPABILITY::Vectorized<bool>\u2019 has no member named \u2018to\u2019')),
    pytest.param("92507fa6b7", marks=still_open('index, add_ (fp32): RuntimeError: more than one element of the written-to tensor refers to a single memory location')),
    pytest.param("94234f954f", marks=still_open('cat, split, add_ (fp32): returns 2.0, not 1.0')),
    pytest.param("954e756fff", marks=still_open('conv2d, add, index (fp32, int64) [dynamo.capture_scalar_outputs]: returns 1.9375, not 0.0625')),
    pytest.param("984ddf6fb6", marks=still_open('ldexp(bf16, int64): returns 0.0, not 3.38953e+38, at 1.69477e+38, 9007199254740993')),
    pytest.param("989b86f038", marks=still_open('conv2d (fp32) [freezing]: -0.6875, not -0.4375')),
    pytest.param("99da867acb", marks=still_open('_unsafe_view, bmm, div, add, softmax (bf16, fp32): returns -0.271484, not 0.166016')),
    pytest.param("9b881a08c9", marks=still_open('mm, div, mm, div (fp32) [freezing,enable_linear_binary_folding]: -0.458333, not 0.34375')),
    pytest.param("9bca49a860", marks=still_open('reciprocal(var_all(fp16)) backward [emulate-casts]: scalar rounded to fp16')),
    pytest.param("9f3e411325", marks=still_open('max_pool2d(fp32) backward: RuntimeError: index out of bounds: 0 <= tmp10 < 2L')),
    pytest.param("9f599ddd97", marks=still_open('atanh(fp32): 0.0, not -0.0, at -0.0')),
    pytest.param("a0eee45966", marks=still_open('select, add, add_ (fp32): 3.0, not 2.0')),
    pytest.param("a1b140dfb9", marks=still_open('div, amax, sub (fp32): returns 0.0, not -5.0')),
    pytest.param("a20498d5c7", marks=still_open('unfold, add_ (fp32): leaves an input 0.0, not 3.0')),
    pytest.param("a26cd391d9", marks=still_open('batch_norm (fp32): eager gives strides (64, 8, 1), compiled (64, 1, 8)')),
    pytest.param("a2f14835e3", marks=still_open('softmax(div(uint8, 2)): returns 0.0, not 0.999999642')),
    pytest.param("a396926787", marks=still_open("size, add (fp32) [dynamic]: fails to compile: NotImplementedError: argument of type: <class 'torch.fx.node.Node'>")),
    pytest.param("a5575f956f", marks=still_open('to(round(bf16), int64) [emulate-casts]: returns 414, not 412, at 412.0')),
    pytest.param("a66f88f65e", marks=still_open('chunk, reshape, reshape, reshape, reshape, stack (fp32) [pre_grad_fusion_options.move_reshape_out_of_split_stack_pass]: -0.75, not 0.0')),
    pytest.param("a9c8aa5f48", marks=still_open('index_add(bool, int64, bool, 2): CppCompileError: no match for \u2018operator+\u2019 (operand types are \u2018at::vec::CPU_CAPABILITY::VecMask<long int, 2>\u2019 and \u2018at::vec::CPU_CAPABILITY::Vectorized<bool>\u2019)')),
    pytest.param("abdc5d1466", marks=still_open('bitwise_left_shift(bool, 7): RuntimeError: lshift: Expected input tensor to have an integral dtype. Got torch.bool')),
    pytest.param("b1a132da3b", marks=still_open('linspace(2, -2.5, int64): 0, not 1, at 2, -2.5')),
    pytest.param("b453afa371", marks=still_open('sub(to(mul(fp32, 2), int64), amax(to(mul(fp32, 2), int64))): returns -4, not -5')),
    pytest.param("b6b6e366bd", marks=still_open('var(fp32): nan, not 0.0, at -3.83346e+19')),
    pytest.param("b941170982", marks=still_open('index, lt, masked_fill_ (fp32): IndexError: Dimension out of range (expected to be in range of [-1, 0], but got 1)')),
    pytest.param("bb1f0938c6", marks=still_open('sum_dtype(int64, bool): CppCompileError: no matching function for call to \u2018sum_masked_reduce(at::vec::CPU_CAPABILITY::VecMask<float, 1>&, at::vec::CPU_CAPABILITY::VecMask<long int, 2>&, int64_t)\u2019')),
    pytest.param("be910c9c7e", marks=still_open("permute, to, mm, mul (int8, bf16) [freezing]: AssertionError: <class 'torch._inductor.ir.Pointwise'>")),
    pytest.param("bee59a754f", marks=still_open('any(uint8): eager gives uint8, compiled bool')),
    pytest.param("c1d0d9b03e", marks=still_open('sum, index_fill_, index, copy (fp32, int64): an output shares memory with an input only in compiled')),
    pytest.param("c24b3986cd", marks=still_open("nan_to_num, nan_to_num, nan_to_num, stack (fp32) [pre_grad_fusion_options.unbind_stack_to_slices_pass,pre_grad_fusion_options.batch_nan_to_num.min_fuse_set_size]: RuntimeError: shape '[4, 4, 8, 6]' is invalid for input of size 960")),
    pytest.param("c363e65b8e", marks=still_open('conv2d, batch_norm (fp32) [efficient_conv_bn_eval_fx_passes]: eager gives (2, 6, 4, 6), compiled (2, 6, 5, 7)')),
    pytest.param("c58e63ecd0", marks=still_open('custom_bump_both, clone, add_ (fp32): 1.0, not 0.0')),
    pytest.param("cb93bf08d4", marks=still_open('fmod(bf16, 30.7): scalar not rounded to bf16')),
    pytest.param("cd321dfc98", marks=still_open('clamp(bool, int arg, float arg) [dynamic]: eager gives fp32, compiled bool')),
    pytest.param("d073ca2819", marks=still_open('clamp_max(int8, 1000): -24, not 2, at 2, 1000')),
    pytest.param("d308c462f4", marks=still_open('avg_pool2d(fp32) backward: gives a gradient of 0.25, not 1.0, at 1.0')),
    pytest.param("d344a141c1", marks=still_open('split, cat, add_ (fp32): returns 2.0, not 1.0')),
    pytest.param("d41a55d0a9", marks=still_open('amin(uint8): 1, not 30, at 30')),
    pytest.param("d5ec14fb49", marks=still_open('max_values(ge(fp32, bf16)): CppCompileError: no matching function for call to \u2018maximum(const at::vec::CPU_CAPABILITY::VecMask<float, 2>&, const at::vec::CPU_CAPABILITY::VecMask<float, 2>&)\u2019')),
    pytest.param("dcce8b633d", marks=still_open('scatter(full(1.5, fp64), int64, 0.7): returns 0.699999988079071, not 0.7, at 1.5, 0, 0.7')),
    pytest.param("dd6bb00a69", marks=still_open('quantized_decomposed.quantize_per_tensor, quantized_decomposed.dequantize_per_tensor, max_pool2d, quantized_decomposed.quantize_per_tensor (fp32): AssertionError: Expected OrderedSet(range(len(sizes))) == OrderedSet(order)')),
    pytest.param("e0e4587600", marks=still_open('mul (fp32): an output shares memory with an input only in compiled')),
    pytest.param("e4fa9a2485", marks=still_open("transpose, matmul, div, softmax, matmul (fp32) backward: AssertionError: Guard failed on the same frame it was created. This is a bug - please create an issue.Guard fail reason: 5/0: name 'sym_3' is not defined")),
    pytest.param("e65a91859e", marks=still_open('multi_margin_loss(fp32, int64, 1.5): nan, not 0.0')),
    pytest.param("effd77cec4", marks=still_open('pow(fp32, -0.5): inf, not -inf, at -0.0, -0.5')),
    pytest.param("f17f13e5b1", marks=still_open('threshold(int64, -2.5, 2): -2, not 2, at -2, -2.5, 2')),
    pytest.param("f26eb3821e", marks=still_open("index_add(int64, int64, int64, 1.5): RuntimeError: alpha argument of type <class 'float'> cannot be safely cast to type <class 'int'>!")),
    pytest.param("f63e2d09f1", marks=still_open('bucketize (fp64): returns 3, not 2')),
    pytest.param("f6863a014a", marks=still_open('isin(int32, fp32): eager is wrong: True, not False')),
    pytest.param("f805047902", marks=still_open('fmod(angle(fp32), fp32): nan, not 0.0, at 3.14159, 9.18355e-41')),
    pytest.param("f912824054", marks=still_open('clone, cond (fp32, bool): AssertionError: expected size 2==2, stride 1==2 at dim=0; expected size 2==2, stride 2==1 at dim=1')),
    pytest.param("f934fe4d2e", marks=still_open('remainder(fp32, fp32): 16.0, not 6.0, at -2.39577e+08, 10.0')),
    pytest.param("fb7f6c5b30", marks=still_open('conv2d, batch_norm (bf16, fp32) [efficient_conv_bn_eval_fx_passes]: RuntimeError: Input type (c10::BFloat16) and bias type (float) should be the same')),
    pytest.param("fb9ff5ea43", marks=still_open('transpose, cat (fp32): eager gives strides (8, 4, 2, 1), compiled (8, 2, 4, 1)')),
    pytest.param("fe37670f83", marks=still_open('sub_alpha(bf16, bf16, -2.79): scalar not rounded to bf16')),
    pytest.param("fea94aaaa6", marks=still_open('conv2d (fp32) [freezing,layout_optimization]: eager gives strides (18, 9, 3, 1), compiled (18, 1, 6, 2)')),
]


@pytest.fixture(scope="module")
def runner():
    with contextlib.closing(Runner()) as runner:
        runner.ran = False
        yield runner
    if not runner.ran:
        pytest.fail("no finding could run here")


@pytest.mark.parametrize("finding", FINDINGS)
def test_finding(runner, finding):
    script = Path(__file__).with_name(f"{finding}.py").resolve(strict=True)
    code, output = runner.run(script)
    if code == CANNOT_RUN:
        pytest.skip(output.strip().rpartition("\n")[2])
    runner.ran = True
    assert code == GONE, output


if __name__ == "__main__":
    serve()
