"""All that has been found in one model so far. Whenever a run ends, its reports are made from this."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from onnx import NodeProto

from bisect_ort.errors import UnconfirmedError
from bisect_ort.facts.endings import Inconclusive, Passes, PassStatus
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.fix import NoFix, Remedies
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished, Work, blocking, merged
from bisect_ort.facts.where_it_runs import Placement
from bisect_ort.failure.failure import Failure
from bisect_ort.graph.attributes import has_attributes_of
from bisect_ort.graph.flatten import Place
from bisect_ort.graph.walk import all_nodes, bodies_of, is_constant
from bisect_ort.settings.options import Options
from bisect_ort.units import counted

_FURTHER_FAULTS = "A limit was reached, so there may be further faults."
_PARTS_LEFT = "A limit ended the check before every part had been tried on its own."
_INPUTS_LEFT = "A limit was reached before every kind of input, and a second run, had been tried and compared."
_NO_FIX = "A limit was reached before a fix was verified."
_LEFT_IN_PHASE: dict[str, tuple[Work, str]] = {
    "diagnose": ("diagnosis", "the diagnosis was finished"),
    "workaround": ("workaround", "the search for a workaround was finished"),
    "rewrite": ("fix", "the rewrites had been tried"),
}


@dataclass(frozen=True)
class Sighting:
    """A whole model has just failed, or has given a suspicious result."""

    failure: Failure
    mismatch: Mismatch | None = None


@dataclass(frozen=True)
class OtherPlace:
    """Nodes that have the pattern of a known fault, and that have failed in the same way."""

    nodes: Sequence[NodeProto]
    anchor: NodeProto  # the one that a report names


def outputs_at(places: Sequence[OtherPlace]) -> frozenset[str]:
    return frozenset(name for place in places for node in place.nodes for name in node.output if name)


@dataclass
class Findings:
    """The steps add to this as they go, and the publisher is told of each change."""

    subject: Subject
    on_change: Callable[[], None] = lambda: None
    sighting: Sighting | None = None
    under_way: Fault | None = None  # not yet among `faults`
    faults: list[Fault] = field(default_factory=list)
    # Those that a repair has met and that have no repro yet, with the numbers that its changes give them.
    behind: list[tuple[int, Fault]] = field(default_factory=list)
    culprits: frozenset[str] = frozenset()  # of every place, also those of faults that got no repro
    ending: Passes | Inconclusive | None = None
    placement: Placement | None = None
    is_searched: bool = False  # the search for faults has come to its end
    remedies: Remedies = field(default_factory=Remedies)
    notes: list[str] = field(default_factory=list)
    _unfinished: list[Unfinished] = field(default_factory=list)
    _final_numbers: dict[int, int] = field(default_factory=dict)

    def sighted(self, sighting: Sighting | None) -> None:
        """None says that the last one was no fault."""
        self.sighting = sighting
        self.on_change()

    def keep(self, fault: Fault) -> None:
        self.under_way = fault
        self.on_change()

    def add(self, fault: Fault) -> Fault:
        """Takes in a new fault, and gives it back with its place."""
        self.faults.append(replace(fault, places=places_of(self.subject, fault)))
        self.culprits, self.under_way = self.culprits | fault.culprits, None
        self.on_change()
        return self.faults[-1]

    def update(self, fault: Fault) -> None:
        """Takes a fuller form of the latest fault."""
        self.faults[-1] = fault

    def add_places(self, fault: Fault, others: Sequence[OtherPlace] = ()) -> None:
        """Takes in further places of a known fault, or nodes that only `--split` needs to know of."""
        if number := self.number_of(fault):
            known = self.faults[number - 1]
            new = (*places_of(self.subject, fault), *(self.subject.origins.place_of(each.anchor) for each in others))
            self.faults[number - 1] = replace(known, places=tuple(dict.fromkeys(known.places + new)))
        self.culprits, self.under_way = self.culprits | fault.culprits | outputs_at(others), None
        self.on_change()

    def number_of(self, fault: Fault) -> int | None:
        """Of the known fault that this is another place of. The first is 1."""
        return number_among(self.faults, fault)

    def take_from_behind(self, fault: Fault) -> None:
        """For the first of those, which has now got its repro or has proved to be a known one."""
        self._final_numbers.setdefault(self.behind.pop(0)[0], self.number_of(fault) or 1)
        if not self.behind:
            self.remedies.renumber(self._final_numbers)

    def with_known_cause(self, fault: Fault) -> Fault:
        """Another place of a known fault needs no diagnosis of its own."""
        return fault.with_cause_of(self.faults[number - 1]) if (number := self.number_of(fault)) else fault

    @property
    def own_faults(self) -> list[Fault]:
        """Those that have a repro, and that did not show only after a repair."""
        return [fault for fault in self.faults if fault.repro and fault.subject.is_users_own]

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def leave(self, *unfinished: Unfinished) -> None:
        self._unfinished += unfinished

    @property
    def unfinished(self) -> tuple[Unfinished, ...]:
        """All that the examination and the steps after it have left undone."""
        if isinstance(self.ending, Inconclusive):
            return merged(self.ending.all_unfinished, self._unfinished)
        return merged(self.ending.unfinished if self.ending else (), self._unfinished)

    @property
    def status_without_faults(self) -> PassStatus | Literal["inconclusive"]:
        """The one place that decides whether a model has passed."""
        if isinstance(self.ending, Passes) and not blocking(self.unfinished):
            return self.ending.status
        return "inconclusive"

    @contextlib.contextmanager
    def searching(self) -> Iterator[None]:
        """For the search for faults. A further one that cannot be made to show again ends only the search."""
        try:
            yield
        except UnconfirmedError:
            if not self.faults:
                raise
            self.under_way = None
            text = "The rest of the model failed once, and not again, so there may be further faults."
            self.leave(Unfinished("further_faults", text))
        self.is_searched = True

    def stop(self, phase: str, options: Options) -> None:
        """Enters what a limit has left undone, if it was reached in this phase."""
        if not self.faults:
            if not self.ending:
                self.ending = _cut_short(self.sighting)
            elif self.is_searched:
                self._stop_short_of("workaround", "the search for a workaround was finished")
            else:
                text = "A limit was reached before it was known which nodes the provider leaves to the CPU provider."
                self.leave(Unfinished("further_faults", text, options.no_cpu_fallback, is_at_a_limit=True))
            return
        if self.faults[-1].is_stopped:
            if options.diagnose and not self.faults[-1].conversion:  # that comes with its cause
                self._stop_short_of(*_LEFT_IN_PHASE["diagnose"])
        elif options.diagnose and (self.is_searched or phase == "diagnose"):
            self._stop_short_of(*_LEFT_IN_PHASE.get(phase, ("workaround", "a workaround was looked for")))
        if options.wants_every_place and not self.is_searched:
            self.leave(Unfinished("further_faults", _FURTHER_FAULTS, is_at_a_limit=True))
        if self.remedies.is_moving:
            self._stop_short_of("fix", "the fixed model's nodes were moved to the provider")
        if self.behind:
            text = f"A limit left {counted(len(self.behind), 'further fault')} that the repair met without a repro."
            self.leave(Unfinished("further_faults", text, is_at_a_limit=True))
        if options.wants_fix and not self.remedies.is_fix_settled:
            self.remedies.no_fix = NoFix(f"{_NO_FIX} --resume goes on from here, and takes new limits.")
            self.leave(Unfinished("fix", _NO_FIX, blocks_a_pass=False, is_at_a_limit=True))

    def _stop_short_of(self, work: Work, goal: str) -> None:
        """For work that the verdict does not need."""
        self.leave(Unfinished(work, f"A limit was reached before {goal}.", blocks_a_pass=False, is_at_a_limit=True))


def _cut_short(sighting: Sighting | None) -> Inconclusive:
    if sighting is None:
        return _at_a_limit("inputs", _INPUTS_LEFT)
    if sighting.mismatch:
        return replace(_at_a_limit("parts", _PARTS_LEFT), mismatch=sighting.mismatch)
    if sighting.failure.kind == "mismatch":
        return _at_a_limit("cause", "It differs from the original, and a limit ended the search for the cause.")
    return replace(_at_a_limit("cause", "A limit ended the search for the cause."), failure=sighting.failure)


def _at_a_limit(work: Work, reason: str) -> Inconclusive:
    return Inconclusive(reason, unfinished=(Unfinished(work, reason, is_at_a_limit=True),))


def number_among(faults: Sequence[Fault], fault: Fault) -> int | None:
    return next((number for number, known in enumerate(faults, start=1) if _is_same(known, fault)), None)


def _is_same(known: Fault, other: Fault) -> bool:
    """A signature is weaker than a fault, so the operators must agree too, and the attributes in the trigger."""
    if known.left or other.left:
        return known.left is other.left
    if (known.conversion or other.conversion) and not (
        known.conversion and other.conversion and known.blame == other.blame
    ):
        return False
    if not (known.oracle.signature.matches(other.oracle.signature) and _operator_sets(known) & _operator_sets(other)):
        return False
    theirs = list(all_nodes(other.best.model))
    return all(
        any(has_attributes_of(node, ours, known.aspects) for node in alike)
        for ours in all_nodes(known.best.model)
        if (alike := [node for node in theirs if node.op_type == ours.op_type])
    )


def _operator_sets(fault: Fault) -> set[tuple[str, ...]]:
    return {tuple(sorted(case.operators)) for case in (fault.located, fault.best)}


def places_of(subject: Subject, fault: Fault) -> tuple[Place, ...]:
    """Where the failure is in the user's model: inside a body if the repro shows that, else at the anchor.

    Nodes that were restored from an original are only in the model that the fault was found in.
    """
    if fault.left:
        return tuple(fault.left.nodes)
    ours = {(node.op_type, *node.output[:1]) for node in all_nodes(fault.best.model) if not is_constant(node)}
    for origins in (each.origins for each in (subject, fault.subject)):
        if shared := [node for node in all_nodes(origins.model) if (node.op_type, *node.output[:1]) in ours]:
            anchors = [node for node in shared if fault.anchor in node.output and not bodies_of(node)]
            return (origins.place_of((anchors or shared)[-1]),)
    return ()
