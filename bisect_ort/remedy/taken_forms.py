"""Looks, on a sample, for a rewrite of a node whose result the provider takes."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from onnx import NodeProto

from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.diagnose.placement.survey import Explained
from bisect_ort.graph.case import Case
from bisect_ort.graph.data import data_tensors, edit_data
from bisect_ort.graph.opsets import at_older_opset, opset_of, opsets_before_revisions
from bisect_ort.graph.placement import LeftNode
from bisect_ort.graph.replace import with_nodes_replaced
from bisect_ort.graph.types import is_float
from bisect_ort.graph.walk import is_constant
from bisect_ort.remedy.attempts import AT_THE_LIMIT, Attempts
from bisect_ort.remedy.workpiece import Workpiece, key_of
from bisect_ort.rewrites.registry import FUSION, REWRITES, Rewrite
from bisect_ort.rewrites.site import Refusal, require
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.verdict import Verdict

MOST_SESSIONS_FOR_A_GROUP, MOST_FURTHER_REWRITES = 60, 3
_FROM_THE_NEIGHBOURS = ("context", "optimizer")
_ABOUT_ODD_VALUES = ("IsNaN", "IsInf")


def name_for(op_type: str, rewrite: Rewrite) -> str:
    return f"{rewrite.name} for {op_type}"


def rewrites_for(
    piece: Workpiece, node: NodeProto, aspect: str, attempts: Attempts | None = None
) -> list[tuple[Rewrite, list[NodeProto]]]:
    """Returns the rewrites that could change where a node runs, with what each makes of it, the smallest first.

    One that keeps the operator is of use only if it is meant for the aspect that the provider objects to. Chains are
    left out, since a sample has only one node. `attempts` gets the reasons against the others.
    """
    found, wanted = [], FUSION if aspect in _FROM_THE_NEIGHBOURS else aspect
    for rewrite in (each for each in REWRITES if each.is_for(node) and not each.is_last_resort and not each.chains):
        name = name_for(node.op_type, rewrite)
        if attempts and rewrite.operators:
            attempts.suits(name, "nothing was run, since another rewrite was chosen")
        try:
            made = piece.replacement(node, [rewrite])
            is_of_use = wanted in rewrite.helps_with or all(each.op_type != node.op_type for each in made)
            require(is_of_use, "the new nodes would keep what the provider objects to")
            found.append((rewrite, made))
        except Refusal as refusal:
            if attempts:
                attempts.refused(name, node.op_type, refusal)
    return sorted(found, key=lambda pair: (not pair[0].operators, sum(not is_constant(each) for each in pair[1])))


def _with_odd_values(case: Case) -> Case:
    """Feeds a case NaN and infinity. A GPU's compiler may assume that there are none, and usual inputs hide that."""
    floats = {tensor.name for tensor in data_tensors(case) if tensor.is_fed and is_float(tensor.dtype)}
    odd = np.array([np.nan, np.inf, -np.inf, 1])
    return edit_data(case, floats, lambda _, array: np.resize(odd, array.shape).astype(array.dtype)) or case


class FormSearch:
    """Finds a form of a node that the provider takes, if need be after further rewrites or in an older opset."""

    def __init__(self, harness: Harness, oracle: Oracle, oldest_opset: int, attempts: Attempts) -> None:
        self._harness, self._oracle, self._oldest_opset = harness, oracle, oldest_opset
        self._target, self._attempts = oracle.target.keeping_names(), attempts
        self._sessions_left = 0

    def rewrite_for(self, whole: Workpiece, explained: Explained, given_up: Collection[Rewrite]) -> Rewrite | None:
        """Returns a rewrite whose nodes the provider takes and gets right, or else one whose nodes it only takes."""
        group, reserve = explained.group, None
        node = whole.nodes.get(key_of(group.nodes[0])) if group.nodes else None
        if node is None or group.sample is None:
            return None
        self._sessions_left = MOST_SESSIONS_FOR_A_GROUP
        aspect = "optimizer" if explained.reason.optimizers else explained.reason.aspect
        for rewrite, made in rewrites_for(whole, node, aspect, self._attempts):
            if rewrite in given_up:
                continue
            name = name_for(node.op_type, rewrite)
            edited = with_nodes_replaced(group.sample.model, group.sample.model, {key_of(node): made})
            if not (taken := self._taken_form(group.sample.with_model(edited))):
                result = AT_THE_LIMIT if self._sessions_left < 0 else "some nodes are still left to the CPU provider"
                self._attempts.failed(name, result, is_telling=False)
            elif group.op_type in _ABOUT_ODD_VALUES and not self._passes(_with_odd_values(taken)):
                self._attempts.failed(name, "the provider gets NaN or infinity wrong")
            else:
                self._attempts.suits(name, "the provider takes a sample, but no more of the whole model")
                if self._passes(taken):
                    return rewrite
                reserve = reserve or rewrite
        return reserve

    def _passes(self, case: Case) -> bool:
        return Experiments(self._harness, self._oracle, case).outcome(self._oracle.target)[0] is Verdict.PASS

    def _taken_form(self, case: Case, rewrites_left: int = MOST_FURTHER_REWRITES) -> Case | None:
        """Returns the case in a form of which the provider takes every node, or None if none is found."""
        if (left := self._left_of(case)) is None:
            return None
        if not left:
            return case
        for older in self._at_older_opsets(case, left):
            if (still_left := self._left_of(older)) is not None and len(still_left) < len(left):
                return self._taken_form(older, rewrites_left)
        edits = self._with_the_first_rewritten(case, left) if rewrites_left else ()
        return next(filter(None, (self._taken_form(each, rewrites_left - 1) for each in edits)), None)

    def _left_of(self, case: Case) -> list[LeftNode] | None:
        """Returns the nodes left to the CPU provider, or None if no session can be made or the search may make none."""
        self._sessions_left -= 1
        placed = self._harness.placement.of_nodes(case, self._target) if self._sessions_left >= 0 else None
        return placed.left if placed and placed.logged.node_counts else None

    def _at_older_opsets(self, case: Case, left: Sequence[LeftNode]) -> Iterator[Case]:
        revisions = (opsets_before_revisions(each.op_type, opset_of(case.model))[:2] for each in left)
        opsets = sorted({opset for each in revisions for opset in each}, reverse=True)
        models = (at_older_opset(case.model, opset) for opset in opsets if opset >= self._oldest_opset)
        return (case.with_model(model) for model in models if model)

    def _with_the_first_rewritten(self, case: Case, left: Sequence[LeftNode]) -> Iterator[Case]:
        piece = Workpiece(self._harness, case)
        nodes = [piece.nodes[key_of(each.node)] for each in left if each.node and each.op_type == left[0].op_type]
        for rewrite, _ in rewrites_for(piece, nodes[0], "type") if nodes else ():
            yield piece.rewritten(nodes, [rewrite]).case
