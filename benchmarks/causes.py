"""Plant 30 faults together, and see that each gets one finding, which names the right culprit.

No campaign is run. Each fault comes with two programs that trigger it, in other dtypes, shapes or
surroundings. They are run on a campaign's input sets, and their hits take a campaign's path to a
store, in shuffled jobs. A fault's first hit is reduced in full, as an audit would; its second may
be attributed. A finding belongs to the fault whose program led to it, so a reduction that slips to
another fault, or to a real bug, counts against the score.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import astuple, replace
from pathlib import Path

from dtfuzz.campaign.importing import import_cases
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Setup
from dtfuzz.results.outcome import KnownFindings
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.store.writer import CampaignWriter
from dtfuzz.workers.jobs import FuzzJob, ReduceJob
from dtfuzz.workers.worker import Worker

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.figures import report

JOB = 10  # hits
# A fault, its culprit, and its programs: the dtype of x and y (16 by 16), then the function's body.
TABLE = """
int64_through_double | lowering aten.abs | int64 x.abs() | int64 (x + y).abs()
four_ulps_in_bf16 | lowering aten.atan | bfloat16 x.atan() | bfloat16 x.t().atan() * 2
wrong_tail_lane | lowering aten.asin | float32 x[:, :11].asin() | float64 (x[:, :13] / 5).asin()
stays_fp32 | lowering aten.log10 | bfloat16 x.log10() | float16 x.log10()
segfault | lowering aten.lgamma | float32 x.lgamma() | int64 x.lgamma()
bad_cpp | lowering aten.acos | float32 x.acos() | float64 (x * y).acos()
lowering_raises | lowering aten.log2 | float32 x.log2() | int32 x.log2()
drops_nan | lowering aten.minimum | float32 x.minimum(y) | float64 x.minimum(y)
broadcast_minimum_is_maximum | lowering aten.minimum | float32 x.minimum(y[0])
    | float32 (x + 1).minimum(y[1, :1])
rounds_half_up | lowering aten.round | float32 x.round() | bfloat16 x.round()
reduction_skips_an_element | lowering aten.amin | float32 x.amin(0) | int64 x.amin(1)
fused_input_is_doubled | lowering aten.acosh | float32 x.exp().acosh() | float64 (x + y).acosh()
integer_remainder_truncates | lowering aten.remainder | int64 x % 3 | int32 x % (y|1)
squares_overflow | lowering aten.hypot | float32 x.hypot(y) | float64 x.hypot(y)
int8_sum_is_one_too_many | lowering aten.sum | int8 x.sum(0) | int8 x.sum()
uint8_argmax_is_argmin | lowering aten.argmax | uint8 x.argmax(1) | uint8 x.argmax()
floor_division_truncates | lowering aten.div | int64 x.div(3, rounding_mode="floor") | int64 x // 5
truncating_division_drops_the_sign | lowering aten.div | int64 x.div(3, rounding_mode="trunc")
    | int64 x.div(y|1, rounding_mode="trunc")
emulated_sine_is_scaled | lowering aten.sin | bfloat16 x.sin() | float16 x.sin() + y
emulated_cosine_is_scaled | lowering aten.cos | bfloat16 x.cos() | float16 (x * 2).cos()
vector_erf_is_tanh | lowering aten.erf | float32 x.erf() | float32 F.gelu(x)
wrong_gradient | decomposition aten.mish_backward | float32 F.mish(x) | float64 F.mish(x) * y
wrong_diagonal | decomposition aten.triu | float32 x.triu() | int64 x.triu(1)
root_of_a_square_is_its_base | pattern cancel_root | float32 (x * x).sqrt() + 1
    | float64 t = x + y; (t * t).sqrt() * 2
two_flips_cancel_whatever_their_dims | post-grad post_grad_custom_pre_pass
    | float32 x.flip(0).flip(1) + 1 | int64 (x.flip(1).flip(0) * y).sum(0)
slices_of_one_shape_are_merged | joint joint_custom_post_pass | float32 x[:8] + x[8:]
    | int64 t = x + y; t[:, :3] * t[:, 5:8]
returned_clone_is_removed | joint remove_noop_ops | float32 t = x * 2; t, t.clone()
    | int64 t = x + y; t.t(), t.clone()
reinplacing_ignores_later_readers | post-grad reinplace_inplaceable_ops_core
    | float32 t = x * 2; t.index_put((torch.arange(2),), y[:2]), t
    | float32 t = x @ y; t.slice_scatter(y[:1], 0, 0, 1), t
a_reader_fuses_whatever_its_index | scheduler fusion | float32 t = x.exp(); t, t.flip(0, 1) + x
    | float64 t = (x * y).tanh(); t, t.flip(0, 1) * y
a_buffer_is_updated_in_place_whatever_its_index | memory in-place buffers
    | float32 (x @ y).flip(0, 1) * 2 | float64 y + (y @ x).flip(0, 1)
"""
CASE = """
import torch
import torch.nn.functional as F

def fn(x, y):
    {body}

def make_inputs(device):
    values = torch.randint({low}, 5, (2, 16, 16), generator=torch.Generator().manual_seed(0))
    return tuple(v.to(device, torch.{dtype}, copy=True).requires_grad_({learns}) for v in values)
"""
SETUP = """
import sys
sys.path.insert(0, {root!r})
from tests.faults import paired, planted, structural
for name in {names!r}:
    (structural.FAULTS.get(name) or planted.FAULTS[name].plant)()
"""


def rows():
    for line in TABLE.replace("\n    |", " |").strip().splitlines():
        name, culprit, *programs = line.split(" | ")
        yield name, tuple(culprit.split(" ", 1)), programs


def programs_of(table, folder):
    """For each fault, its two programs."""
    paths = []
    for name, _, texts in table:
        for n, text in enumerate(texts):
            dtype, _, body = text.partition(" ")
            *statements, result = body.split("; ")
            body = "; ".join([*statements, f"return {result}"])
            low, learns = 0 if dtype == "uint8" else -4, name == "wrong_gradient"
            paths.append(folder / f"{name}-{n}.py")
            paths[-1].write_text(CASE.format(body=body, dtype=dtype, low=low, learns=learns))
    programs = defaultdict(list)
    for imported in import_cases(paths):
        assert imported.program, (imported.path.name, imported.error)
        name = imported.path.stem.partition("-")[0]
        program = replace(imported.program, emulate_casts=name.startswith("emulated"))
        programs[name].append(program)
    return programs


class Score:
    def __init__(self):
        self.findings = defaultdict(set)  # by fault
        self.culprits = {}  # by finding
        self.ids = {}  # by signature
        self.cpu = Counter()
        self.silent, self.presumed = [], []

    def file(self, worker, writer, programs, in_full):
        """`programs` are by fault."""
        names = list(programs)
        fuzzed = worker.run(
            FuzzJob(tuple(ProgramRequest(0, p, verbatim=True) for p in programs.values()))
        )
        hits = {graph.order: graph.hits[0] for graph in fuzzed.graphs if graph.hits}
        self.silent += [name for n, name in enumerate(names) if n not in hits]
        thorough = frozenset(hits if in_full else ())
        reduced = worker.run(
            ReduceJob(tuple(hits.items()), thorough, KnownFindings(*writer.knowledge()))
        )
        self.cpu.update(fuzzed.cpu_seconds)
        self.cpu.update(reduced.cpu_seconds)
        for resolution in reduced.resolutions:
            name = names[resolution.hit_id]
            self.presumed += [name] if resolution.misattributed else []
            for case, triggers in resolution.cases:
                finding = writer.record_case(case, triggers).finding_id
                self.findings[name].add(finding)
                self.ids = dict.fromkeys(case.signatures, finding) | self.ids
                if case.diagnosis:
                    self.culprits.setdefault(finding, astuple(case.diagnosis.culprit))
                print(f"{name}: {finding} {case.title}\n    {case.diagnosis}", flush=True)
            for signature in resolution.attributed:
                self.findings[name].add(self.ids[signature])
                print(f"{name}: {self.ids[signature]} by attribution", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", help="feed only these faults' programs")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    root, score = str(Path(__file__).parents[1]), Score()
    setup = Setup("faults.py", SETUP.format(root=root, names=[name for name, *_ in rows()]))
    table = [row for row in rows() if row[0] in args.faults or not args.faults]
    random.Random(args.seed).shuffle(table)
    config = WorkerConfig(("cpu",), make_scope(), setup=setup, coverage=False)
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Worker(config, 0)) as worker,
        CampaignWriter(Path(folder, "causes.db")) as writer,
    ):
        programs = programs_of(table, Path(folder))
        writer.begin(args.seed, {}, worker.start().environment)
        for n in (0, 1):
            for start in range(0, len(table), JOB):
                batch = {name: programs[name][n] for name, *_ in table[start : start + JOB]}
                score.file(worker, writer, batch, in_full=n == 0)

    found = {name: ids for name, ids in score.findings.items() if ids}
    owners = Counter(finding for ids in found.values() for finding in ids)
    shared = [name for name, ids in found.items() if any(owners[finding] > 1 for finding in ids)]
    wrong = [
        name
        for name, culprit, _ in table
        if {score.culprits.get(finding) for finding in found.get(name, ())} != {culprit}
    ]
    print(f"programs with no hit: {score.silent}")
    print(f"split into several findings: {[n for n, ids in found.items() if len(ids) > 1]}")
    print(f"sharing a finding: {shared}")
    print(f"with a finding that names another culprit: {wrong}")
    print(f"taken for another fault until a hit is audited: {score.presumed}")
    print("CPU-seconds:", {phase: round(seconds) for phase, seconds in score.cpu.items()})
    return report(
        {
            "faults found": len(found),
            "findings a fault": len(owners) / max(len(found), 1),
            "faults that share a finding": len(shared),
            "right culprits": len(table) - len(wrong),
        }
    )


if __name__ == "__main__":
    sys.exit(main())
