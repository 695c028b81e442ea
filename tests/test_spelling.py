"""A value as people type it means what the clean one does, in every command."""

from pathlib import Path

import pytest

from dtfuzz import spelling
from dtfuzz.dtypes import DType
from dtfuzz.errors import UserError
from dtfuzz.ops import CATALOGUE
from dtfuzz.program.names import dtype_named, resolve
from dtfuzz.program.scope import make_scope
from dtfuzz.results.target import TargetName
from tests.cli.invoke import dtfuzz
from tests.store.samples import campaign, case

DURATIONS = {
    90: ("90", "90s", "1.5m", "1m30s", "30s1m", " 90 Seconds "),
    600: ("10min", "10 mins", "10 minutes"),
    1800: (".5h", "0.5 hr"),
    5400: ("1h30m", "1h 30m", "1 hour, 30 min"),
    7200: ("2 h", "2hr", "2H", "2.h"),
    172800: ("2d", "2 days"),
}


@pytest.mark.parametrize("seconds", DURATIONS)
def test_durations(seconds):
    assert set(map(spelling.duration, DURATIONS[seconds])) == {seconds}


@pytest.mark.parametrize(
    "text", ["", "0", "-5m", "10x", "m", "nan", "1e9", "9" * 400, "1:30", "1h30", "5ms", "1mo"]
)
def test_a_bad_or_ambiguous_duration_is_refused(text):
    with pytest.raises(UserError, match="duration"):
        spelling.duration(text)


def test_dtypes_go_by_every_name_that_torch_has_for_them():
    import torch

    ours = {getattr(torch, dtype.torch_name): dtype for dtype in DType}
    named = {name: d for name, d in vars(torch).items() if isinstance(d, torch.dtype) and d in ours}
    assert {"double", "long", "float32"} <= named.keys()
    for name, dtype in named.items():
        spellings = (name, f"torch.{name}", name.upper(), ours[dtype].upper())
        assert set(map(dtype_named, spellings)) == {ours[dtype]}
    assert [dtype_named(name) for name in ("f32", "i64", "u8")] == ["fp32", "int64", "uint8"]


def test_ops_go_by_their_names_in_torch():
    for name in ("ADD", "torch.add", "aten.add", "aten::add", "torch.ops.aten.add_.Tensor"):
        assert resolve([name]) == ("add",)
    assert resolve(["F.gelu", "torch.nn.functional.gelu", "Tensor.mul_"]) == ("gelu", "mul")
    assert all(op in resolve([op]) for op in CATALOGUE)
    with pytest.raises(UserError, match="did you mean remainder"):
        resolve(["aten.remaindr"])
    with pytest.raises(UserError, match="no op"):
        resolve(["mylib.add"])


def test_narrowing_flags():
    typed = ["aten.add, torch.mul"], ["Division"], ["BF16 double,"], ["Emulate_Casts"], ["OPS"]
    clean = ["add", "mul"], ["division"], ["bf16,fp64"], ["emulate-casts"], ["ops"]
    assert make_scope(*typed) == make_scope(*clean)


def test_targets_ignore_case_but_for_a_users_own_back_end():
    typed = ("CPU", " CUDA:1 ", "AOTI:cpu", "Inductor:CPU", "MyBackend:CPU")
    clean = ["cpu", "cuda:1", "aoti:cpu", "cpu", "MyBackend:cpu"]
    assert [str(TargetName.parse(name)) for name in typed] == clean


def test_a_tilde_is_the_home_folder_in_every_path(tmp_path, monkeypatch):
    home, here = tmp_path / "home", tmp_path / "here"
    home.mkdir(), here.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(here)
    (recorded,) = campaign(home / "x.db", case())
    monkeypatch.setenv("DTFUZZ_DB", "~/x.db")
    for command in (
        "status --db=~/x.db",
        f"triage --db ~/x.db show {recorded.finding_id}",
        "corpus list",
        "export ~/out",
        "merge ~/x.db --db ~/y.db",
    ):
        assert dtfuzz(*command.split()).code == 0, command
    assert (home / "out").is_dir() and (home / "y.db").exists() and not list(Path().iterdir())
