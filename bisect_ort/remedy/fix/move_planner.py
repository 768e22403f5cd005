"""Plans the changes that bring the nodes of a model from the CPU provider to the provider, and proves each."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import NodeProto

from bisect_ort.diagnose.placement.survey import Explained, explain
from bisect_ort.diagnose.variations import OLDEST_OPSET
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.fix import Change
from bisect_ort.graph.case import Case
from bisect_ort.graph.opsets import at_newer_opset, at_older_opset, opset_of
from bisect_ort.remedy.attempts import Attempts
from bisect_ort.remedy.fix.proving import Prover
from bisect_ort.remedy.proof.comparison import NotProvedError
from bisect_ort.remedy.taken_forms import FormSearch, name_for, rewrites_for
from bisect_ort.remedy.workpiece import Edited, Workpiece, key_of
from bisect_ort.rewrites.registry import MENDS, REWRITES, Rewrite
from bisect_ort.rewrites.site import Refusal
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle

MOST_ROUNDS = 8
LOWER, RAISE, CONSTANT_WEIGHTS = "lower_opset", "raise_opset", "defaults_as_constants"
# A rewrite for the nodes of one type, an opset to go down to, or the name of another change to the whole file.
Idea = tuple[str, Rewrite] | int | str


@dataclass(frozen=True)
class Move:
    idea: Idea
    change: Change
    case: Case  # the whole model after it


def _name_of(idea: Idea) -> str:
    if isinstance(idea, tuple):
        return name_for(*idea)
    return f"{LOWER} to {idea}" if isinstance(idea, int) else idea


class Planner:
    """Plans in rounds, since what a rewrite makes may be left too. An idea that has failed is not tried again."""

    def __init__(self, harness: Harness, fault: Fault) -> None:
        """`fault` says on which model and inputs a change is proved."""
        self.attempts = Attempts()
        self._harness, self._prover = harness, Prover(harness, fault.subject, fault)
        # Any failure of a sample counts, so the signature does not matter.
        seconds = harness.rules.full_seconds
        self._oracle = oracle = Oracle(fault.subject.target, fault.oracle.signature, seconds, reference_reaches="run")
        self._target = oracle.target.keeping_names()
        self._given_up: set[Idea] = set()

    def give_up(self, idea: Idea, why: str) -> None:
        self._given_up.add(idea)
        self.attempts.failed(_name_of(idea), why)

    def plan(self, start: Case) -> list[Move]:
        """Returns the moves after which the fewest nodes are left. None has been run on the whole model."""
        moves: list[Move] = []
        best, fewest, oldest = 0, len(self._harness.placement.of_nodes(start, self._target).left), self._oldest_opset
        for _ in range(MOST_ROUNDS):
            case = moves[-1].case if moves else start
            placed = self._harness.placement.of_nodes(case, self._target)
            if placed.logged.node_counts and len(placed.left) < fewest:
                best, fewest = len(moves), len(placed.left)
            explained = explain(self._harness, placed, case.runs, self._oracle.target)
            self._harness.budget.require()  # or else a cause that was cut short would look like a node that cannot move
            if not (further := self._round(case, explained)):
                break
            moves += further
        # Rewrites may have been chosen for an older opset, which the rest of the model has proved not to allow.
        return self.plan(start) if self._oldest_opset > oldest else moves[:best]

    def plan_without(self, idea: Idea, start: Case) -> list[Move]:
        """Returns the plan that is left if an idea is given up, without giving it up."""
        self._given_up.add(idea)
        try:
            return self.plan(start)
        finally:
            self._given_up.discard(idea)

    @property
    def _oldest_opset(self) -> int:
        return max((idea + 1 for idea in self._given_up if isinstance(idea, int)), default=OLDEST_OPSET)

    def _round(self, case: Case, explained: Sequence[Explained]) -> list[Move]:
        """Returns the next moves. Rewrites come first, since what they make may need an older opset as well."""
        by_opset = [each for each in explained if each.reason.opset]
        return (
            self._with_constant_weights(case, [each for each in explained if each.reason.aspect == "constant"])
            or self._rewritten(case, [each for each in explained if not each.reason.opset])
            or self._at_another_opset(case, [each.reason.opset for each in by_opset if each.reason.opset])
            or self._rewritten(case, by_opset, may_lower_opset=False)
        )

    def _with_constant_weights(self, case: Case, explained: Sequence[Explained]) -> list[Move]:
        mend = next(each for each in MENDS if each.name == CONSTANT_WEIGHTS)
        nodes = [node for each in explained for node in each.group.nodes]
        if not nodes or mend.name in self._given_up:
            return []
        whole = Workpiece(self._harness, case)
        try:
            edited = whole.mended(nodes, mend)
        except Refusal as refusal:
            self.attempts.refused(mend.name, "model", refusal)
            return []
        return self._if_proved(mend.name, Change(mend.name, mend.description, []), whole, edited)

    def _rewritten(self, case: Case, explained: Sequence[Explained], *, may_lower_opset: bool = True) -> list[Move]:
        oldest = self._oldest_opset if may_lower_opset else opset_of(case.model)
        search = FormSearch(self._harness, self._oracle, oldest, self.attempts)
        whole, keys = Workpiece(self._harness, case), dict[tuple[str, Rewrite], list[str]]()
        for each in explained:
            given_up = [rewrite for rewrite in REWRITES if (each.group.op_type, rewrite) in self._given_up]
            if rewrite := search.rewrite_for(whole, each, given_up):
                keys.setdefault((each.group.op_type, rewrite), []).extend(map(key_of, each.group.nodes))
        failures = len(self._given_up)
        moves = self._applied(case, keys)
        is_worth_another_look = not moves and len(self._given_up) > failures
        return self._rewritten(case, explained, may_lower_opset=may_lower_opset) if is_worth_another_look else moves

    def _applied(self, case: Case, keys: dict[tuple[str, Rewrite], list[str]]) -> list[Move]:
        moves: list[Move] = []
        for (op_type, rewrite), own in keys.items():
            whole = Workpiece(self._harness, moves[-1].case if moves else case)
            edited = whole.rewritten([whole.nodes[key] for key in own if key in whole.nodes], [rewrite])
            change = Change(rewrite.name, rewrite.description, list(map(whole.origins.place_of, edited.nodes)))
            moves += self._if_proved((op_type, rewrite), change, whole, edited) if edited.nodes else []
        return moves

    def _at_another_opset(self, case: Case, opsets: Sequence[int]) -> list[Move]:
        """Raises the opset if a node needs that, and else lowers it as far as the nodes need and the model allows."""
        current = opset_of(case.model)
        if (newer := max(opsets, default=0)) > current and RAISE not in self._given_up:
            if model := at_newer_opset(case.model, newer):
                change = Change(RAISE, f"Converts the model to opset {newer} with ONNX's own converter.", [])
                whole = Workpiece(self._harness, case)
                return self._if_proved(RAISE, change, whole, Edited.of(case.with_model(model)))
            self.give_up(RAISE, f"ONNX cannot convert the model to opset {newer}")
        for opset in sorted({opset for opset in opsets if self._oldest_opset <= opset < current}):
            if moves := self._lowered(case, opset):
                return moves
            if opset not in self._given_up:
                self.give_up(opset, "some nodes or types have no equal there")
        return []

    def _lowered(self, case: Case, opset: int) -> list[Move]:
        """Lowers the opset, after decomposing the nodes that have no equal there."""
        whole = Workpiece(self._harness, case)
        keys: dict[tuple[str, Rewrite], list[str]] = {}
        for node in (node for node in whole.nodes.values() if not whole.have_equals_in([node], opset)):
            if (rewrite := self._rewrite_that_fits(whole, node, opset)) is None:
                return []
            keys.setdefault((node.op_type, rewrite), []).append(key_of(node))
        failures, moves = len(self._given_up), self._applied(case, keys)
        if len(self._given_up) > failures:
            return self._lowered(case, opset)
        case = moves[-1].case if moves else case
        if (model := at_older_opset(case.model, opset)) is None:
            return []
        change = Change(LOWER, f"Declares opset {opset}, in which every node means the same.", [])
        last = self._if_proved(opset, change, Workpiece(self._harness, case), Edited.of(case.with_model(model)))
        return [*moves, *last] if last else []

    def _rewrite_that_fits(self, whole: Workpiece, node: NodeProto, opset: int) -> Rewrite | None:
        for rewrite, made in rewrites_for(whole, node, "opset"):
            is_open = (node.op_type, rewrite) not in self._given_up
            if is_open and whole.have_equals_in(made, opset):
                return rewrite
        return None

    def _if_proved(self, idea: Idea, change: Change, whole: Workpiece, edited: Edited) -> list[Move]:
        try:
            return [Move(idea, self._prover.proved(change, whole, edited), edited.case)]
        except NotProvedError as error:
            self.give_up(idea, str(error))
            return []
