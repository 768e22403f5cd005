"""Proves a change in the whole model, before the search may run it."""

from dataclasses import replace

from bisect_ort.examine.input_sets import Explorer
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.fix import Change
from bisect_ort.facts.subject import Subject
from bisect_ort.inputs import nearby
from bisect_ort.remedy.proof.on_target import OnTarget
from bisect_ort.remedy.proof.probes import Probe
from bisect_ort.remedy.proof.prove import prove
from bisect_ort.remedy.workpiece import Edited, Workpiece
from bisect_ort.trials.harness import Harness
from bisect_ort.units import counted


class Prover:
    """Proves changes on the inputs that showed a fault, on those in other sizes, and if need be on further ones."""

    def __init__(self, harness: Harness, subject: Subject, fault: Fault | None = None) -> None:
        """Without a fault that has shown on the target, nothing is run there."""
        self._harness, self._subject = harness, subject
        self._seconds = fault.oracle.reference_seconds if fault else None
        self._on_target = OnTarget(harness, fault, harness.trials.losses.harmful_probes) if fault else None

    def proved(self, change: Change, whole: Workpiece, edited: Edited) -> Change:
        """Returns the change with its proof, or raises `NotProvedError`."""
        harness, subject, case = self._harness, self._subject, whole.case
        where = f"at {counted(len(change.nodes), 'node')} of" if change.nodes else "on"
        harness.progress.notice(f"Trying {change.rewrite} {where} the whole model.")
        fixed_sizes = frozenset(subject.target.free_dimensions)
        resized = (
            Probe(f"inputs in which {name} is {size}", feeds)
            for run in case.runs[-1:]
            for name, size, feeds in nearby.with_edge_sizes(case.model, run, fixed_sizes)
        )
        further = (run for inputs in Explorer(harness, subject).usual() for run in inputs.runs)
        return replace(
            change, proof=prove(harness, whole, edited.flat, self._seconds, resized, further, self._on_target)
        )
