"""How programs are shared among motifs and parents."""

from collections import Counter
from dataclasses import replace

from dtfuzz.campaign.sources import MOST_TRIES, RandomSource
from dtfuzz.generate.request import Motif, MotifKind, ProgramRequest
from dtfuzz.program.scope import make_scope
from dtfuzz.results.outcome import fired
from tests.store.samples import hit, result


def drawn(source, count, kind):
    motifs = (source.request(seed).motif for seed in range(count))
    return [motif for motif in motifs if motif.kind is kind]


def test_every_entry_has_a_turn_before_any_has_two():
    motifs = {Motif(MotifKind.SAMPLE, str(n)): 1 for n in range(50)}
    source = RandomSource(make_scope(), motifs, (), 0)
    assert set(drawn(source, 1000, MotifKind.SAMPLE)[:50]) == set(motifs)


def test_a_heavier_block_has_more_turns():
    light, heavy = Motif(MotifKind.MODEL, "light"), Motif(MotifKind.MODEL, "heavy")
    source = RandomSource(make_scope(), {light: 1, heavy: 4}, (), 0)
    assert abs(drawn(source, 1000, MotifKind.MODEL)[:100].count(heavy) - 80) <= 1


def test_a_pattern_is_tried_until_it_fires_breaks_or_seems_unable_to():
    met, broken, unable = (Motif(MotifKind.UNMET_PATTERN, n) for n in ("met", "broken", "unable"))
    source = RandomSource(make_scope(), {met: 1, broken: 1, unable: 1}, {fired("met")}, 0)
    source.note(ProgramRequest(0, motif=broken), replace(result(), hits=(hit(),)))
    assert Counter(drawn(source, 300, MotifKind.UNMET_PATTERN)) == {unable: MOST_TRIES}
