"""Finds every place in the whole model that has a known fault: by the repro's pattern, and then by its own slice."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property

from onnx import NodeProto

from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.examine.numerics.wrong_slice import as_wrong_slice
from bisect_ort.facts.repro import Diagnosed
from bisect_ort.graph.attributes import has_attributes_of
from bisect_ort.graph.case import Case
from bisect_ort.graph.likeness import static_fingerprint, types_and_ranks
from bisect_ort.graph.patterns import Match, Pattern
from bisect_ort.graph.slices import cut, with_only_outputs
from bisect_ort.graph.walk import bodies_of
from bisect_ort.known.matching import Matcher
from bisect_ort.remedy.workpiece import Workpiece, key_of
from bisect_ort.rewrites.registry import Rewrite
from bisect_ort.slicing.slicer import slicers_by_scope
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.verdict import Verdict

MOST_SLICES, MOST_READERS = 40, 3
LARGEST_PATTERN = 30
PlaceNodes = dict[str, NodeProto]  # by the keys of the repro's nodes, those that stand for them


def _keys_of(match: Match) -> frozenset[str]:
    return frozenset(map(key_of, match))


class Places:
    """The places of one fault. Matches that look alike in every detail share one trial."""

    def __init__(self, harness: Harness, diagnosed: Diagnosed, whole: Workpiece) -> None:
        fault, self._aspects = diagnosed.fault, diagnosed.cause.diagnosis.aspects
        self._harness, self._fault, self._whole = harness, fault, whole
        counterparts = whole.counterparts(fault.best, fault.located)
        self.known: PlaceNodes = {key: node for key, node in counterparts.items() if not bodies_of(node)}
        source, at_creation = fault.oracle.value_source(harness), fault.oracle.signature.stage == "create"
        self._slicer = slicers_by_scope(whole.flat, source, may_invent=at_creation)
        self._shows: dict[Hashable, bool | None] = {}

    def find(
        self, is_wanted: Callable[[PlaceNodes], bool] = lambda place: True, *, by_pattern_only: bool = False
    ) -> list[PlaceNodes]:
        """Returns the known place, and then the other matches of its pattern that have the fault."""
        if (pattern := self._pattern) is None:
            return [self.known]
        own = tuple(pattern.nodes)
        others = [match for match in self._other_matches(pattern) if is_wanted(self._as_place(match))]
        unsure = [] if by_pattern_only else [match for match in others if _keys_of(match) not in self._known_to_fail]
        if unsure:
            is_telling = not self._fault.oracle.is_costly and bool(self._slice_fails(own))
            matches = self._recording_ahead(unsure, are_alike_skipped=True) if is_telling else unsure
            healthy = [match for match in matches if not self._has_fault(match, own, are_slices_telling=is_telling)]
            others = [match for match in others if match not in healthy]
        return [self.known, *map(self._as_place, others)]

    @cached_property
    def _known_to_fail(self) -> set[frozenset[str]]:
        """The keys of the nodes at each place that surely matches this fault, if it is a known one."""
        matches = Matcher(self._whole.flat).matches(hint.fault.forms) if (hint := self._fault.known) else ()
        return {_keys_of(each.nodes) for each in matches if each.is_sure}

    def failing_alike(self) -> Iterator[PlaceNodes]:
        """Yields the other places whose slices fail the same way. At creation, nodes that are alike share a trial."""
        oracle, known = self._fault.oracle, dict[Hashable, bool]()
        others = list(self._other_matches(self._pattern)) if self._pattern else []
        is_static = oracle.signature.stage == "create"
        for number, match in enumerate(self._recording_ahead(others, are_alike_skipped=is_static)):
            details = static_fingerprint(match, self._whole.facts) if is_static else number
            if details not in known:
                known[details] = any(map(self._fails_alike, self._slices_of(match)))
            if known[details]:
                yield self._as_place(match)

    def _recording_ahead(self, matches: Sequence[Match], *, are_alike_skipped: bool) -> Iterable[Match]:
        """Returns the matches. As they are gone through, the inputs of many slices are recorded in one run."""
        if len(matches) < 2 or (slicer := self._slicer(())) is None:
            return matches
        index, firsts = slicer.index, dict[Hashable, Match]()

        def inputs_of(match: Match) -> Sequence[str]:
            keys = list(map(key_of, match))
            details = static_fingerprint(match, self._whole.facts) if are_alike_skipped else tuple(keys)
            is_tried = firsts.setdefault(details, match) is match and all(key in index.producer for key in keys)
            return cut(index, [index.producer[key] for key in keys]).inputs if is_tried else []

        return slicer.recorder.in_batches(matches, inputs_of)

    def _slices_of(self, match: Match) -> Iterator[Case]:
        """Yields the slice of a match, and then one without the outputs that it shares with the known place.

        A value that two places share becomes an output of the slice of each, which can stop a fusion.
        The rest of the model cannot show such a place later, since the shared node is cut out with the known one.
        """
        if case := self._slice(match):
            yield case
            read = {name for node in match for name in node.input}
            last = [value.name for value in case.model.graph.output if value.name not in read]
            if any(node in self.known.values() for node in match) and 0 < len(last) < len(case.model.graph.output):
                yield with_only_outputs(case, last)

    def _fails_alike(self, case: Case) -> bool:
        oracle = self._fault.oracle
        if oracle.judge(self._harness, case) is not Verdict.SAME:
            return False
        return oracle.threshold is None or as_wrong_slice(self._harness, oracle, case) is not None

    def _other_matches(self, pattern: Pattern) -> Iterator[Match]:
        own, aspects = tuple(pattern.nodes), self._aspects
        matches = pattern.matches(
            self._whole.nodes.values(), lambda ours, theirs: has_attributes_of(theirs, ours, aspects)
        )
        return (match for match in matches if match != own)

    def also_cured(self, key: str, rewrites: Sequence[Rewrite], found: Sequence[PlaceNodes]) -> list[PlaceNodes]:
        """Finds other nodes like the repro's with this key, which fail among other neighbours until rewritten.

        A node that gives a wrong shape fails only in whatever reads it, so the rest of the pattern may be chance.
        """
        own, done = self.known[key], {key_of(place[key]) for place in found}
        if len(self.known) == 1 or not rewrites[0].operators or self._fault.oracle.is_costly:
            return []
        alike = [
            node
            for other, node in self._whole.nodes.items()
            if other not in done and node.op_type == own.op_type
            if has_attributes_of(node, own, self._aspects) and self._whole.can_rewrite(node, rewrites)
        ]
        is_cured: dict[Hashable, bool] = {}
        places = []
        for node in alike:
            group = (node, *self._neighbours(node))
            details = static_fingerprint(group, self._whole.facts)
            if details not in is_cured and len(is_cured) < MOST_SLICES:
                is_cured[details] = bool(self._try(group)) and self._passes_rewritten(group, rewrites)
            places += [{key: node}] if is_cured.get(details) else []
        return places

    def _neighbours(self, node: NodeProto) -> list[NodeProto]:
        if (slicer := self._slicer(self._whole.scopes[key_of(node)])) is None:
            return []
        index, position = slicer.index, slicer.index.producer[key_of(node)]
        readers = [reader for name in index.writes[position] for reader in index.readers.get(name, ())]
        near = (index.nodes[each] for each in dict.fromkeys([*index.producers_for(position), *readers[:MOST_READERS]]))
        return [
            each
            for each in near
            if each.op_type != node.op_type and key_of(each) in self._whole.scopes and not bodies_of(each)
        ]

    def _passes_rewritten(self, group: Match, rewrites: Sequence[Rewrite]) -> bool:
        case, oracle = self._slice(group), self._fault.oracle
        assert case
        piece = Workpiece(self._harness, case, is_as_fed=True)
        edited = piece.rewritten([piece.nodes[key_of(group[0])]], rewrites)
        experiments = Experiments(self._harness, oracle, edited.case)
        return bool(edited.nodes) and experiments.outcome(oracle.target)[0] is Verdict.PASS

    @cached_property
    def _pattern(self) -> Pattern | None:
        """The repro's nodes, unless an edit has passed by some that lie between them."""
        located = [node for node in self._whole.counterparts(self._fault.located).values() if not bodies_of(node)]
        for nodes in (list(self.known.values()), located):
            if 0 < len(nodes) <= LARGEST_PATTERN and all(node in nodes for node in self.known.values()):
                pattern = Pattern(nodes[::-1], lambda name: self._whole.facts.stored(name) is not None)
                if pattern.is_connected:
                    return pattern
        return None

    def _as_place(self, match: Match) -> PlaceNodes:
        assert self._pattern
        return {key: match[self._pattern.nodes.index(node)] for key, node in self.known.items()}

    def _has_fault(self, match: Match, own: Match, *, are_slices_telling: bool) -> bool:
        """Whether a match fails too. Where no slice can tell, it must have the known place's types and ranks."""
        fault, types = self._fault, self._whole.facts.types
        theirs, ours = ([types_and_ranks(node.input, types) for node in nodes] for nodes in (match, own))
        is_alike = theirs == ours
        if is_alike and fault.oracle.threshold and "values" in self._aspects:
            return True  # its slice may pass only on these inputs
        fails = self._slice_fails(match) if are_slices_telling else None
        return is_alike if fails is None else fails

    def _slice_fails(self, match: Match) -> bool | None:
        """Whether the slice of a match fails, or None if that cannot be told."""
        details = static_fingerprint(match, self._whole.facts)
        if self._shows.get(details) is None and len(self._shows) < MOST_SLICES:
            self._shows[details] = self._try(match)
        return self._shows.get(details)

    def _slice(self, match: Match) -> Case | None:
        keys = list(map(key_of, match))
        slicer = self._slicer(max((self._whole.scopes[key] for key in keys), key=len))
        if slicer is None or any(key not in slicer.index.producer for key in keys):
            return None
        return slicer.build([slicer.index.producer[key] for key in keys])

    def _try(self, match: Match) -> bool | None:
        oracle = self._fault.oracle
        if (case := self._slice(match)) is None:
            return None
        verdict, _ = Experiments(self._harness, oracle, case).outcome(oracle.target)
        if verdict is Verdict.PASS:
            return False
        return True if verdict is not Verdict.INVALID and oracle.reference_accepts(self._harness, case) else None
