"""What `--baseline` names, and whether a case fails there too."""

from __future__ import annotations

from dataclasses import replace

from dtfuzz.errors import UserError
from dtfuzz.report import witness
from dtfuzz.report.harness import AOTI
from dtfuzz.results.finding import Case, Hit, Replay
from dtfuzz.results.target import TargetName
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.sandbox.replay import Replayer, find_python

NO_SETUP = "no-setup"
_HAS_BACKEND = "import torch\nassert {!r} in torch.compiler.list_backends(exclude_tags=())\n"


class Baseline:
    """Another interpreter, another Dynamo back end, or this torch without the --setup file."""

    def __init__(self, name: str, config: WorkerConfig) -> None:
        self._name, self._settings, self._backend, python = name, config.settings, "", None
        try:
            python = None if name == NO_SETUP else find_python(name)
        except UserError:
            self._backend = name
        self._replayer = Replayer(python, None if name == NO_SETUP else config.setup)

    def require_usable(self) -> None:
        self._replayer.torch_version()
        is_dynamos, name = self._backend not in ("", AOTI), self._name
        if is_dynamos and self._replayer.run(_HAS_BACKEND.format(name))[0] is not Replay.PASSES:
            self.close()
            raise UserError(f"--baseline {name!r:.80} is not a Python interpreter, nor a back end")

    def replay(self, case: Case) -> Replay:
        if self._backend:
            device = TargetName.parse(case.target).device_type
            case = replace(case, target=str(TargetName(self._backend, device)))
        result = self._replayer.replay(case, self._settings)
        # An error there is another bug than a wrong result here.
        is_other = witness.witness(case) and "Traceback (most recent" in self._replayer.output
        return Replay.SKIPPED if is_other and result is Replay.FAILS else result

    def has(self, hit: Hit) -> bool:
        """Whether a hit goes wrong there too, before it is reduced."""
        case = Case(hit.target, hit.program, hit.judgement, "", 0, ())
        return not hit.judgement.is_unseen and self.replay(case) is Replay.FAILS

    def close(self) -> None:
        self._replayer.close()
