"""What a campaign learns about a bug."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from dtfuzz.program.graph import Program, Setting
from dtfuzz.results.verdict import Culprit, Judgement, Kind


class Replay(StrEnum):
    """The result of running a reduced case again, somewhere else."""

    FAILS = "fails"
    PASSES = "passes"
    FLAKY = "flaky"
    SKIPPED = "skipped"  # it cannot run there


@dataclass(frozen=True)
class Environment:
    """The build under test. What is learnt in one environment says nothing about another."""

    torch_version: str
    torch_commit: str
    python: str
    platform: str
    cpu: str  # the vector extension that torch uses, such as "AVX2"
    compiler: str
    devices: tuple[str, ...] = ()  # accelerators, by product name
    setup: str | None = None  # the --setup file's name: only ever shown, never opened
    setup_digest: str | None = None
    settings: tuple[Setting, ...] = ()  # from --inductor


@dataclass(frozen=True)
class Hit:
    """A divergence that has not been reduced. The program holds the inputs that show it."""

    target: str
    program: Program
    judgement: Judgement
    familiar: bool = False  # it holds a trigger of a known finding, so it can wait
    own_values: bool = False  # it shows on the values that the program came with
    group: str | None = None  # the signature of the failing cells of the sweep that it stands for


@dataclass(frozen=True)
class Trigger:
    """A use of an op that has led to a finding. A hit that holds one is probably that finding."""

    target: str
    kind: Kind  # its family
    op: str
    operands: tuple[str, ...]  # the kind of each, such as "half" or "float scalar"
    backward: bool
    values: frozenset[str]  # the value classes that the failure needs, such as "inf"
    traits: frozenset[str] = frozenset()  # what else it needs, such as "dynamic" or "scalar zero"


@dataclass(frozen=True)
class Diagnosis:
    """What experiments on a reduced case have shown."""

    culprit: Culprit
    source: str | None = None  # "torch/path.py:line" of the pass, decomposition or lowering
    change: str | None = None  # what it did to this case, in a few words
    workaround: str | None = None  # a setting or call under which the case was seen to pass


@dataclass(frozen=True)
class Case:
    """A reduced divergence. The first with a signature founds a finding; others are variants."""

    target: str
    program: Program
    judgement: Judgement
    title: str
    severity: int  # lower is more serious; a finding ranks as its most serious case
    signatures: tuple[str, ...]  # its own, then those that it shares with other cases of its cause
    kernel: str = ""  # generated source; empty when no kernel is left
    aten_ops: tuple[str, ...] = ()
    # The rest is filled in only for a case that was new to the worker.
    confirmation: Replay | None = None  # in a clean process, through the public API
    ablation: tuple[tuple[str, Replay], ...] = ()  # by stage or setting, in pipeline order
    elsewhere: tuple[tuple[str, Replay], ...] = ()  # by target
    diagnosis: Diagnosis | None = None
    upstream: str | None = None  # the report that it is known from


@dataclass(frozen=True)
class Setup:
    """A --setup file. Its text travels, so that workers on other machines need no copy."""

    name: str
    source: str
