"""Takes a vote on who is right when the target and the reference differ, since no evaluator is an authority.

The CPU provider and onnx.reference each have faults of their own. A fix must never be made towards the side that is
wrong, and a bug report must not go to the side that is right.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from onnx import AttributeProto

from bisect_ort.facts.diagnosis import Vote
from bisect_ort.facts.measurements import Side
from bisect_ort.facts.repro import Repro
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.flatten import is_flat, place_of
from bisect_ort.graph.index import Index
from bisect_ort.graph.replace import with_nodes_replaced
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import is_constant, keep_items
from bisect_ort.rewrites.apply import replacement_for
from bisect_ort.rewrites.registry import REWRITES
from bisect_ort.rewrites.site import Refusal
from bisect_ort.runtime.providers import CPU
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle, ValueSource

MOST_NODES, MOST_FORMS = 8, 8
# An evaluator that changes its answer, in another form or in a later release, outweighs one that only has an answer.
WEAK, STRONG = 1, 2
_ALWAYS_MATTER = (AttributeProto.FLOAT, AttributeProto.FLOATS, AttributeProto.STRINGS)


@dataclass(frozen=True)
class Disagreement:
    """The answers of the target and of the reference for one case."""

    harness: Harness
    oracle: Oracle
    case: Case
    got: Sequence[Feeds]
    expected: Sequence[Feeds]

    @classmethod
    def over(cls, harness: Harness, oracle: Oracle, case: Case) -> "Disagreement | None":
        """Runs the case on the target and on the reference. Returns None if either gives no answer."""
        with harness.budget.suspended():
            expected, got = harness.reference.record(case), harness.trials.record(case, oracle.target, oracle.seconds)
        return cls(harness, oracle, case, got, expected) if expected and got else None

    def side_of(self, answer: Sequence[Feeds] | None) -> Side | None:
        """Returns the side that a third answer agrees with, or None if it is missing or close to both."""
        if not answer or not self.oracle.threshold:
            return None
        any_sort = replace(self.oracle.threshold, sort=None)
        target_differs, reference_differs = (
            any_sort.worst(self.harness.comparer.differences(self.case, each, answer))
            for each in (self.got, self.expected)
        )
        if target_differs:
            return "neither" if reference_differs else "reference"
        return "target" if reference_differs else None


def collect_votes(harness: Harness, repro: Repro) -> list[Vote]:
    """Asks other evaluators, a newer release and rewrites of the repro. All are asked, since two can share a fault."""
    disagreement = Disagreement.over(harness, repro.oracle, repro.case)
    return (
        [*_evaluators(disagreement), *_newer_releases(disagreement), *_other_forms(disagreement)]
        if disagreement
        else []
    )


def _evaluators(disagreement: Disagreement) -> Iterator[Vote]:
    """Asks whichever of the CPU provider and onnx.reference is not the reference."""
    harness, is_on_cpu = disagreement.harness, disagreement.oracle.target.provider == CPU
    if harness.evaluators.has_second_opinion:
        side = disagreement.side_of(harness.evaluators.second_opinion(disagreement.case))
        if side and (
            side == "reference"
            or not _ignored_attribute(disagreement.case, harness.evaluators.second_opinion, harness.reference.record)
        ):
            yield Vote("onnx.reference", side, WEAK)
        return
    if not is_on_cpu and (side := disagreement.side_of(harness.evaluators.on_cpu_provider(disagreement.case))):
        yield Vote("the CPU provider", side, WEAK)
    if name := _ignored_attribute(disagreement.case, harness.reference.record, harness.evaluators.on_cpu_provider):
        yield Vote(f"the fact that onnx.reference passes over the attribute {name}", "target", STRONG)


def _ignored_attribute(case: Case, onnx_reference: ValueSource, on_cpu: ValueSource) -> str | None:
    """Returns an attribute that onnx.reference ignores: removing it changes only the CPU provider's result.

    A flag or a size may rightly have no effect on a repro, so only numbers and the names of functions count.
    """
    for position, node in enumerate(case.model.graph.node):
        for name in (each.name for each in node.attribute if each.type in _ALWAYS_MATTER and not is_constant(node)):
            model = case.draft()
            keep_items(model.graph.node[position].attribute, lambda each: each.name != name)  # noqa: B023
            without = case.with_model(model)
            if _is_unchanged(onnx_reference, case, without) and _is_unchanged(on_cpu, case, without) is False:
                return name
    return None


def _is_unchanged(evaluate: ValueSource, first: Case, second: Case) -> bool | None:
    """Returns whether both cases give the same bits, or None if either cannot be run."""
    checksums = [[feed.checksum for run in evaluate(case) or () for feed in run.values()] for case in (first, second)]
    return checksums[0] == checksums[1] if all(checksums) else None


def _newer_releases(disagreement: Disagreement) -> Iterator[Vote]:
    """Asks the newest installed release. It shares most of the reference's code, so only a changed answer counts."""
    harness = disagreement.harness
    version, answer = next(harness.evaluators.on_newer_cpu_providers(disagreement.case), (None, None))
    side = disagreement.side_of(answer)
    if side in ("target", "reference") and side != disagreement.side_of(
        harness.evaluators.on_cpu_provider(disagreement.case)
    ):
        yield Vote(f"the CPU provider of ONNX Runtime {version}", side, STRONG)


def _other_forms(disagreement: Disagreement) -> Iterator[Vote]:
    """Asks both evaluators about equivalent rewrites. One that changes sides has contradicted itself."""
    harness, case = disagreement.harness, disagreement.case
    evaluators = {
        "the CPU provider": harness.evaluators.on_cpu_provider,
        "onnx.reference": harness.evaluators.on_onnx_reference,
    }
    first_sides = {title: disagreement.side_of(evaluate(case)) for title, evaluate in evaluators.items()}
    for rewrite, form in itertools.islice(_forms_of(case), MOST_FORMS):
        sides = {title: disagreement.side_of(evaluators[title](form)) for title, first in first_sides.items() if first}
        for title, side in sides.items():
            if side in ("target", "reference") and side != first_sides[title]:
                yield Vote(f"{title} itself, after {rewrite}", side, STRONG)
                return


def _forms_of(case: Case) -> Iterator[tuple[str, Case]]:
    """Yields the case with one node rewritten, as into ONNX's own definition of it, after the rewrite's name."""
    index = Index(case.model.graph)
    if len(index.operators) > MOST_NODES or not (is_flat(case.model) and case.may_infer):
        return
    facts = Facts.as_fed(case)
    nodes = (index.nodes[position] for position in index.operators)
    for node, rewrite in ((node, rewrite) for node in nodes for rewrite in REWRITES if rewrite.is_for(node)):
        with contextlib.suppress(Refusal):
            made = replacement_for(node, facts.fork(), [rewrite])
            other = case.with_model(with_nodes_replaced(case.model, case.model, {place_of(node).output: made}))
            if rewrite.operators or node.op_type not in other.operators:
                yield rewrite.name, other
