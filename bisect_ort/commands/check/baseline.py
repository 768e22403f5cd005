"""The failures that a project already knows of, so that its CI fails only on new ones."""

import base64
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from bisect_ort.commands.check.checked import Checked, FaultRecord
from bisect_ort.errors import BadInputError
from bisect_ort.facts.stored_fault import StoredFault
from bisect_ort.facts.unfinished import Unfinished, blocking
from bisect_ort.failure.signature import Signature
from bisect_ort.graph.test_data import read_case
from bisect_ort.report.records import read_record, read_report
from bisect_ort.report.writer import to_json, write_report
from bisect_ort.units import counted

BASELINE_VERSION = 1
LARGEST_STORED_REPRO = 16 * 1024  # bytes


@dataclass(frozen=True)
class Known:
    """One entry of a baseline: a fault of one model."""

    model: str  # relative to the baseline file
    signature: Signature
    operators: list[str]
    note: str = ""
    trigger: list[str] = field(default_factory=list)  # an entry without one stands for any
    places: int | None = None  # how many it excuses; an entry without a number excuses any
    hides: list[str] = field(default_factory=list)  # what the model's faults keep from being examined
    stored: StoredFault | None = None  # by which a later check confirms the fault quickly
    target: str | None = None  # its name, with --target

    def is_shown_by(self, fault: FaultRecord) -> bool:
        return fault.is_same_as(self.signature, self.operators, self.trigger)


@dataclass(frozen=True)
class _Stored:
    version: int
    failures: list[Known]


class Baseline:
    """A baseline file, and what it excuses."""

    def __init__(self, path: Path, *, may_be_new: bool) -> None:
        self._path = path
        if not path.exists() and not may_be_new:
            raise BadInputError(f"The baseline {path} does not exist. Make it with --update-baseline.")
        self._known = read_record(path, _Stored, BASELINE_VERSION).failures if path.exists() else []

    def _key(self, model: str) -> str:
        try:
            return Path(os.path.relpath(model, self._path.parent)).as_posix()
        except ValueError:  # on another drive
            return Path(model).absolute().as_posix()

    def entries_of(self, model: str, target: str | None) -> list[Known]:
        key = self._key(model)
        own = (known for known in self._known if known.target == target)
        return [known for known in own if Path(known.model.replace("\\", "/")) == Path(key)]

    def stored_faults_of(self, model: str, target: str | None) -> list[dict[str, Any]]:
        """Returns what is stored of a model's faults, as plain values, which can also travel to a cluster."""
        return [asdict(known.stored) for known in self.entries_of(model, target) if known.stored]

    def excuse(self, checked: Checked) -> None:
        """Marks a model as known if all its faults are, in no more places, and the search for others was finished."""
        entries = self.entries_of(checked.model, checked.target)
        if not checked.faults or not all(_entries_for(fault, entries) for fault in checked.faults):
            return
        if spread := _in_further_places(checked.faults, entries):
            checked.remark(f"It is in {counted(spread.places, 'place')}, which is more than the baseline has.")
        elif gaps := [each for each in blocking(checked.unfinished) if not _is_accepted(each, entries)]:
            checked.status, checked.exit_code = "inconclusive", max(4, checked.exit_code)
            checked.remark("That is known, but the model may have a new fault too.")
            if all(each.work == "hidden_nodes" for each in gaps):
                checked.remark("--update-baseline accepts what a known fault hides.")
        else:
            checked.status, checked.exit_code = "known", 0
            if any(known.places is None for known in entries):
                checked.remark("The baseline does not count its places. --update-baseline adds that.")

    def is_fixed(self, checked: Checked) -> bool:
        """Whether a model with entries now passes a check that would have shown each of them."""
        entries = self.entries_of(checked.model, checked.target)
        return checked.status == "passed" and bool(entries) and all(_would_show(known, checked) for known in entries)

    def update(self, results: Sequence[Checked], out: Path) -> None:
        """Writes the baseline with these results. A model whose check is unfinished keeps its entries as they are."""
        for checked in (each for each in results if each.status == "passed" or each.faults):
            if all(each.work == "hidden_nodes" for each in blocking(checked.unfinished)):
                self._replace_entries(checked, out / checked.folder)
            else:
                checked.remark("The baseline was not updated for this model, since its check is unfinished.")
        write_report(
            self._path,
            to_json(
                _Stored(BASELINE_VERSION, sorted(self._known, key=lambda known: (known.model, known.target or "")))
            ),
        )

    def _replace_entries(self, checked: Checked, results: Path) -> None:
        """Enters a model's faults, each with any note it had. An entry that this check could not have shown stays."""
        old, hides = (
            self.entries_of(checked.model, checked.target),
            [each.text for each in blocking(checked.unfinished)],
        )
        self._known = [known for known in self._known if known not in old]
        for fault in checked.faults:
            fresh = Known(self._key(checked.model), fault.signature, fault.operators, fault.headline, fault.trigger)
            stored = _stored_from((results / fault.repro).parent) if fault.repro else None
            entry = next(iter(_entries_for(fault, old)), fresh)
            self._known.append(replace(entry, places=fault.places, hides=hides, stored=stored, target=checked.target))
        unseen = (known for known in old if not any(map(known.is_shown_by, checked.faults)))
        self._known += [known for known in unseen if not _would_show(known, checked)]


def _stored_from(folder: Path) -> StoredFault | None:
    """Returns what to store of the fault in this folder. A baseline is committed, so it gets no user's values."""
    report, repro = read_report(folder), folder / "repro"
    if report.stored_place is None or report.repro is None:
        return None
    paths = [repro / "model.onnx", *sorted(repro.glob("test_data_set_*/input_*.pb"))]
    size = sum(path.stat().st_size for path in paths)
    is_fit = not report.repro.real_values and max(size, report.repro.data_bytes) <= LARGEST_STORED_REPRO
    files = {
        path.relative_to(repro).as_posix(): base64.b64encode(path.read_bytes()).decode() for path in paths if is_fit
    }
    diagnosis = report.diagnosis and replace(report.diagnosis, experiments=[], placed_nodes={}, passes_on_release=None)
    digest, is_one_minimal = read_case(repro).digest, report.repro.is_one_minimal
    return StoredFault(report.stored_place, digest, diagnosis, files, is_one_minimal)


def _entries_for(fault: FaultRecord, entries: Sequence[Known]) -> list[Known]:
    return [known for known in entries if known.is_shown_by(fault)]


def _in_further_places(faults: Sequence[FaultRecord], entries: Sequence[Known]) -> FaultRecord | None:
    """Returns a fault with more places than its entries excuse. Faults that fit one entry share its number."""
    for fault in faults:
        own = _entries_for(fault, entries)
        sharing = [other for other in faults if all(known in own for known in _entries_for(other, entries))]
        excused = sum(math.inf if known.places is None else known.places for known in own)
        if sum(other.places for other in sharing) > excused:
            return fault
    return None


def _is_accepted(gap: Unfinished, entries: Sequence[Known]) -> bool:
    """Whether the baseline has these hidden nodes. The text counts them, so a model that gains some is not excused."""
    return gap.work == "hidden_nodes" and any(gap.text in known.hides for known in entries)


def _would_show(known: Known, checked: Checked) -> bool:
    """Whether the check would have met this failure, if the model still had it."""
    if blocking(checked.unfinished):
        return False
    if known.signature.kind == "fallback":
        return checked.refuses_fallback
    return known.signature.kind != "mismatch" or checked.not_compared is None
