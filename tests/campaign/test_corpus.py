"""Which programs become parents."""

from dataclasses import replace

from dtfuzz.campaign.corpus import CorpusSource, shipped
from dtfuzz.generate.mutate import is_ordinary
from dtfuzz.program.scope import make_scope
from dtfuzz.results.outcome import Features
from dtfuzz.results.verdict import Verdict
from dtfuzz.store.corpus import CAMPAIGN, SEED
from tests.store.samples import program, result


def test_a_decision_goes_to_the_smallest_program_that_makes_it():
    corpus, short = CorpusSource(make_scope()), program("add")
    long = replace(short, nodes=short.nodes * 2)
    assert corpus.offer(long, ["a", "b"]) == {"a", "b"}
    assert corpus.offer(short, ["a"]) == {"a"} and corpus.parents == [short, long]
    assert not corpus.offer(program("mul"), ["a"])
    assert corpus.offer(short, ["b"]) == {"b"} and corpus.parents == [short]


def test_only_a_program_that_passes_is_kept():
    corpus, made = CorpusSource(make_scope()), Features(decisions=frozenset("a"))
    for verdict in (Verdict.BUG, Verdict.UNJUDGED, Verdict.MATCH):
        won = corpus.offer_result(replace(result(), verdict=verdict, features=made))
        assert bool(won) == (verdict is Verdict.MATCH)


def test_the_shipped_parents_run_and_past_bugs_are_marked_as_seeds():
    entries = list(shipped())
    cells = [entry for entry in entries if entry.origin == CAMPAIGN]
    assert len(cells) > 200 and all(entry.features for entry in cells)
    assert all(entry.origin.startswith(SEED) for entry in entries if entry not in cells)
    assert sum(is_ordinary(entry.program) for entry in cells[::10]) > len(cells) / 14
