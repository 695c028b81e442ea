"""Real kernels of Inductor (torch 2.11, 2.13) and Helion 1.6.1, in a folder for each cause."""

from pathlib import Path

import pytest

from dtfuzz.kernels.features import features
from dtfuzz.kernels.signature import canonical_kernel, canonical_message

FIXTURES = Path(__file__).parent / "fixtures"
GROUPS = {d.name: [f.read_text() for f in sorted(d.iterdir())] for d in FIXTURES.iterdir()}


def test_kernels_share_a_form_just_when_they_share_a_cause():
    forms = [{canonical_kernel([source]) for source in sources} for sources in GROUPS.values()]
    assert all(len(form) == 1 and None not in form for form in forms)
    assert len(set().union(*forms)) == len(GROUPS) >= 10


def test_a_triton_kernel_keeps_only_its_primitives_and_dtypes():
    source = GROUPS["triton-floor_divide"][0]
    assert canonical_kernel([source]).splitlines() == [
        "(_ / _) <- load, load",
        "libdevice.floor(_) <- (_ / _)",
        "load fp32 <- ",
        "store fp32 <- libdevice.floor(_)",
    ]
    assert canonical_kernel([source.replace("*fp32", "*fp64")]) != canonical_kernel([source])


def test_a_helion_kernel_loses_its_names_addresses_and_padding():
    assert canonical_kernel(GROUPS["helion-fmod"]).splitlines() == [
        "cast ? to fp32 <- load",
        "cast fp32 to bf16 <- libdevice.fmod(_, _)",
        "libdevice.fmod(_, _) <- cast, cast",
        "load ? <- ",
        "store ? <- cast",
    ]
    found = features(GROUPS["helion-softmax"])
    assert "_ - _ => libdevice.exp(_)" in found and not any("where" in name for name in found)
    assert canonical_kernel(["def _helion_kernel(:"]) is None


def test_features_tell_a_vector_loop_from_its_masked_tail():
    found = features(GROUPS["cpp-fmod"][:1])
    assert {"_.fmod(_) @fp32 vector", "_.fmod(_) @fp32 masked", "load => _.fmod(_)"} <= found


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("cannot be converted to type c10::Half", "cannot be converted to type int8_t"),
        ("RuntimeError: lshift: Expected an int", "RuntimeError: rshift: Expected an int"),
        ("expected size 3==17, stride [1, 2]", "expected size 32==1, stride [4]"),
        ("n.args[0]=empty, placeholders={arg1_1}", "n.args[0]=permute, placeholders={a, b}"),
        ("no call to 'convert<float>(int&)'", "no call to 'convert<int64_t, 2, int, 1>(int&)'"),
        ("KeyError: (triton.language.bfloat16)", "KeyError: (tl.float16, triton.language.float16)"),
        ("of Relational: s4*s40 < s4", "of Relational: 2*s4*(u0 + 3) < s17"),
        ("a 'Tensor' for argument 'self' but", "a 'Tensor' for argument 'exponent' but"),
        ("no match for 'operator&' here", "no match for 'operator|' here"),
    ],
)
def test_messages_that_differ_only_in_their_particulars_are_one(one, other):
    assert canonical_message(one) == canonical_message(other) != canonical_message("no such op")
