"""What is tried next."""

from collections import Counter
from dataclasses import replace

from dtfuzz.campaign import schedule
from dtfuzz.campaign.schedule import Schedule
from dtfuzz.coverage.energy import Coverage
from dtfuzz.generate.request import graph_seed
from dtfuzz.program.scope import make_scope
from dtfuzz.results.outcome import Features
from tests.store.samples import hit, program, result

NONE, SOME = frozenset(), frozenset({"common"})
SEEDS = [program(scalar=n + 0.5) for n in range(4)]


def planned(blind=False, index=0, coverage=None, **scope):
    coverage = coverage or Coverage({"kernel": set(), "decisions": set()})
    return Schedule(1, index, make_scope(**scope), coverage, blind)


def verbatim(orders):
    return {n: order.parent for n, order in enumerate(orders) if order.verbatim}


def test_users_files_go_first_and_seeds_take_every_fifth_place():
    plan, mine = planned(), program("add")
    for n, seed in enumerate(SEEDS):
        plan.add(seed, SOME if n == 0 else NONE, f"seed:{n}")  # the first has been tried
    plan.add(mine, NONE, "user:mine")
    assert verbatim(plan.orders(11)) == {0: mine, 5: SEEDS[1], 10: SEEDS[2]}
    assert verbatim(plan.orders(20, with_seeds=False)) == {}
    assert verbatim(plan.orders(20)) == {0: SEEDS[3]}


def test_graph_numbers_go_on_from_where_the_last_run_stopped():
    plan = planned(index=70)
    seeds = [order.seed for size in (3, 1, 4) for order in plan.orders(size)]
    assert (seeds, plan.index) == ([graph_seed(1, n) for n in range(70, 78)], 78)


def test_what_lacks_the_ops_asked_for_is_neither_run_nor_mutated():
    plan, wanted = planned(ops=["add"]), program("add")
    for one in (program("mul"), wanted):
        plan.add(one, NONE, "seed:x")
        plan.add(one, SOME)
    assert {order.parent for order in plan.orders(300)} == {None, wanted}


def test_about_a_tenth_are_mutants_and_a_blind_run_has_none():
    def parents(plan):
        plan.add(SEEDS[0], SOME, "seed:x")
        plan.add(program("add"), SOME)
        return Counter(order.parent for order in plan.orders(4000))

    assert parents(planned(blind=True)) == {None: 4000}
    counts = parents(planned())
    assert 340 < 4000 - counts[None] < 460
    assert 0.2 < counts[SEEDS[0]] / (4000 - counts[None]) < 0.4


def test_rare_features_earn_mutations_until_their_holder_has_had_its_turn():
    coverage = Coverage({"kernel": set(), "decisions": set()})
    for _ in range(100):
        coverage.add(Features(kernel=SOME))
    plan, rare, common = planned(coverage=coverage), program("add"), program("mul")
    plan.add(rare, frozenset(map(str, range(80))))
    plan.add(common, SOME)
    early = Counter(order.parent for order in plan.orders(1000))
    assert early[rare] > 5 * early[common]
    later = Counter(order.parent for order in plan.orders(200))
    assert later[common] > later[rare]


def test_the_corpus_takes_no_buggy_graph_and_is_bounded(monkeypatch):
    monkeypatch.setattr(schedule, "MAX_CORPUS", 1)
    plan = planned()
    assert plan.wants(result()) and not plan.wants(replace(result(), hits=(hit(),)))
    plan.add(program(), SOME)
    assert not plan.wants(result())
