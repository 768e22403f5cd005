"""`scan --fix`: applies the rewrites that have cured known faults, and proves them on the CPU provider."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bisect_ort.commands.off_target import complaint_about, loaded_on_the_cpu, options_on_the_cpu
from bisect_ort.commands.scan.matches import Found, matches_in
from bisect_ort.disk import move
from bisect_ort.examine.input_sets import Explorer
from bisect_ort.facts.fix import Change
from bisect_ort.facts.subject import Subject
from bisect_ort.graph.case import Case
from bisect_ort.known.cures import rewrites_of, targets_of
from bisect_ort.known.records import Catalog, Cure
from bisect_ort.progress import Listener
from bisect_ort.remedy.fix.proving import Prover
from bisect_ort.remedy.fix.shipping import written
from bisect_ort.remedy.proof.comparison import NotProvedError
from bisect_ort.remedy.workpiece import Edited, Workpiece, key_of
from bisect_ort.report.workspace import FIXED, PARTLY_FIXED, STILL_FAILS, Workspace
from bisect_ort.settings.options import Options
from bisect_ort.settings.session import KeptRuntimes
from bisect_ort.trials.harness import Harness

MOST_CHANGES = 40
Known = Sequence[Sequence[Catalog]]  # for each target


@dataclass
class Repaired:
    """What `--fix` has made of a model."""

    changes: list[Change] = field(default_factory=list)
    file: Path | None = None
    obstacles: list[str] = field(default_factory=list)  # sentences on why it is not wholly fixed
    remarks: list[str] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        return self.file is not None and not self.obstacles


def repair(model: Path, known: Known, options: Options, kept: KeptRuntimes, listener: Listener) -> Repaired:
    """Writes the model without its known faults into `options.out`, or without as many as can be repaired."""
    on_cpu = options_on_the_cpu(options)
    with (
        Workspace(Path(options.out or ""), on_cpu, model) as workspace,
        loaded_on_the_cpu(model, on_cpu, workspace.scratch, kept, listener) as (harness, subject),
    ):
        return _Repair(harness, subject, known).write_into(workspace.out)


class _Repair:
    """Makes one change at a time and matches the model anew, since new nodes can have a known fault too."""

    def __init__(self, harness: Harness, subject: Subject, known: Known) -> None:
        self._harness, self._subject, self._known = harness, subject, known
        self._sets = list(Explorer(harness, subject).usual())
        self._original = subject.case.with_runs(self._sets[0].runs)
        self._refused: dict[tuple[str, Cure], str] = {}  # why a cure was not proved, by the name of its fault

    def write_into(self, out: Path) -> Repaired:
        case, result = self._original, Repaired()
        while len(result.changes) < MOST_CHANGES and (made := next(self._proved_changes(case), None)):
            result.changes.append(made[0])
            case = made[1]
        result.obstacles = list(map(self._why_left, self._faults_in(Edited.of(case))))
        if not result.changes:
            return result
        fixed, folder = written(self._subject, case, PARTLY_FIXED if result.obstacles else FIXED)
        if complaint := complaint_about(self._harness, fixed, self._original, self._sets, result.remarks):
            return Repaired(obstacles=[complaint])
        if result.obstacles:
            (folder / STILL_FAILS).write_text("".join(f"{line}\n" for line in result.obstacles), "utf-8")
        move(folder, out / folder.name)
        return replace(result, file=out / folder.name / "model.onnx")

    def _faults_in(self, edited: Edited) -> list[Found]:
        return [found for catalogs in self._known for found in matches_in(edited.flat, catalogs).sure]

    def _proved_changes(self, case: Case) -> Iterator[tuple[Change, Case]]:
        """Yields the changes that leave a fault fewer places. Of a fault's cures, that with the fewest left leads."""
        whole, prover = Workpiece(self._harness, case), Prover(self._harness, self._subject)
        for found in self._faults_in(Edited(case, whole.flat)):
            edits = [(cure, edited, self._faults_in(edited)) for cure, edited in self._edits(whole, found)]
            for cure, edited, left in sorted(edits, key=lambda each: sum(len(other.matches) for other in each[2])):
                if any(other.fault is found.fault and len(other.matches) >= len(found.matches) for other in left):
                    continue
                change = Change(cure.rewrite, cure.description, list(map(whole.origins.place_of, edited.nodes)))
                try:
                    yield prover.proved(change, whole, edited), edited.case
                except NotProvedError as error:
                    self._refused[found.fault.name, cure] = f"With {cure.rewrite}, {error}."

    def _edits(self, whole: Workpiece, found: Found) -> Iterator[tuple[Cure, Edited]]:
        for cure in dict.fromkeys(cure for match in found.matches for cure in match.form.cures):
            cured = (match.nodes for match in found.matches if cure in match.form.cures)
            keys = {key_of(node) for nodes in cured for node in targets_of(cure, nodes)}
            if (steps := rewrites_of(cure)) and (found.fault.name, cure) not in self._refused:
                edited = whole.rewritten([node for key, node in whole.nodes.items() if key in keys], steps)
                yield from [(cure, edited)] if edited.nodes else ()

    def _why_left(self, found: Found) -> str:
        refusals = [why for (name, _), why in self._refused.items() if name == found.fault.name]
        has_cure = any(match.form.cures for match in found.matches)
        why = "No known rewrite applies to those nodes." if has_cure else "No rewrite is known to cure it."
        return f"The known fault {found.fault.name} is left. {refusals[0] if refusals else why}"
