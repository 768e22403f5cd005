"""Finds why a provider leaves the nodes of a small case, by changing one aspect at a time until it takes them."""

from dataclasses import dataclass, replace

from bisect_ort.diagnose import operand_variations, rank_variations, variations
from bisect_ort.diagnose.search import Search
from bisect_ort.diagnose.variations import Variation, Variations, at_other_opsets
from bisect_ort.facts.changed_settings import Cure
from bisect_ort.graph.case import Case
from bisect_ort.graph.opsets import opset_of
from bisect_ort.runtime.target import Target
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import listed

MOST_CHANGES_AT_ONCE = 8
# What a provider looks at when it chooses its nodes, apart from the opset.
_KINDS = (
    variations.with_usual_types,
    variations.with_float_data,
    variations.with_default_attributes,
    operand_variations.with_constant_operands,
    variations.with_static_shapes,
    rank_variations.with_other_ranks,
)


@dataclass(frozen=True)
class Reason:
    """Why a provider leaves some nodes to the CPU provider."""

    aspect: str
    text: str
    failing: str = ""  # completes "It is left ..."
    taken: Case | None = None  # the nearest case that the provider takes
    optimizers: tuple[str, ...] = ()  # without any one of these, the node is not made
    switches: tuple[Cure, ...] = ()  # the provider's own options, with each of which it has taken the nodes

    @property
    def opset(self) -> int | None:
        """The opset at which the provider takes the nodes, if nothing else has to change."""
        return opset_of(self.taken.model) if self.taken and self.aspect == "opset" else None


def reason_in_the_neighbours(target: Target, op_type: str) -> Reason:
    """Returns the reason for a node that the provider takes once it is cut out."""
    text = f"{target.facts.title} takes such a {op_type} alone, but not among the nodes around it."
    return Reason("context", text, "among other nodes")


def find_reason(harness: Harness, target: Target, case: Case, op_type: str) -> Reason:
    """Finds why the provider leaves a node of this type. It makes sessions, and runs none.

    `case` is that node, or the nodes that an optimizer makes it of.
    """
    search = _ReasonSearch(harness, target, case, op_type)
    return search.with_switches(search.in_the_node() if op_type in case.operators else search.in_a_made_node())


class _ReasonSearch(Search):
    """Lets a variation pass if the provider takes all its nodes."""

    results = Search.results | {Verdict.PASS: "is taken", Verdict.SAME: "is left to the CPU provider"}

    def __init__(self, harness: Harness, target: Target, case: Case, op_type: str) -> None:
        super().__init__(case)
        self._placement, self._target = harness.placement, target.keeping_names()
        self._op_type, self._title = op_type, target.facts.title

    def judge(self, varied: Case) -> Verdict:
        return self._verdict(varied, self._target) if self.is_sound(varied) else Verdict.INVALID

    def _verdict(self, case: Case, target: Target) -> Verdict:
        placed = self._placement.of_nodes(case, target)
        if not placed.logged.node_counts:  # it makes no session
            return Verdict.INVALID
        return Verdict.SAME if placed.left or placed.logged.is_all_on_cpu else Verdict.PASS

    def with_switches(self, reason: Reason) -> Reason:
        """Adds each option of the provider with which a session takes the nodes as they are."""
        for switch in self._target.facts.takes_more_with:
            cure = Cure(session_config=dict(switch.session_config))
            target = cure.applied_to(self._target)
            if target != self._target and self._verdict(self.case, target) is Verdict.PASS:
                text = f"{reason.text} With {cure}, it takes such a node as it is. {switch.caveat}"
                reason = replace(reason, text=text, switches=(*reason.switches, cure))
        return reason

    def in_the_node(self) -> Reason:
        """Tries other opsets, then one other change at a time, and then several at once at each opset."""
        title, op_type = self._title, self._op_type
        opsets = list(at_other_opsets(self.case, op_type))
        if other := self.first_passing(opsets):
            text = f"{title} takes {op_type} {other.passing}, and this model is at {opset_of(self.case.model)}."
            return Reason("opset", text, other.failing, other.case)
        for opset in (None, *opsets):
            if steps := self._changes_that_help(opset.case if opset else self.case, is_likely=opset is None):
                changes = [*steps, opset] if opset else steps
                failing, passing = (
                    listed([each.failing for each in changes]),
                    listed([each.passing for each in changes]),
                )
                text = f"{title} leaves {op_type} {failing}, and takes it {passing}."
                return Reason(steps[-1].aspect, text, failing, steps[-1].case)
        return Reason("operator", f"{title} lacks {op_type}, in every form that was tried.")

    def _changes_that_help(self, case: Case, *, is_likely: bool) -> list[Variation]:
        """Returns one change after which the case is taken, or else several on top of each other, or else none.

        Unless one change `is_likely` to do, a single session first shows whether all of them together would.
        """
        if is_likely and (single := self.first_passing(_forms_of(case))):
            return [single]
        steps = self._towards_the_plainest(case)
        if not self.first_passing(steps[-1:]):
            return []
        if not is_likely and (single := self.first_passing(_forms_of(case))):
            return [single]
        enough = self.first_passing(steps)
        return steps[: next(number for number, step in enumerate(steps, 1) if step is enough)]

    def _towards_the_plainest(self, case: Case) -> list[Variation]:
        """Returns a variation for each aspect but the rank, each on top of the one before. None of them is tried."""
        steps: list[Variation] = []
        for _ in range(MOST_CHANGES_AT_ONCE):
            done = {step.aspect for step in steps} | {"rank"}
            forms = (each for each in _forms_of(case) if each.aspect not in done and self.is_sound(each.case))
            if (step := next(forms, None)) is None:
                break
            steps.append(step)
            case = step.case
        return steps

    def in_a_made_node(self) -> Reason:
        """Finds the optimizers that make the node, and an opset at which they do not."""
        case, target, title, op_type = self.case, self._target, self._title, self._op_type
        made = f"makes a {op_type} of {listed(list(dict.fromkeys(case.operators)))}"
        if self._verdict(case, replace(target, optimization_level="disable")) is not Verdict.PASS:
            reason = self.in_the_node()
            if reason.aspect == "operator":  # the node that is made was not varied, only those that it is made of
                text = f"ONNX Runtime {made}, and {title} leaves that in every form that was tried."
                return replace(reason, text=text)
            return replace(reason, text=f"ONNX Runtime {made}. {reason.text}")
        suspects = self._placement.of_nodes(case, target).logged.modifying
        optimizers = [name for name in suspects if self._verdict(case, target.with_disabled([name])) is Verdict.PASS]
        who = f"The optimizer {listed(optimizers)}" if optimizers else "An optimizer"
        text = f"{who} {made}. {title} takes those nodes, and leaves the {op_type}."
        if older := self.first_passing(at_other_opsets(case, op_type, may_lack_it=True)):
            text += f" It takes them {older.passing}, and this model is at {opset_of(case.model)}."
            return Reason("opset", text, older.failing, older.case, tuple(optimizers))
        return Reason("optimizer", text, "once it is optimized", None, tuple(optimizers))


def _forms_of(case: Case) -> Variations:
    return (variation for kind in _KINDS for variation in kind(case))
