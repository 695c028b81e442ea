"""A real bug of torch 2.13 inside a small AOTInductor model must come back as one op.

python benchmarks/buried_division.py
"""

import json
import sys
import tempfile
from pathlib import Path

from faulty_models import ops_in, python

SCRIPT = """\
import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.bucket = torch.tensor(3)
        self.table = nn.Embedding(16, 32)
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(32, 4, 64, 0.0, batch_first=True) for _ in range(2))
        )

    def forward(self, offsets):
        rows = torch.floor_divide(offsets - 7, self.bucket) % 16
        return self.layers(self.table(rows)).softmax(-1)


offsets = torch.arange(24).view(2, 12)
exported = torch.export.export(Model().eval(), (offsets,))
torch._inductor.aoti_load_package(torch._inductor.aoti_compile_and_package(exported))(offsets)
"""


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "model.py").write_text(SCRIPT)
        flags = ["--out", "out", "--json", "--timeout", "20m"]
        (result,) = json.loads(
            python("-m", "dtfuzz", "check", "model.py", *flags, folder=folder).stdout
        )
        print({key: value for key, value in result.items() if value and key != "evidence"})
        if not result["reproducer"]:
            return 1
        path = folder / result["reproducer"]
        ops, code = ops_in(path), python(path, folder=folder).returncode
    print(f"{ops} op, and the reproducer exits {code}")
    return 0 if (ops, code) == (1, 1) else 1


if __name__ == "__main__":
    sys.exit(main())
