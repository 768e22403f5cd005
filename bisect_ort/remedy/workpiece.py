"""A model that is to be repaired, as the rewrites see it."""

import contextlib
from collections import ChainMap
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from onnx import ModelProto, NodeProto

from bisect_ort.facts.fix import Edit
from bisect_ort.graph.case import Array, Case
from bisect_ort.graph.flatten import flattened, place_of
from bisect_ort.graph.opsets import has_equal_in, opset_of
from bisect_ort.graph.replace import Replacements, with_nodes_replaced
from bisect_ort.graph.translations import Known, integers_given_by, integers_stored_in
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import Scope, graphs_in, is_constant, nodes_in, scopes_in, value_names
from bisect_ort.graph.widening import join_widened_nodes
from bisect_ort.rewrites.apply import chain_before, mended_model, replacement_for
from bisect_ort.rewrites.registry import Mend, Rewrite
from bisect_ort.rewrites.site import Refusal
from bisect_ort.rewrites.widen import WIDEN_FLOATS
from bisect_ort.rewrites.wiring import needed_for
from bisect_ort.trials.harness import Harness


def key_of(node: NodeProto) -> str:
    """Returns the first output of a node, which tells it from all others in a flattened model."""
    return place_of(node).output


@dataclass(frozen=True)
class Edited:
    """A workpiece after a change."""

    case: Case
    flat: Case  # with the names of the workpiece's own flattened form, so that the two can be compared
    nodes: Sequence[NodeProto] = ()  # those of the workpiece that were rewritten
    edits: Sequence[Edit] = ()  # by which it can be made again

    @classmethod
    def of(cls, case: Case, nodes: Sequence[NodeProto] = (), edits: Sequence[Edit] = ()) -> "Edited":
        return cls(case, case.with_model(flattened(case.model).model), nodes, edits)


class Workpiece:
    """A case with its flattened form, in which rewrites find their nodes and prove their guards."""

    def __init__(self, harness: Harness, case: Case, *, is_as_fed: bool = False) -> None:
        """With `is_as_fed`, guards may rely on the inputs of the case. That is only for trying a rewrite out."""
        self.case, self.origins = case, flattened(case.model)
        self.flat = case.with_model(self.origins.model)
        self.nodes = {key_of(node): node for node in nodes_in(self.flat.model.graph) if not is_constant(node)}
        self._harness, self._is_as_fed = harness, is_as_fed

    @cached_property
    def facts(self) -> Facts:
        make = Facts.as_fed if self._is_as_fed else Facts
        return make(self.flat, evaluate=self._evaluate)

    def _evaluate(self, model: ModelProto) -> dict[str, Array] | None:
        outputs = self._harness.reference.record(Case(model, [{}], self.case.folder))
        values = {name: feed.load() for name, feed in outputs[0].items()} if outputs else {}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)} or None

    def counterparts(self, part: Case, around: Case | None = None) -> dict[str, NodeProto]:
        """Maps the key of each node of `part`, a case that was cut from this model, to the node that it was here.

        If an edit has renamed its output, a node is found in `around` by its name, or as the only one of its type.
        """
        candidates = list(self.counterparts(around).values()) if around else []
        found = {}
        for node in (node for node in nodes_in(flattened(part.model).model.graph) if not is_constant(node)):
            same = self.nodes.get(key_of(node))
            if same is None or same.op_type != node.op_type:
                alike = [each for each in candidates if each.op_type == node.op_type]
                named = [each for each in alike if node.name and each.name == node.name] or alike
                same = named[0] if len(named) == 1 else None
            if same:
                found[key_of(node)] = same
        return found

    def replacement(self, node: NodeProto, rewrites: Sequence[Rewrite]) -> list[NodeProto]:
        """Returns what the rewrites would make of a node. Raises `Refusal` if a guard does not hold for it."""
        return replacement_for(node, self.facts.fork(), rewrites, self._home_of)

    def can_rewrite(self, node: NodeProto, rewrites: Sequence[Rewrite]) -> bool:
        with contextlib.suppress(Refusal):
            return rewrites[0].is_for(node) and bool(self.replacement(node, rewrites))
        return False

    def have_equals_in(self, nodes: Sequence[NodeProto], opset: int) -> bool:
        """Returns whether nodes of this model, or those that a rewrite has made, can be stated in an older opset."""
        known = Known(ChainMap(integers_given_by(nodes), self._integers), lambda: self.facts.types)
        return all(has_equal_in(node, opset_of(self.case.model), opset, known) for node in nodes)

    @cached_property
    def _integers(self) -> dict[str, list[int]]:
        return integers_stored_in(self.flat.model)

    def rewritten(self, nodes: Iterable[NodeProto], rewrites: Sequence[Rewrite]) -> Edited:
        """Applies the rewrites to each of `nodes` whose guards hold, and leaves the others as they are."""
        facts, made, nodes = self.facts.fork(), dict[str, list[NodeProto]](), list(nodes)
        for node in nodes:
            with contextlib.suppress(Refusal):
                made[key_of(node)] = self._as_read(node, replacement_for(node, facts, rewrites, self._home_of))
        replacements = self._without_unread_links(made, rewrites[0]) if rewrites[0].chains else made

        def spliced(case: Case) -> Case:
            model = with_nodes_replaced(case.model, self.flat.model, replacements)
            if all(rewrite.name in WIDEN_FLOATS for rewrite in rewrites):
                originals = value_names(case.model)
                for graph in graphs_in(model.graph):
                    join_widened_nodes(graph, originals)
            return case.with_model(model)

        case = spliced(self.case)
        flat = case if self.flat.model is self.case.model else spliced(self.flat)
        edit = Edit([rewrite.identity for rewrite in rewrites], list(map(key_of, nodes)))
        return Edited(case, flat, [self.nodes[key] for key in made], [edit])

    def mended(self, nodes: Collection[NodeProto], mend: Mend) -> Edited:
        """Applies a mend for a fault at `nodes`. Raises `Refusal` if it does not apply or changes nothing."""
        values = {name for node in nodes for name in (*node.input, *node.output)}
        case = self.case.with_model(mended_model(self.case, self.facts, values, mend))
        return Edited.of(case, edits=[Edit([mend.identity], list(map(key_of, nodes)))])

    def _as_read(self, node: NodeProto, made: list[NodeProto]) -> list[NodeProto]:
        """Drops what only serves an output that nothing reads, since a graph compiler may refuse such nodes."""
        read = [name for name in node.output if name in self._read]
        return needed_for(read, made) if 0 < len(read) < sum(map(bool, node.output)) else made

    @cached_property
    def _read(self) -> set[str]:
        return self._outputs.union(*(filter(None, node.input) for node in self.nodes.values()))

    def _without_unread_links(self, made: Replacements, rewrite: Rewrite) -> Replacements:
        """Adds an empty replacement for each earlier node of a rewritten chain that nothing reads any more."""
        links = {key_of(link) for key in made for link in chain_before(self.nodes[key], self.facts, rewrite)}
        after = {key: made.get(key, [node]) for key, node in self.nodes.items()}
        read = {name for key in after.keys() - links for node in after[key] for name in node.input} | self._outputs
        needed = {key_of(node) for node in needed_for(read, (node for key in links for node in after[key]))}
        return {**made, **{key: [] for key in links - needed}}

    @cached_property
    def _outputs(self) -> set[str]:
        """The values that a graph, a body or a function gives, by their flattened names."""
        given = {(function.name, name) for function in self.case.model.functions for name in function.output}
        of_functions = {name for name, at in self.origins.places.items() if (at.function, at.output) in given}
        return of_functions | {value.name for graph in graphs_in(self.flat.model.graph) for value in graph.output}

    @cached_property
    def scopes(self) -> dict[str, Scope]:
        """Says in which body each node is, by its key."""
        return {key_of(node): scope for scope, graph in scopes_in(self.flat.model.graph) for node in graph.node}

    def _home_of(self, node: NodeProto) -> Hashable:
        """Returns the body and the call of a function that a node is in. A chain must lie within one."""
        return self.scopes.get(key_of(node)), self.origins.place_of(node).caller
