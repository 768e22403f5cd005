"""Makes copies of a slice in which each value is as far off as a correct kernel could make it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper

from bisect_ort.failure.compare import Undefined
from bisect_ort.failure.precision import BY_ELEMENT_TYPE, FLOAT32, TF32, TIMES_FOR_A_FAULT, Precision, coarsest
from bisect_ort.failure.scales import magnitudes_of
from bisect_ort.graph.case import Case, arrays_in
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import is_quantizing, shape_operands, sums_products
from bisect_ort.graph.opsets import opset_of
from bisect_ort.graph.slices import cut, slice_model
from bisect_ort.graph.types import frozen_inputs, known_types, shape_of
from bisect_ort.graph.walk import (
    bodies_of,
    copy_of,
    graphs_from_the_inside,
    graphs_in,
    is_op,
    nodes_in,
    reads_of,
    replace_items,
    value_names,
)
from bisect_ort.graph.widening import widened
from bisect_ort.rounding.error_budget import (
    THROUGH_ZERO,
    ErrorBudget,
    adds_nothing_up,
    error_budget_of,
    is_exact,
    is_tanh_of_a_gelu,
    longest_axis_of,
    terms_of,
)
from bisect_ort.rounding.noise import Draw, NoiseWriter
from bisect_ort.rounding.steps import has_steps, reads_rounded_codes, step_sizes
from bisect_ort.rounding.undefined import with_other_choices

_GIVE_OTHER_TYPES = ("Greater", "Less", "Equal", "Is", "Arg", "Shape", "Size", "Non", "Cast", "Sequence", "Optional")


def format_of(node: NodeProto, lowered: Precision | None) -> Precision | None:
    """Returns the format of a node on a provider that computes float32 in `lowered`. TF32 applies only to products."""
    return lowered if lowered is not TF32 or sums_products(node) else None


def element_types(case: Case, types: Mapping[str, TypeProto]) -> dict[str, int]:
    """Returns the element type of each value.

    ONNX infers no type below an operator of another domain, so a result there is taken to have its operands' type.
    """
    known = {name: each.tensor_type.elem_type for name, each in types.items()}
    for node in nodes_in(case.model.graph):
        if not node.output or node.output[0] in known or bodies_of(node) or is_quantizing(node):
            continue
        if is_op(node, "Cast"):
            known[node.output[0]] = next(each.i for each in node.attribute if each.name == "to")
        elif not node.op_type.startswith(_GIVE_OTHER_TYPES) and "Sequence" not in node.op_type:
            floats = [known[name] for name in node.input if known.get(name) in BY_ELEMENT_TYPE]
            known |= {node.output[0]: floats[0]} if floats else {}
    return known


class Nudger:
    """Makes nudged copies of one slice.

    The nudges are nodes, so the reference runs a copy as it does the slice, and holds no more values at a time.
    """

    def __init__(self, case: Case, lowered: Precision | None) -> None:
        self._case, self._lowered, self._index = case, lowered, Index(case.model.graph)
        self._types = known_types(frozen_inputs(case) or case)
        self.elements = element_types(case, self._types)
        self._constants = {name for graph in graphs_in(case.model.graph) for name in Index(graph).constants}
        self._producers = {name: node for node in nodes_in(case.model.graph) for name in node.output}
        self._spared: set[str] = set()  # the nodes that give these values are not nudged
        fed = [size for run in case.runs for feed in run.values() for size in feed.shape or ()]
        self._longest_fed = max(fed, default=1)

    def part_for(self, outputs: Collection[str]) -> Case:
        """Returns the nodes that compute these outputs, as a case whose outputs declare no type."""
        piece = cut(self._index, self._index.ancestors(outputs), list(outputs))
        model = slice_model(self._case.model, self._index, piece, {})
        del model.graph.value_info[:]
        for value in model.graph.output:
            if self._index.is_computed(value.name):
                value.ClearField("type")
        return self._case.with_model(model)

    def nudged(self, outputs: Collection[str], draw: Draw) -> Case | None:
        """Returns a copy of the nodes above these outputs with the draw's nudges, or None if none of them rounds.

        Float16 is widened, so that the copy does not overflow where the reference does not.
        """
        part = self.part_for(outputs)
        model = part.draft()
        writer = NoiseWriter(draw, opset_of(model), value_names(model), dict(self.elements))
        for graph in graphs_from_the_inside(model.graph):
            self._nudge_graph(graph, writer, draw)
        if not writer.made:
            return None
        writer.finish(model)
        halves = {name for name, element in writer.elements.items() if element == TensorProto.FLOAT16}
        if halves:
            model = widened(model, halves, lambda node: node.output[0] in writer.made or not is_op(node, "Cast"))[0]
        return replace(part.with_model(model), is_for_values=True)

    def spare_sizes(self) -> bool:
        """Stops nudging the floats that sizes are computed from, and returns whether there are any.

        A size that a nudge has changed may no longer fit the rest of the model, and the copy then fails to run.
        """
        sizes = shape_operands(self._case.model)
        for node in nodes_in(self._case.model.graph):
            if is_op(node, "Resize", "Upsample", "Range"):
                sizes.update(node.input[not is_op(node, "Range") :])
        before, self._spared = self._spared, self._above(sizes)
        return any(self.elements.get(name) in BY_ELEMENT_TYPE for name in self._spared - before)

    def with_other_choices(self, outputs: Collection[str]) -> Iterator[tuple[Undefined, Case, Case]]:
        """Yields pairs of copies that differ in the results which ONNX leaves open."""
        return with_other_choices(self.part_for(outputs), self._types, self.elements)

    @cached_property
    def has_long_sums(self) -> bool:
        """Whether some sum is long enough to add to its node's error budget."""
        nodes = nodes_in(self._case.model.graph)
        return any(self._budget(node, with_sums=True) != self._budget(node, with_sums=False) for node in nodes)

    def sums(self) -> Iterator[tuple[NodeProto, int, Precision]]:
        """Yields each node that adds floats up, with the number of terms for one element and the node's format."""
        for node in nodes_in(self._case.model.graph):
            if self.elements.get(node.output[0]) in BY_ELEMENT_TYPE and (terms := self._terms(node)) > 1:
                yield node, terms, self._precision(node)

    def _nudge_graph(self, graph: GraphProto, writer: NoiseWriter, draw: Draw) -> None:
        writer.nodes, already = [], dict[str, float]()
        for node in map(copy_of, graph.node):
            budget = (
                self._budget(node, with_sums=draw.with_sums) if self._spared.isdisjoint(node.output) else ErrorBudget()
            )
            operands = tuple(filter(None, node.input))
            for position, name in enumerate(node.input[: budget.data_operands]):
                is_due = budget.operands > already.get(name, 0) and self.elements.get(name) in BY_ELEMENT_TYPE
                # Nudging one side of a product is enough, and weights are large. An integer kernel has only scales.
                if is_due and (name not in self._constants or node.op_type.startswith("QLinear")):
                    node.input[position] = writer.new_value(name)
                    writer.nudge(name, node.input[position], ErrorBudget(0, budget.operands, budget.one_sided))
            writer.nodes.append(node)
            for position, name in enumerate(node.output):
                if (budget.result or budget.bound) and self.elements.get(name) in BY_ELEMENT_TYPE:
                    node.output[position] = writer.new_value(name)
                    writer.nudge(node.output[position], name, self._without_margin(budget, name), operands)
                    already[name] = budget.result
        replace_items(graph.node, writer.nodes)

    def _without_margin(self, budget: ErrorBudget, value: str) -> ErrorBudget:
        """Divides a budget's bounds by the margin of a verdict, since a worst case must not be multiplied again.

        That holds only as far as the error goes on element by element. What a sum makes of many such errors is a matter
        of chance again, and a step must be crossed to show. Single nodes are tried too, so those hide nothing.
        """
        share = 1 if value in self._mixed else 1 / TIMES_FOR_A_FAULT
        return replace(budget, bound=share * budget.bound, bound_of_largest=share * budget.bound_of_largest)

    @cached_property
    def _mixed(self) -> set[str]:
        """The values that reach a sum, a step or a body."""
        nodes = nodes_in(self._case.model.graph)
        mixing = (node for node in nodes if has_steps(node) or bodies_of(node) or not adds_nothing_up(node))
        return self._above([name for node in mixing for name in reads_of(node)])

    def _above(self, values: Collection[str]) -> set[str]:
        """Returns these values, and all that their elements depend on."""
        found, pending = set(values), list(values)
        while pending:
            if (node := self._producers.get(pending.pop())) and not is_op(node, "Shape", "Size"):
                returned = (value.name for body in bodies_of(node) for value in body.output)
                pending += (new := {*reads_of(node), *returned} - found)
                found |= new
        return found

    def _budget(self, node: NodeProto, *, with_sums: bool) -> ErrorBudget:
        precision, terms = self._precision(node), self._terms(node)
        longest = longest_axis_of(
            [self._shape(name) or [self._longest_fed] for name in (*node.input[:1], *node.output)]
        )
        is_lowered = precision is not self._declared_precision(node)
        like = helper.make_node("Erf", node.input, node.output) if is_tanh_of_a_gelu(node, self._producers) else node
        budget = error_budget_of(like, precision, terms, longest, is_lowered=is_lowered, with_sums=with_sums)
        if is_op(node, *THROUGH_ZERO) and (largest := self._largest_fed(node.input[0])) is not None:
            return replace(budget, bound=min(budget.bound, precision.usable * largest))
        return replace(budget, bound=step) if (step := self._step_of_a_neighbouring_code(node)) else budget

    def _largest_fed(self, name: str) -> float | None:
        """Returns the largest magnitude in an input, or None for a computed value.

        That is enough, since a node that is far off is also tried alone, and its operand is then an input.
        """
        arrays = [array for run in self._case.runs if name in run for array in arrays_in(run[name].load())]
        return max((float(magnitudes_of(array).max(initial=0)) for array in arrays), default=None)

    def _declared_precision(self, node: NodeProto) -> Precision:
        names = node.output if is_op(node, "Cast", "CastLike") else [*node.input, *node.output]
        return coarsest(BY_ELEMENT_TYPE.get(self.elements.get(name, 0)) for name in names) or FLOAT32

    def _precision(self, node: NodeProto) -> Precision:
        return coarsest([self._declared_precision(node), format_of(node, self._lowered)]) or FLOAT32

    def _terms(self, node: NodeProto) -> int:
        if node.input and self._shape(node.input[0]) is None:
            return terms_of(node, [[self._longest_fed], *(self._shape(name) or () for name in node.input[1:])], None)
        result = self._shape(node.output[0]) if node.output else None
        return terms_of(node, [self._shape(name) or () for name in node.input], result)

    def _shape(self, name: str) -> list[int] | None:
        sizes = shape_of(self._types[name]) if name in self._types else None
        return None if sizes is None else [size if isinstance(size, int) else self._longest_fed for size in sizes]

    def _step_of_a_neighbouring_code(self, node: NodeProto) -> float:
        """Returns the step size of a dequantized value that other nodes calculate with, and 0 for any other node.

        A fused kernel may give the next code. Where the codes themselves are compared, `steps.py` has a stricter rule.
        """
        if not reads_rounded_codes(self._index, node) or node.output[0] not in self._calculated_with:
            return 0
        return (step_sizes(self._index, node, self._case.folder) or (0, 0))[1]

    @cached_property
    def _calculated_with(self) -> set[str]:
        """The values that arithmetic reads, be it through nodes that only move them. Quantizing does not count."""
        found: set[str] = set()
        for node in reversed(self._index.nodes):
            if not is_quantizing(node) and (not is_exact(node) or has_steps(node) or found.intersection(node.output)):
                found.update(reads_of(node))
        return found
