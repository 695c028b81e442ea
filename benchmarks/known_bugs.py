"""The real bugs of torch 2.13 on the CPU, and how a source tree's own `check --db` files each.

They are those of seeds/ and tests/checking/deep_cases/, and the files in benchmarks/bugs/, which
dtfuzz was not built from. A hash of the name puts a third aside: tune nothing on those.

`check` reduces and signs a case without looking at the store, and then files it under the first
finding that has one of its signatures. So the signatures are taken once for each source tree, and
serve for every store. Stores are read by plain SQL, so that an earlier release's can be.
"""

import csv
import hashlib
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
SEEDS, DEEP, NEW = ROOT / "seeds", ROOT / "tests/checking/deep_cases", ROOT / "benchmarks/bugs"
BATCH = 8  # files for each `check`, after which what is known is saved


@dataclass(frozen=True)
class Bug:
    path: Path
    target: str = "cpu"

    @property
    def name(self):
        return self.path.stem

    @property
    def is_aside(self):
        return int(hashlib.sha256(self.name.encode()).hexdigest(), 16) % 3 == 0

    @property
    def key(self):
        return digest([self.path], self.target)


def digest(paths, *words):
    parts = [*(path.read_bytes() for path in paths), *map(str.encode, words)]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def bugs():
    found = [Bug(path) for path in sorted(NEW.rglob("*.py"))]
    for folder in (SEEDS, DEEP):
        with (folder / "expected.tsv").open() as file:
            rows = list(csv.DictReader(file, delimiter="\t"))
        found += (
            Bug(folder / row["file"], row.get("target", "cpu"))
            for row in rows
            # That script only tells one of the case files again, as its reporter did.
            if row["verdict_2.13_cpu"] == "bug" and not row["file"].startswith("script_")
        )
    return found


@dataclass(frozen=True)
class Tree:
    """A checkout of dtfuzz, and the interpreter to run it with."""

    source: Path = ROOT
    python: str = sys.executable

    def run(self, *words, statuses=(0,), shows_progress=False):
        environ = os.environ | {"PYTHONPATH": str(self.source.absolute() / "src")}
        command = [self.python, "-m", "dtfuzz", *map(str, words), "--json"]
        errors = None if shows_progress else subprocess.PIPE  # `check` names what is put aside
        done = subprocess.run(
            command, env=environ, stdout=subprocess.PIPE, stderr=errors, text=True
        )
        if done.returncode not in statuses:
            sys.exit(f"dtfuzz {words[0]} exited {done.returncode}\n{(done.stderr or '')[-2000:]}")
        return json.loads(done.stdout)

    @property
    def key(self):
        files = sorted(path for path in (self.source / "src").rglob("*") if path.is_file())
        ask = "from importlib.metadata import version; print(version('torch'))"
        torch = subprocess.check_output([self.python, "-c", ask], text=True)
        return digest([path for path in files if path.suffix != ".pyc"], torch)


def rows(path, query):
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
        db.row_factory = sqlite3.Row
        return db.execute(query).fetchall()


def filings(tree, wanted, cache, workers):
    """For each bug: whether `check` sees it, its remarks, and the cases that it files."""
    known = json.loads(cache.read_text()) if cache.exists() else {}
    for target in dict.fromkeys(bug.target for bug in wanted):
        left = [bug for bug in wanted if bug.target == target and bug.key not in known]
        for start in range(0, len(left), BATCH):
            print(f"filing {len(left) - start} more cases on {target}", file=sys.stderr, flush=True)
            known |= _checked(tree, left[start : start + BATCH], target, workers)
            cache.parent.mkdir(parents=True, exist_ok=True)
            cache.write_text(json.dumps(known, indent=1))
    return {bug: known[bug.key] for bug in wanted}


def _checked(tree, batch, target, workers):
    with tempfile.TemporaryDirectory() as folder:
        flags = ("--target", target, "--workers", workers, "--db", db := Path(folder, "filed.db"))
        results = tree.run("check", *(bug.path for bug in batch), *flags, statuses=(0, 1, 3))
        cases = rows(db, "SELECT * FROM cases JOIN campaigns ON campaigns.id = campaign")
    filed = {}
    for bug in batch:
        own = [r for r in results if Path(r["file"]).stem == bug.name and r["verdict"] == "bug"]
        held = [case for case in cases if case["finding"] in {r["finding"] for r in own}]
        # A program that an earlier file reduced to as well is not stored twice.
        held = [case for case in held if f"{bug.name}.py" in case["arguments"]] or held
        filed[bug.key] = {
            "is_seen": bool(own),
            "remarks": [remark for result in own for remark in result["remarks"]],
            "cases": [
                {key: case[key] for key in ("title", "ops")}
                | {key: json.loads(case["details"]).get(key) for key in ("signatures", "diagnosis")}
                for case in held
            ],
        }
    return filed
