import pytest

from dtfuzz.campaign.filing import Filer
from dtfuzz.campaign.progress import Observer, Progress
from dtfuzz.results.outcome import Resolution
from dtfuzz.store.writer import CampaignWriter
from tests.store import samples


@pytest.fixture
def filer(tmp_path):
    with CampaignWriter(tmp_path / "a.db") as writer:
        writer.begin(1, {}, samples.ENVIRONMENT)
        yield Filer(writer, Progress(), Observer())


def attributed(filer, signature):
    hit = samples.hit()
    return filer.file(hit, Resolution(filer.writer.push_hit(hit), attributed=(signature,)))


def test_a_hit_waits_if_the_one_that_it_is_like_was_not_filed(filer):
    assert not attributed(filer, "error")
    assert filer.writer.backlog_size() == 1
    filer.writer.record_case(samples.case("error"), [])
    assert attributed(filer, "error")
    assert (filer.writer.backlog_size(), filer.progress.new) == (0, [])


def test_a_fixed_finding_that_an_unreduced_hit_reopens_is_news(filer):
    finding = filer.writer.record_case(samples.case("error"), []).finding_id
    samples.sql(filer.writer.path, "UPDATE findings SET status = 'fixed'")
    assert attributed(filer, "error")
    assert filer.progress.new == [finding]
