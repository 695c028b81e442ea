"""A finding across torch versions and machines: where it fails, and where it passes."""

from __future__ import annotations

from dtfuzz.report.harness import AOTI, needs
from dtfuzz.results.finding import Replay
from dtfuzz.results.target import INDUCTOR, TargetName
from dtfuzz.store.findings import Finding
from dtfuzz.store.versions import Column, version_of


def is_on_own_backend(finding: Finding) -> bool:
    """Whether it was found on a back end that a --setup file brings."""
    backend = TargetName.parse(finding.case.target).real.backend
    is_torchs = backend.startswith((INDUCTOR, AOTI, "eager", "aot_eager", "helion", "metal-lint"))
    return bool(finding.environment.setup) and not is_torchs


def by_version(finding: Finding) -> dict[str, Replay]:
    """Oldest version first. The machine is named where it is not the one that found the case."""
    return {str(column): seen for column, seen in results(finding).items()}


def found_on(finding: Finding) -> list[Column]:
    builds = (variant.environment for variant in finding.variants)
    return [Column(build.torch_version, needs(build)) for build in builds]


def results(finding: Finding) -> dict[Column, Replay]:
    """What campaigns found, overridden by what replays found."""
    known = dict.fromkeys(found_on(finding), Replay.FAILS)
    ran = (pair for pair in finding.replays if pair[1] is not Replay.SKIPPED)
    known.update((placed(finding, Column.parse(key)), seen) for key, seen in ran)
    return dict(sorted(known.items(), key=lambda pair: version_of(pair[0].version)))


def placed(finding: Finding, column: Column) -> Column:
    """Without its machine, if that is of the kind that found the case."""
    build, target = finding.environment, TargetName.parse(finding.case.target)
    own = (build.cpu,) if target.device_type == "cpu" else build.devices
    is_own = not target.lacks_device and (column.machine in own or not own)
    return column._replace(machine="") if is_own else column
