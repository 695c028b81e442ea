import pytest

from dtfuzz.generate import motifs
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.request import Motif, MotifKind
from dtfuzz.program import codec
from dtfuzz.program.scope import make_scope

pytestmark = pytest.mark.filterwarnings("ignore")
SCOPE = make_scope()


@pytest.mark.parametrize("source", [MotifKind.UNMET_PATTERN, MotifKind.SAMPLE])
def test_nearly_every_motif_gives_a_program_and_each_can_be_stored(source):
    offered = [motif for motif in motifs.offered(SCOPE) if motif.kind is source]
    made = [motifs.made(motif, Seeded(n), SCOPE) for n, motif in enumerate(offered)]
    programs = list(filter(None, made))
    assert len(programs) > 0.75 * len(offered) > 50
    assert all(codec.loads(codec.dumps(program)).ops == program.ops for program in programs)


def test_a_run_that_is_narrowed_away_from_models_is_offered_none():
    assert not motifs.offered(make_scope(programs=["ops", "memory"]))
    assert not motifs.offered(make_scope(ops=["add"]))


def test_code_leads_to_the_pattern_or_the_opinfo_entry_that_it_is_for():
    found = motifs.mentioned(SCOPE, frozenset({"sfdp_replacement_13", "unbind"}))
    assert {m.name for m, weight in found.items() if weight == 1} == {"_sfdp_pattern_13", "unbind"}
    assert Motif(MotifKind.SAMPLE, "unbind") in found
    assert Motif(MotifKind.MODEL, "pool") in motifs.mentioned(SCOPE, frozenset({"avg_poolnd"}))
