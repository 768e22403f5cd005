"""Traces a difference to a slice that is wrong on its own. Most faults are local: a few nodes show them."""

import logging
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from bisect_ort.examine.numerics.false_positives import (
    is_absent_from,
    is_discarded,
    only_magnifies_rounding,
    outputs_that_made_it,
)
from bisect_ort.examine.numerics.hidden import emptied_by_a_selection
from bisect_ort.examine.numerics.scan import Scan
from bisect_ort.examine.numerics.search_notes import SearchNotes
from bisect_ort.examine.numerics.wrong_slice import (
    WrongSlice,
    as_wrong_slice,
    differences_with_allowances,
)
from bisect_ort.failure.compare import LOSSES_OF_PRECISION
from bisect_ort.failure.thresholds import onset, suspicious, worst_by_allowance
from bisect_ort.graph.case import Case
from bisect_ort.graph.operators import draws_random_numbers
from bisect_ort.graph.walk import bodies_of, is_op, keep_items
from bisect_ort.rounding.allowances import explain
from bisect_ort.slicing.bodies import MAX_ITERATIONS, body_cases
from bisect_ort.slicing.problem import Problem
from bisect_ort.slicing.search import LOCAL, Anchor, find_anchor, gallop, trim
from bisect_ort.slicing.slicer import Slicer, slicers_for
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle

_log = logging.getLogger(__name__)

MOST_NODES_TRACED_IN_A_LOOP = 5000  # over all its iterations


class SliceSearch:
    """Looks for a wrong slice in one case, in two ways: part by part, and where the difference starts."""

    def __init__(self, harness: Harness, oracle: Oracle, whole: Case, learned: SearchNotes) -> None:
        """Prepares the search. `oracle` recognises any difference that is more than rounding."""
        self.first_divergence: str | None = None
        self._harness, self._whole, self._learned = harness, whole, learned
        self._onset, self._beyond_rounding = oracle, oracle.weighing("nudges")
        self._diverging = Problem(
            whole,
            partial(oracle.judge, harness),
            harness.reference.record,
            on_improvement=learned.on_smaller,
            expect=partial(oracle.expect, harness),
        )
        self._wrong = Problem(whole, partial(self._beyond_rounding.judge, harness), harness.reference.record)
        self._faithful, self._frozen = slicers_for(self._diverging, whole)
        self._never_expose(emptied_by_a_selection(harness, whole))  # they have nothing to compare, and can do harm
        self._index = self._faithful.index
        self._opened: dict[int, WrongSlice | None] = {}

    def scan(self, left_out: Collection[str] = ()) -> WrongSlice | None:
        """Tries every part on its own, since drift or randomness early in a model hides a fault further on."""
        index, learned = self._index, self._learned
        elsewhere = {index.producer[name] for name in left_out if name in index.producer}
        order = [position for position in index.depth_first() if position not in elsewhere]
        for position in order:
            if bodies_of(index.nodes[position]) and (wrong_slice := self._look_inside(position)):
                return replace(wrong_slice, first_divergence=None)
        scan = Scan(self._harness, self._onset, self._faithful, self._judge_case, learned)
        wrong_slice = scan.run(order)
        learned.parts = max(learned.parts, scan.parts, key=len)
        return wrong_slice

    def at_onset(self, scanned: WrongSlice | None = None) -> WrongSlice | None:
        """Finds the first tensor that diverges, and tries the nodes around it. A scan's result says where to look."""
        if not self._index.operators:
            return None
        outputs = [name for node in scanned.located.model.graph.node for name in node.output] if scanned else []
        near = max((self._index.producer[name] for name in outputs if name in self._index.producer), default=None)
        anchor = find_anchor(self._diverging, self._faithful, near=near, may_scout=False)
        self.first_divergence = self._diverging_output(anchor.position, anchor.nearest_first)
        if (wrong_slice := self._around(anchor, LOCAL)) is None:
            return None
        if wrong_slice.case is wrong_slice.located:
            return replace(wrong_slice, first_divergence=self.first_divergence)
        return wrong_slice if self._is_first(anchor.nearest_first) else replace(wrong_slice, first_divergence=None)

    def among_distant_nodes(self) -> WrongSlice | None:
        """Tries ever larger slices, for a model that is wrong though each part is right. This takes large trials."""
        if not self._index.operators:
            return None
        anchor = find_anchor(self._wrong, self._faithful, may_scout=False)
        return self._around(anchor, len(anchor.nearest_first))

    def _around(self, anchor: Anchor, most_nodes: int) -> WrongSlice | None:
        """Returns a wrong slice around the anchor, of at most so many nodes, or None."""
        attempts = ((self._faithful, 1, LOCAL), (self._frozen, LOCAL // 4, LOCAL))
        for slicer, start, limit in (*attempts, *[(self._faithful, 2 * LOCAL, most_nodes)] * (most_nodes > LOCAL)):
            if nodes := gallop(self._wrong, slicer, anchor, start, limit):
                wrong_slice = self._judge(slicer, trim(self._wrong, slicer, nodes))
                return wrong_slice and replace(
                    wrong_slice, anchor=next(iter(self._index.writes[anchor.position]), None)
                )
        return None

    def _is_first(self, prefix: list[int]) -> bool:
        """Whether the prefix is within rounding without its last node."""
        before = self._faithful.build(prefix[1:])
        return not (before and self._differs(before))

    def _diverging_output(self, position: int, prefix: list[int]) -> str | None:
        """Returns the first tensor that diverges in a prefix.

        The last node can have several outputs, or let a fusion spoil an earlier one, so a trial says which it is.
        """
        if not self._is_first(prefix):
            return None
        case = self._whole if len(prefix) == len(self._index.operators) else self._faithful.build(prefix)
        if case is None or self._onset.threshold is None or bodies_of(self._index.nodes[position]):
            return None
        differences = self._onset.try_case(self._harness, case)[1].differences or []
        names = {each.output for each in differences if self._onset.threshold.is_met_by(each)}
        return min(
            names & self._index.producer.keys(), key=lambda name: (self._index.producer[name], name), default=None
        )

    def _judge(self, slicer: Slicer, nodes: list[int]) -> WrongSlice | None:
        """Judges some nodes, their bodies first.

        By the time a fault reaches a body's outputs, it may look like another.
        """
        for position in sorted(nodes):
            if bodies_of(self._index.nodes[position]) and (wrong_slice := self._look_inside(position)):
                return wrong_slice
        case = slicer.build(nodes)
        return self._judge_case(case) if case else None

    def _judge_case(self, case: Case) -> WrongSlice | None:
        """Returns the case as a wrong slice, unless rounding explains it or it is a false positive.

        A fault that the cut has made is only noted. If an added output made it, no further slice exposes that output.
        """
        harness, learned, name = self._harness, self._learned, " + ".join(case.operators)
        if (found := as_wrong_slice(harness, self._onset, case)) is None:
            differences = differences_with_allowances(harness, self._onset, case)
            learned.note_no_fault(case, differences)
            worst = worst_by_allowance(differences)
            _log.info("%s shows no fault on its own.%s", name, f" {explain(worst)}" if worst else "")
            return None
        if why := self._why_false_positive(found):
            _log.info("%s is no fault of this model, since %s. %s", name, why, explain(found.worst))
            return None
        what = "rests on a result that ONNX leaves open" if found.undefined else "is wrong on its own"
        _log.info("%s %s. %s", name, what, explain(found.worst))
        return found

    def _why_false_positive(self, found: WrongSlice) -> str | None:
        """Says why a wrong slice does not count, and records that for the report. Returns None if it counts."""
        harness, learned = self._harness, self._learned
        if found.undefined:
            if not is_discarded(harness, found, self._own_outputs, learned.largest_seen):
                return None
            if found.undefined in LOSSES_OF_PRECISION:  # it may still move the outputs a little
                learned.explained.add(found.worst.output)
            return "ONNX leaves that result open, and the model's outputs do not depend on it"
        if added := outputs_that_made_it(harness, found, self._whole):
            learned.made_by_cuts.append((found.case.operators, added))
            self._never_expose(added)
            return f"it is wrong only if {added[0]!r} is made an output"
        if is_absent_from(harness, found, self._whole):
            learned.made_by_cuts.append((found.case.operators, []))
            return "it is wrong only when it is cut out"
        if only_magnifies_rounding(harness, found):
            learned.explained.add(found.worst.output)
            return "each of its nodes is right for the values that it got"
        return None

    @property
    def _own_outputs(self) -> Case:
        """The whole model, without the values that were exposed only because its outputs hide them."""
        model = self._whole.draft()
        keep_items(model.graph.output, lambda value: value.name not in self._learned.exposed)
        return self._whole.with_model(model)

    def _never_expose(self, names: Collection[str]) -> None:
        self._faithful, self._frozen = (
            replace(slicer, unexposed=slicer.unexposed.union(names)) for slicer in (self._faithful, self._frozen)
        )

    def _look_inside(self, position: int) -> WrongSlice | None:
        if position not in self._opened:
            self._opened[position] = self._search_bodies(position)
        return self._opened[position]

    def _search_bodies(self, position: int) -> WrongSlice | None:
        """Searches the bodies of a node that differs, one iteration after the other."""
        owner = self._faithful.build([position])
        if owner is None or not self._differs(owner):
            return None
        owner_position = next(number for number, node in enumerate(owner.model.graph.node) if bodies_of(node))
        traced_nodes = 0
        for number, inside in enumerate(body_cases(self._wrong, owner, owner_position), start=1):
            if traced_nodes > MOST_NODES_TRACED_IN_A_LOOP or number == MAX_ITERATIONS:
                self._learned.untried.update(self._index.writes[position][:1])
                break
            if oracle := self._differs(inside):
                search = SliceSearch(self._harness, oracle, inside, self._learned)
                if wrong_slice := search.scan():
                    at_onset = None if draws_random_numbers(inside) else search.at_onset(wrong_slice)
                    return replace(at_onset or wrong_slice, located=owner)
                traced_nodes += inside.node_count if is_op(self._index.nodes[position], "Loop", "Scan") else 0
        return None

    def _differs(self, case: Case) -> Oracle | None:
        """Returns an oracle for the case's difference from the reference, if that is more than rounding."""
        seen = replace(self._onset, threshold=suspicious()).try_case(self._harness, case)[1]
        worst = suspicious().worst(seen.differences)
        return replace(self._onset, threshold=onset(worst)) if worst else None
