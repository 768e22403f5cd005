"""The rewrites and mends that may repair a fault, each made at all its places in the whole model and proved there."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from onnx import NodeProto

from bisect_ort.examine.input_sets import Explorer
from bisect_ort.examine.numerics.overflow import with_room
from bisect_ort.facts.diagnosis import Experiment
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.fix import Change, Proof
from bisect_ort.graph.case import Case
from bisect_ort.graph.walk import bodies_of
from bisect_ort.inputs import nearby
from bisect_ort.remedy.places import PlaceNodes, Places
from bisect_ort.remedy.proof.bench import NotProvedError
from bisect_ort.remedy.proof.on_target import OnTarget
from bisect_ort.remedy.proof.probes import Probe
from bisect_ort.remedy.proof.prove import prove
from bisect_ort.remedy.rewriting import Repair, RepairSearch
from bisect_ort.remedy.workpiece import Edited, Workpiece, key_of
from bisect_ort.trials.harness import Harness
from bisect_ort.units import counted

WIDEN = "widen_overflow", "Computes the float16 values that overflow, or come close, in float32."


@dataclass(frozen=True)
class ProvedEdit:
    case: Case  # the whole model after it
    change: Change
    touched: frozenset[str]  # the keys of the nodes at every place of the fault


class EditSearch:
    """Each edit runs its trials only when it is asked for. `tried` has what did not get as far as to be offered."""

    def __init__(self, harness: Harness, fault: Fault, case: Case, on_target: OnTarget) -> None:
        self._on_target = on_target
        self._harness, self._fault, self._whole = harness, fault, Workpiece(harness, case)
        self._search = RepairSearch(harness, fault, self._whole, was_asked_for=True)
        self._places = Places(harness, fault, self._whole)
        self.tried = self._search.tried

    @property
    def known_nodes(self) -> frozenset[str]:
        return frozenset(map(key_of, self._places.known.values()))

    def edits(self, *, has_come_back: bool) -> Iterator[ProvedEdit]:
        """A fault that `has_come_back` was missed at a place by its slice, so now its pattern alone counts.

        Edits that fail on the target at some size, as the old nodes do, come after all others.
        """
        reserves = []
        for change, edited, found in self._changes(has_come_back=has_come_back):
            where = f"at {counted(len(change.nodes), 'node')} of" if change.nodes else "on"
            self._harness.progress.notice(f"Trying {change.rewrite} {where} the whole model.")
            try:
                proof = proof_in_the_whole(self._harness, self._fault, self._whole, edited, self._on_target)
            except NotProvedError as error:
                self.tried.append(Experiment(change.rewrite, str(error)))
                continue
            touched = frozenset(key_of(node) for place in found for node in place.values())
            edit = ProvedEdit(edited.case, replace(change, proof=proof), touched)
            if proof.on_target and any(each.may_be_avoidable for each in proof.on_target.not_shown):
                reserves.append(edit)
            else:
                yield edit
        yield from reserves

    def _changes(self, *, has_come_back: bool) -> Iterator[tuple[Change, Edited, list[PlaceNodes]]]:
        """Each with the model that it makes, and the places of the fault that it is meant for."""
        fault, whole, places = self._fault, self._whole, self._places
        counterparts = whole.counterparts(fault.best, fault.located)
        if fault.overflow:
            wide, widened = with_room(whole.case, fault.overflow)
            yield Change(*WIDEN, widened), Edited.of(wide), [places.known]
        for repair in self._search.repairs():
            found = [places.known]
            if repair.mend:
                edited = whole.mended(counterparts.values(), repair.mend)
            elif owners := [node for key in repair.targets if bodies_of(node := counterparts[key])]:
                edited = whole.rewritten(owners, repair.rewrites)  # no slice could stand for another such place
            else:
                found = places.find(partial(_guard_holds, whole, repair), by_pattern_only=has_come_back)
                if len(repair.targets) == 1:
                    found += places.also_cured(repair.targets[0], repair.rewrites, found)
                edited = whole.rewritten(_targets(whole, repair, found), repair.rewrites)
            assert edited
            yield (
                Change(repair.name, repair.description, list(map(whole.origins.place_of, edited.nodes))),
                edited,
                found,
            )


def proof_in_the_whole(harness: Harness, fault: Fault, whole: Workpiece, edited: Edited, on_target: OnTarget) -> Proof:
    """On the model's own inputs, on those in other sizes, and if need be on further ones. Raises `NotProvedError`."""
    subject, case = fault.subject, whole.case
    resized = (
        Probe(f"inputs in which {name} is {size}", feeds)
        for run in case.runs[-1:]
        for name, size, feeds in nearby.with_edge_sizes(case.model, run, frozenset(subject.target.free_dimensions))
    )
    further = (run for inputs in Explorer(harness, subject).usual() for run in inputs.runs)
    return prove(harness, whole, edited.flat, fault.oracle.reference_seconds, resized, further, on_target)


def _guard_holds(whole: Workpiece, repair: Repair, place: PlaceNodes) -> bool:
    return any(whole.replacement(place[key], repair.rewrites) for key in repair.targets)


def _targets(whole: Workpiece, repair: Repair, places: list[PlaceNodes]) -> list[NodeProto]:
    """In the order of the model."""
    keys = {key_of(place[key]) for place in places for key in repair.targets}
    return [node for key, node in whole.nodes.items() if key in keys]
