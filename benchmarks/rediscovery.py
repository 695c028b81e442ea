"""How many real bugs of torch 2.13 a campaign, or the sweep, finds without being given them.

A bug is found if `check --db` files its case under a finding of the campaign. Each match is printed
with both titles, to be read, and with the time at which the campaign filed it. A bug that is missed

- was not noticed, if `check` passes even its own case;
- could not be expressed, if `check` makes no failing program of it, or it needs another target;
- was not triggered otherwise. Its hit may also be waiting in the backlog, or be filed apart.

The bugs that are put aside are only counted, unless `--reveal` is given.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path
from statistics import median_high

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.figures import report
from benchmarks.known_bugs import ROOT, SEEDS, Tree, bugs, filings, rows

UNEXPRESSED, UNTRIGGERED, UNNOTICED = "could not be expressed", "not triggered", "not noticed"
_OWNERS = """
    SELECT s.signature, f.id, f.title, (
        SELECT total(min(coalesce(ended, updated), f.first_seen) - started)
        FROM campaigns WHERE started < f.first_seen
    ) AS seconds
    FROM signatures s JOIN findings own ON own.id = s.finding
    JOIN findings f ON f.id = coalesce(own.duplicate_of, own.id)
"""


def owners_in(db):
    """The finding that has each signature, and how long the store's runs took to file it."""
    return {row["signature"]: row for row in rows(db, _OWNERS)}


def match(filing, owners):
    """The first of a bug's cases that belongs to a finding, and that finding."""
    pairs = ((c, owners[s]) for c in filing["cases"] for s in c["signatures"] if s in owners)
    return next(pairs, None)


def why_missed(bug, filing):
    if not filing["is_seen"]:
        return UNNOTICED
    if not filing["cases"] or bug.target != "cpu":
        return UNEXPRESSED
    return UNTRIGGERED


def score(filed, owners, reveals):
    """Print each bug's fate. Gives the seconds to each bug that is found."""
    found, misses = {}, Counter()
    for bug, filing in filed.items():
        if matched := match(filing, owners):
            case, finding = matched
            found[bug] = finding["seconds"]
            lines = [f"found after {found[bug]:.0f} s", case["title"], finding["title"]]
        else:
            misses[bug.is_aside, why := why_missed(bug, filing)] += 1
            titles = [case["title"] for case in filing["cases"]]
            lines = [f"MISSED, {why}", *(titles or filing["remarks"])]
        if reveals or not bug.is_aside:
            print(f"{bug.name}: {lines[0]}", *(line[:150] for line in lines[1:]), sep="\n    ")
    for (is_aside, why), count in sorted(misses.items()):
        print(f"{'put aside' if is_aside else 'open'}, {why}: {count}")
    return found


def race_between(first, second):
    """Compare two stores' times on the bugs that both found."""
    both = first.keys() & second.keys()
    print(f"the other store found {len(second)}; both found {len(both)}")
    ratios = [first[bug] / max(second[bug], 1) for bug in both]
    return {"median time over the other store's": median_high(ratios)} if ratios else {}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--time", default="1h")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--sweep", action="store_true", help="its first level, not a campaign")
    parser.add_argument("--blind", action="store_true")
    parser.add_argument("--no-sweep", action="store_true")
    parser.add_argument("--db", type=Path, default=Path("results/rediscovery.db"))
    parser.add_argument("--score-only", action="store_true", help="score the store as it is")
    parser.add_argument("--against", type=Path, metavar="DB", help="compare times with this store")
    parser.add_argument("--source", type=Path, default=ROOT, help="the checkout of dtfuzz to use")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to run it with")
    parser.add_argument("--filed", type=Path, help="the cache of cases; by default, one a source")
    parser.add_argument("--reveal", action="store_true", help="print the bugs that are put aside")
    args = parser.parse_args()
    tree = Tree(args.source, args.python)
    for db in filter(None, [args.score_only and args.db, args.against]):
        if not db.is_file():
            parser.error(f"there is no store at {db}")
    if not args.score_only:
        args.db.parent.mkdir(parents=True, exist_ok=True)
        args.db.unlink(missing_ok=True)
        words = ["run", "--time", args.time, "--seed", args.seed]
        words += ["--blind"] * args.blind + ["--no-sweep"] * args.no_sweep
        flags = "--no-seeds", "--workers", args.workers, "--db", args.db, "--target", "cpu"
        tree.run(*(["sweep"] if args.sweep else words), *flags, shows_progress=True)

    cache = args.filed or Path(f"results/known_bugs_{tree.key}.json")
    filed = filings(tree, bugs(), cache, args.workers)
    found, race = score(filed, owners_in(args.db), args.reveal), {}
    if args.against:
        owners = owners_in(args.against)
        matches = {bug: match(filing, owners) for bug, filing in filed.items()}
        race = race_between(found, {bug: m[1]["seconds"] for bug, m in matches.items() if m})
    sizes = [size for (size,) in rows(args.db, "SELECT min(size) FROM cases GROUP BY finding")]
    aside = [bug for bug in filed if bug.is_aside]
    print(f"of {len(filed)} bugs, {len(aside)} are put aside")
    return report(
        {
            "bugs found": len(found),
            "bugs found of those put aside": len(found.keys() & aside),
            "seeds found": sum(bug.path.parent == SEEDS for bug in found),
            "findings": len(sizes),
            "ops in the median finding": median_high(sizes or [0]),
        }
        | race
    )


if __name__ == "__main__":
    sys.exit(main())
