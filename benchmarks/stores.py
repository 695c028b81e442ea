"""Read a finished campaign's store, for the evaluations."""

from dtfuzz.store import connection, findings


def cases_by_finding(path):
    with connection.reading(path) as db:
        loaded = (findings.load_finding(db, summary.id) for summary in findings.list_findings(db))
        return {f.summary.id: [variant.case for variant in f.variants] for f in loaded}
