"""The failures that a project already knows of, so that its CI fails only on new ones."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bisect_ort.commands.check.checked import Checked, FaultRecord
from bisect_ort.errors import BadInputError
from bisect_ort.failure.signature import Signature
from bisect_ort.report.records import read_record
from bisect_ort.report.writer import to_json, write_report

BASELINE_VERSION = 1


@dataclass(frozen=True)
class Known:
    model: str  # relative to the baseline file
    signature: Signature
    operators: list[str]
    note: str = ""
    trigger: list[str] = field(default_factory=list)  # an entry without one stands for any

    def is_shown_by(self, fault: FaultRecord) -> bool:
        return fault.is_same_as(self.signature, self.operators, self.trigger)


@dataclass(frozen=True)
class _Stored:
    version: int
    failures: list[Known]


class Baseline:
    def __init__(self, path: Path, *, may_be_new: bool) -> None:
        self._path = path
        if not path.exists() and not may_be_new:
            raise BadInputError(f"The baseline {path} does not exist. Make it with --update-baseline.")
        self._known = read_record(path, _Stored, BASELINE_VERSION).failures if path.exists() else []

    def _key(self, checked: Checked) -> str:
        try:
            return Path(os.path.relpath(checked.model, self._path.parent)).as_posix()
        except ValueError:  # on another drive
            return Path(checked.model).absolute().as_posix()

    def _entries(self, checked: Checked) -> list[Known]:
        key = self._key(checked)
        return [known for known in self._known if Path(known.model.replace("\\", "/")) == Path(key)]

    def excuse(self, checked: Checked) -> None:
        entries = self._entries(checked)
        if checked.faults and all(any(known.is_shown_by(fault) for known in entries) for fault in checked.faults):
            checked.status, checked.exit_code = "known", 0

    def is_fixed(self, checked: Checked) -> bool:
        return checked.status == "passed" and bool(self._entries(checked))

    def update(self, results: Sequence[Checked]) -> None:
        """Models that were not checked keep their entries, and a failure that stays keeps its note."""
        for checked in (each for each in results if each.status == "passed" or each.faults):
            old = self._entries(checked)
            self._known = [known for known in self._known if known not in old]
            for fault in checked.faults:
                fresh = Known(self._key(checked), fault.signature, fault.operators, fault.headline, fault.trigger)
                self._known.append(next((known for known in old if known.is_shown_by(fault)), fresh))
        write_report(self._path, to_json(_Stored(BASELINE_VERSION, sorted(self._known, key=lambda known: known.model))))
