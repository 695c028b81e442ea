"""What is tried next."""

from collections import Counter

from dtfuzz.campaign.corpus import BUG_SHARE, MUTANT_SHARE
from dtfuzz.campaign.schedule import Schedule, stored_sources
from dtfuzz.campaign.sources import BlindSource
from dtfuzz.generate.request import graph_seed
from dtfuzz.program.scope import make_scope
from dtfuzz.store.corpus import CAMPAIGN, CorpusEntry
from tests.store.samples import program

NONE, SOME = frozenset(), frozenset({"common"})
SEEDS = [program(scalar=n + 0.5) for n in range(4)]


def planned(*entries, index=0, allows_seeds=lambda: True, **scope):
    stored = [CorpusEntry("id", *entry) for entry in entries]
    sources = stored_sources(stored, make_scope(**scope), allows_seeds)
    return Schedule(1, index, [*sources, BlindSource()])


def verbatim(requests):
    return {n: request.parent for n, request in enumerate(requests) if request.verbatim}


def test_users_files_go_first_and_seeds_take_every_fifth_place():
    mine, allowed = program("add"), True
    seeds = [(seed, SOME if n == 0 else NONE, f"seed:{n}") for n, seed in enumerate(SEEDS)]
    plan = planned(*seeds, (mine, NONE, "user:mine"), allows_seeds=lambda: allowed)
    assert verbatim(plan.requests(11)) == {0: mine, 5: SEEDS[1], 10: SEEDS[2]}
    allowed = False
    assert verbatim(plan.requests(20)) == {}
    allowed = True
    assert verbatim(plan.requests(20)) == {0: SEEDS[3]}


def test_graph_numbers_go_on_from_where_the_last_run_stopped():
    plan = planned(index=70)
    seeds = [request.seed for size in (3, 1, 4) for request in plan.requests(size)]
    assert (seeds, plan.index) == ([graph_seed(1, n) for n in range(70, 78)], 78)


def test_what_lacks_the_ops_asked_for_is_neither_run_nor_mutated():
    wanted = program("add")
    origins = ((NONE, "seed:x"), (SOME, CAMPAIGN))
    entries = [(one, *origin) for one in (program("mul"), wanted) for origin in origins]
    assert {r.parent for r in planned(*entries, ops=["add"]).requests(300)} == {None, wanted}


def test_mutants_have_their_share_and_so_do_bugs_among_parents():
    plan = planned((SEEDS[0], SOME, "seed:x"), (program("add"), SOME, CAMPAIGN))
    counts = Counter(request.parent for request in plan.requests(4000))
    assert abs(1 - counts[None] / 4000 - MUTANT_SHARE) < 0.04
    assert abs(counts[SEEDS[0]] / (4000 - counts[None]) - BUG_SHARE) < 0.04
