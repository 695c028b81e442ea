"""The tables, as a list of migrations. A store's version is the number it has had applied."""

APPLICATION_ID = int.from_bytes(b"dtfz")
_FIRST = """
CREATE TABLE campaigns (
    id TEXT PRIMARY KEY, build TEXT,
    seed TEXT,  -- since a seed may not fit in 64 bits
    next_index INTEGER, started REAL, updated REAL, ended REAL, arguments TEXT, environment TEXT
);
-- Counts are kept by campaign and only ever grow, so a merge can take the larger of two.
CREATE TABLE tallies (
    topic TEXT, name TEXT, campaign TEXT, amount REAL, PRIMARY KEY (topic, name, campaign)
);
-- `filed_as` is the finding's id in the campaign's own store, where a merge may give it another.
CREATE TABLE hits (
    campaign TEXT, filed_as TEXT, finding TEXT, amount INTEGER, PRIMARY KEY (campaign, filed_as)
);
CREATE TABLE findings (
    id TEXT PRIMARY KEY, signature TEXT, first_seen REAL, last_seen REAL, status TEXT,
    duplicate_of TEXT, regressed INTEGER, url TEXT, note TEXT, marked REAL, upstream TEXT,
    -- The rest repeats `hits` and `cases`, so that a listing reads one table.
    hits INTEGER, title TEXT, kind TEXT, blame TEXT, target TEXT, severity INTEGER, ops TEXT,
    confirmation TEXT
);
CREATE TABLE signatures (signature TEXT PRIMARY KEY, finding TEXT);
CREATE TABLE cases (
    finding TEXT, target TEXT, digest TEXT, campaign TEXT, found REAL, severity INTEGER,
    size INTEGER, title TEXT, kind TEXT, blame TEXT, ops TEXT, dtypes TEXT, confirmation TEXT,
    details TEXT, program TEXT, kernel TEXT, PRIMARY KEY (finding, target, digest)
);
CREATE TABLE replays (
    finding TEXT, version TEXT, result TEXT, replayed REAL, PRIMARY KEY (finding, version)
);
CREATE TABLE triggers (
    build TEXT, pattern TEXT, finding TEXT, PRIMARY KEY (build, pattern, finding)
);
CREATE TABLE features (build TEXT, signal TEXT, name TEXT, PRIMARY KEY (build, signal, name));
CREATE TABLE corpus (id TEXT PRIMARY KEY, origin TEXT, added REAL, features TEXT, program TEXT);
CREATE TABLE backlog (id INTEGER PRIMARY KEY, build TEXT, digest TEXT, bucket TEXT, hit TEXT);
CREATE TABLE timeline (
    campaign TEXT, at REAL, graphs INTEGER, findings INTEGER,
    code INTEGER, kernel INTEGER, cells INTEGER, PRIMARY KEY (campaign, at)
);
CREATE TABLE workers (
    name TEXT PRIMARY KEY, state TEXT, graphs INTEGER, restarts INTEGER, memory INTEGER
);
CREATE INDEX idx_signatures_finding ON signatures (finding);
CREATE INDEX idx_hits_finding ON hits (finding);
CREATE INDEX idx_findings_duplicate_of ON findings (duplicate_of);
CREATE UNIQUE INDEX idx_backlog_build_digest ON backlog (build, digest);
CREATE INDEX idx_backlog_build_bucket ON backlog (build, bucket)
"""
# `max_ulp` is NULL where it is infinite.
CELLS = """cells (
    build TEXT, bitwise INTEGER, target TEXT, name TEXT,
    cell_table TEXT, op TEXT, dtype TEXT, mode TEXT,
    verdict TEXT, max_ulp FLOAT, note TEXT, signature TEXT, finding TEXT,
    PRIMARY KEY (build, bitwise, target, name)
) WITHOUT ROWID"""
_SECOND = f"""
ALTER TABLE workers ADD COLUMN job TEXT NOT NULL DEFAULT '';
CREATE TABLE {CELLS};
CREATE INDEX cells_by_signature ON cells (build, signature) WHERE signature IS NOT NULL
"""

MIGRATIONS = [_FIRST, _SECOND]  # in each, a semicolon only ever ends a statement
TABLES = frozenset(
    {"backlog", "campaigns", "cases", "cells", "corpus", "features", "findings", "hits", "replays"}
    | {"signatures", "tallies", "timeline", "triggers", "workers"}
)
