"""Traces a difference to a slice that can be convicted. A fault is local: a few nodes are wrong on their own."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from bisect_ort.examine.numerics.conditioning import draws_random_numbers, is_ill_conditioned
from bisect_ort.examine.numerics.conviction import Conviction, convict
from bisect_ort.examine.numerics.scan import Scan
from bisect_ort.failure.precision import precision_of
from bisect_ort.failure.thresholds import onset, possibly_gross, suspicious
from bisect_ort.graph.case import Case
from bisect_ort.graph.walk import bodies_of, is_op
from bisect_ort.slicing.bodies import MAX_ITERATIONS, insides
from bisect_ort.slicing.problem import Problem
from bisect_ort.slicing.search import LOCAL, find_anchor, gallop, trim
from bisect_ort.slicing.slicer import Slicer, slicers_for
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.trials import Trials

LONG = 2000  # nodes
MOST_NODES_TRACED_IN_A_LOOP = 5000  # over all its iterations


class Tracer:
    """The two ways to look for a fault in one case: where the difference starts, and part by part."""

    def __init__(self, trials: Trials, oracle: Oracle, whole: Case, on_smaller: Callable[[Case], None]) -> None:
        """`oracle` recognises the difference as soon as it is more than rounding, in whatever way it shows."""
        self.first_divergence: str | None = None
        self.magnifies_rounding = False  # the reference itself moves as far where the difference starts
        self.untried: set[str] = set()  # nodes, by an output, that were not compared in full
        self._trials, self._whole, self._on_smaller = trials, whole, on_smaller
        self._onset, self._gross = oracle, replace(oracle, threshold=possibly_gross(whole.model))
        self._diverging = Problem(
            whole,
            partial(oracle.judge, trials),
            trials.record,
            on_improvement=on_smaller,
            expect=partial(oracle.expect, trials),
        )
        self._wrong = Problem(whole, partial(self._gross.judge, trials), trials.record)
        self._faithful, self._frozen = slicers_for(self._diverging, whole)
        self._index = self._faithful.index
        self._opened: set[int] = set()

    @property
    def is_long(self) -> bool:
        """If so, a scan costs less than the prefixes that it takes to find the onset."""
        return len(self._index.operators) >= LONG

    def at_onset(self, scanned: Conviction | None = None, *, is_verdict_enough: bool = False) -> Conviction | None:
        """Finds the first tensor that diverges, and tries the nodes around it. A scan's result says where to look."""
        if not self._index.operators:
            return None
        outputs = [name for node in scanned.located.model.graph.node for name in node.output] if scanned else []
        near = max((self._index.producer[name] for name in outputs if name in self._index.producer), default=None)
        anchor = find_anchor(self._diverging, self._faithful, near=near, may_scout=False)
        self.first_divergence = self._diverging_output(anchor.position, anchor.nearest_first)
        slicer, nodes = self._faithful, gallop(self._wrong, self._faithful, anchor, 1, LOCAL)
        if not nodes:
            slicer, nodes = self._frozen, gallop(self._wrong, self._frozen, anchor, LOCAL // 4, LOCAL)
        # Where rounding is fine, a gross error that takes distant nodes is a fault too.
        if (
            not nodes
            and not precision_of(self._whole.model).drifts
            and self._is_wrong_beyond_rounding(anchor.nearest_first)
        ):
            if is_verdict_enough:
                return self._judge(self._faithful, anchor.nearest_first)
            slicer = self._faithful
            nodes = gallop(self._wrong, slicer, anchor, 2 * LOCAL, len(anchor.nearest_first))
        if not nodes or not (conviction := self._judge(slicer, trim(self._wrong, slicer, nodes))):
            return None
        is_in_a_body = conviction.case is not conviction.located
        return replace(
            conviction,
            anchor=next(iter(self._index.writes[anchor.position]), None),
            first_divergence=conviction.first_divergence if is_in_a_body else self.first_divergence,
        )

    def _diverging_output(self, position: int, prefix: list[int]) -> str | None:
        """The node can have several outputs, or let a fusion spoil an earlier one, so the trial says which it is.

        None if the prefix before it is already off by more than rounding, since that tensor is then not the first.
        """
        before = self._faithful.build(prefix[1:])
        if before and self._differs(before):
            return None
        case = self._whole if len(prefix) == len(self._index.operators) else self._faithful.build(prefix)
        if case is None or self._onset.threshold is None or bodies_of(self._index.nodes[position]):
            return None
        differences = self._onset.try_case(self._trials, case)[1].differences or []
        names = {each.output for each in differences if self._onset.threshold.is_met_by(each)}
        return min(
            names & self._index.producer.keys(), key=lambda name: (self._index.producer[name], name), default=None
        )

    def scan(self, left_out: Collection[str] = ()) -> Conviction | None:
        """Drift or randomness early in a model hides a fault further on, so every part gets a trial of its own."""
        index = self._index
        elsewhere = {index.producer[name] for name in left_out if name in index.producer}
        order = [position for position in index.depth_first() if position not in elsewhere]
        for position in order:
            if bodies_of(index.nodes[position]) and (conviction := self._look_inside(position)):
                return replace(conviction, first_divergence=None)
        scan = Scan(self._trials, self._gross, self._faithful)
        conviction = scan.run(order)
        self.untried |= scan.untried
        return conviction and replace(conviction, first_divergence=None)

    def _is_wrong_beyond_rounding(self, nodes: list[int]) -> bool:
        """The reference is asked first, since cutting down so many nodes takes many large trials."""
        if (case := self._faithful.build(nodes)) is None or self._gross.threshold is None:
            return False
        worst = self._gross.threshold.worst(self._gross.try_case(self._trials, case)[1].differences)
        self.magnifies_rounding = worst is not None and is_ill_conditioned(self._trials, case, worst)
        return worst is not None and not self.magnifies_rounding

    def _judge(self, slicer: Slicer, nodes: list[int]) -> Conviction | None:
        """A fault inside a body comes first: by the time it reaches the body's outputs, it may look like another."""
        for position in sorted(nodes):
            if bodies_of(self._index.nodes[position]) and (conviction := self._look_inside(position)):
                return conviction
        case = slicer.build(nodes)
        return convict(self._trials, self._gross, case) if case else None

    def _look_inside(self, position: int) -> Conviction | None:
        if position in self._opened:
            return None
        self._opened.add(position)
        owner = self._faithful.build([position])
        if owner is None or not self._differs(owner):
            return None
        owner_position = next(number for number, node in enumerate(owner.model.graph.node) if bodies_of(node))
        traced_nodes = 0
        for number, inside in enumerate(insides(self._wrong, owner, owner_position), start=1):
            if traced_nodes > MOST_NODES_TRACED_IN_A_LOOP or number == MAX_ITERATIONS:
                self.untried.update(self._index.writes[position][:1])
                break
            if oracle := self._differs(inside):
                tracer = Tracer(self._trials, oracle, inside, self._on_smaller)
                conviction = (None if draws_random_numbers(inside) else tracer.at_onset()) or tracer.scan()
                self.untried |= tracer.untried
                if conviction:
                    return replace(conviction, located=owner)
                traced_nodes += inside.node_count if is_op(self._index.nodes[position], "Loop", "Scan") else 0
        return None

    def _differs(self, case: Case) -> Oracle | None:
        """An oracle for the case's difference from the reference, if that is more than rounding."""
        threshold = suspicious(case.model, None)
        seen = replace(self._onset, threshold=threshold).try_case(self._trials, case)[1]
        worst = threshold.worst(seen.differences)
        return replace(self._onset, threshold=onset(case.model, worst)) if worst else None
