"""Takes one finding down to its smallest case, within the user's limits."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from bisect_ort.findings import SizeDependence
from bisect_ort.graph.case import Case
from bisect_ort.graph.walk import bodies_of, is_constant
from bisect_ort.oracle.verdict import BudgetSpentError, Verdict
from bisect_ort.reduction import driver
from bisect_ort.reduction.problem import Problem, Traits
from bisect_ort.reduction.search import Anchor, close_in, find_anchor
from bisect_ort.reduction.slicer import Slicer, slicers_for
from bisect_ort.stages.context import Context
from bisect_ort.stages.finding import Finding
from bisect_ort.units import format_size

REPEATS = 3
FEWEST_NODES_OF_A_SIZE_FAULT = 4


class Hunt:
    def __init__(self, context: Context, finding: Finding, before_trial: Callable[["Hunt"], None]) -> None:
        self.context, self.finding, self.oracle, self.lab = context, finding, finding.oracle, context.lab
        self.is_stopped = False  # by a limit
        self.is_one_minimal = False
        self.size_dependence: SizeDependence | None = None
        self.largest_passing: Case | None = None
        self._before_trial = before_trial
        self.problem = self._new_problem()
        self.searched = self.best  # the node set, before any edit

    @property
    def best(self) -> Case:
        return self.problem.best

    @property
    def is_tied(self) -> bool:
        """Whether the repro still holds the node at which the original starts to fail."""
        return any(self.finding.anchor in node.output for node in self.best.model.graph.node)

    def _new_problem(self) -> Problem:
        failure, reference = self.finding.failure, self.finding.reference_failure
        traits = Traits(
            message=failure.message if failure.kind == "error" else "",
            at_creation=failure.stage == "create",
            is_costly=self.oracle.is_costly,
            is_blind=self.oracle.reference_reaches is None and failure.kind not in ("error", "mismatch"),
            may_infer=not (reference and reference.stage == "create" and reference.kind != "error"),
            hides_values=self.context.options.anonymize,
        )
        may_differ = failure.stage == "run" and failure.kind != "mismatch"
        return Problem(
            self.finding.located or self.finding.whole,
            self._judge,
            self.lab.record,
            traits,
            self.lab.record_on_target if may_differ and self.lab.has_reference and not self.lab.bench.command else None,
            lambda case: self.lab.note_progress(case.node_count),
        )

    def _judge(self, case: Case) -> Verdict:
        self._before_trial(self)
        return self.oracle.judge(case)

    @contextlib.contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        self.lab.begin(name)
        try:
            with self.lab.limited():
                yield
        except BudgetSpentError:
            self.is_stopped = True

    def search(self) -> None:
        with self._phase("search"):
            self.lab.note_progress(self.best.node_count)
            self._find_nodes()
            self.searched = self.best
            self.lab.begin("repeat")
            if self._turns_out_flaky():
                self.lab.begin("search")
                self._find_nodes()
            self._regain_sight()
        self.searched = self.best

    def start_again(self) -> None:
        self.finding.located = self.finding.anchor = self.size_dependence = self.largest_passing = None
        self.problem, self.is_one_minimal = self._new_problem(), False
        self.search()
        self.simplify()

    def _find_nodes(self) -> None:
        if self.finding.located or not self.finding.whole.node_count:
            return
        self.problem.anchor_op = None
        slicers = slicers_for(self.problem, self.finding.whole)
        anchor = find_anchor(self.problem, slicers[0])
        node = slicers[0].index.nodes[anchor.position]
        self.finding.anchor = next(filter(None, node.output), None)
        owns_nodes = bool(bodies_of(node)) or any(
            (function.domain, function.name) == (node.domain, node.op_type) for function in self.best.model.functions
        )
        if self.oracle.signature.is_weak and not owns_nodes:
            self.problem.anchor_op = node.op_type
        nodes = close_in(self.problem, slicers, anchor)
        if self.finding.failure.kind in ("memory", "device_lost") and len(nodes) > 1:
            self._measure_size_dependence(slicers[0], anchor, nodes)

    def _turns_out_flaky(self) -> bool:
        """A lucky first failure makes the search take chance passes for real ones."""
        if self.oracle.flakiness:
            return False
        if self.oracle.fails_steadily(self.best, int(self.best.node_count > 1) if self.oracle.is_costly else REPEATS):
            return False
        for case in (self.finding.whole, self.best):
            if not self.oracle.flakiness:
                self.oracle.adapt_to_flakiness(case, fixed_tries=self.context.options.tries)
        return True

    def _regain_sight(self) -> None:
        """The reference may have failed on another part of the model, and pass on this one."""
        if self.oracle.reference_reaches == "run" or self.oracle.bar or not self.lab.has_reference:
            return
        if self.lab.on_reference(self.best).ran_through:
            self.oracle.reference_reaches = "run"
            self.problem.traits = replace(self.problem.traits, is_blind=False, may_infer=True)
        elif self.context.options.diagnose:
            self.lab.bench.runtimes.onnx.start_spares()

    def _measure_size_dependence(self, slicer: Slicer, anchor: Anchor, nodes: list[int]) -> None:
        passing = slicer.build(anchor.nearest_first[1:])
        seen = passing and self.lab.observe(passing, self.oracle.trial())
        if not passing or not seen or not seen.ran_through:
            return
        if self.finding.failure.kind == "memory" and seen.peak_memory > self.lab.bench.memory_limit / 2:
            evidence = f"the largest passing slice already takes {format_size(seen.peak_memory)}"
        elif len(nodes) >= FEWEST_NODES_OF_A_SIZE_FAULT and self._fails_without(slicer, anchor.position):
            evidence = "the model still fails without the node at which it starts to"
        else:
            return
        self.largest_passing = passing
        self.size_dependence = SizeDependence(
            self.best.node_count, self.best.data_bytes, passing.node_count, passing.data_bytes, evidence
        )

    def _fails_without(self, slicer: Slicer, position: int) -> bool:
        rest = slicer.build([other for other in slicer.index.operators if other != position])
        return rest is not None and self._judge(rest) is Verdict.SAME

    def simplify(self) -> None:
        if self.is_stopped:
            return
        with self._phase("simplify"):
            if not self.size_dependence:  # there, anything smaller passes, and each trial is slow
                driver.simplify(self.problem)
            self.is_one_minimal = True

    @property
    def culprits(self) -> set[str]:
        """Outputs of the nodes of the whole model's main graph that the failure needs."""
        return {name for node in self.searched.model.graph.node if not is_constant(node) for name in node.output} - {""}
