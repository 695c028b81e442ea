"""Which of torch's OpInfo entries that take bf16 on the CPU the catalogue never calls."""

import re
import textwrap

import torch
from torch.testing._internal.common_methods_invocations import op_db

from dtfuzz.ops import CATALOGUE

called = {name for op in CATALOGUE.values() for name in re.findall(r"(\w+)\(", op.template)}
entries = [info for info in op_db if torch.bfloat16 in info.supported_dtypes("cpu")]
missing = [
    info
    for info in entries
    if called.isdisjoint(
        n.rpartition(".")[2] for n in (info.name, *(a.name for a in info.aliases or ()))
    )
]
print(f"{len(entries) - len(missing)} of {len(entries)} entries are called. The rest:")
print(
    textwrap.fill(" ".join(sorted({i.name.removeprefix("nn.functional.") for i in missing})), 100)
)
