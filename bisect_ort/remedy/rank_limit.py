"""Repairs a model for a provider that cannot hold a tensor of many axes at all.

No rewrite can make such a repro pass, since its own input or output has those axes. So this is found out with a plain
Reshape, and every chain of the whole model is lowered. What cannot be lowered is left to `rank_detour.py`.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from bisect_ort.facts.fix import Change
from bisect_ort.graph.case import Case, Feed
from bisect_ort.remedy.rank_detour import rank_detour_for
from bisect_ort.remedy.workpiece import Edited, Workpiece
from bisect_ort.rewrites.containers import without_the_container
from bisect_ort.rewrites.many_axes import MOST_AXES, in_few_axes, rank_of
from bisect_ort.rewrites.registry import REWRITES, Rewrite
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.runner import Trial

_log = logging.getLogger(__name__)


def within_rank_limit(
    harness: Harness, trial: Trial, whole: Workpiece, failing: Iterable[NodeProto]
) -> Iterator[tuple[Change, Edited]]:
    """Yields changes that keep tensors of too many axes from the provider, if the `failing` nodes have one."""
    rank = max((_most_axes(node, whole) for node in failing), default=0)
    holds = partial(_holds, harness, trial, folder=whole.case.folder)
    if rank <= min(MOST_AXES) or holds(rank):
        return
    for most, rewrite in zip(MOST_AXES, _variants(in_few_axes.__name__), strict=True):
        if most < rank and holds(most):
            _log.info("The target fails on a plain Reshape to %d axes, and passes with %d.", rank, most)
            lowered = whole.rewritten(filter(rewrite.is_for, whole.nodes.values()), [rewrite])
            changes = [(rewrite, lowered)]
            if _with_more_axes(Workpiece(harness, lowered.case), most):  # such as an input or an output
                detour = rank_detour_for(trial.target.facts, most)
                changes.insert(0, (detour, _detoured(harness, whole, detour, most)))
            for step, edited in changes:
                if nodes := list(map(whole.origins.place_of, edited.nodes)):
                    yield Change(step.name, step.description, nodes), edited
            return


def _variants(name: str) -> list[Rewrite]:
    return [each for each in REWRITES if each.name == name]


def _most_axes(node: NodeProto, piece: Workpiece) -> int:
    return max((rank_of(name, piece.facts) for name in (*node.input, *node.output)), default=0)


def _with_more_axes(piece: Workpiece, most: int) -> list[NodeProto]:
    return [node for node in piece.nodes.values() if _most_axes(node, piece) > most]


def _detoured(harness: Harness, whole: Workpiece, detour: Rewrite, most: int) -> Edited:
    """Sequences go first, since one of half precision could not be kept on the CPU provider."""
    (unpacking,) = _variants(without_the_container.__name__)
    first = whole.rewritten(filter(unpacking.is_for, whole.nodes.values()), [unpacking])
    unpacked = Workpiece(harness, first.case)
    edited = unpacked.rewritten(filter(detour.is_for, _with_more_axes(unpacked, most)), [detour])
    nodes = _with_more_axes(whole, most) if edited.case.model != whole.case.model else []
    return replace(edited, nodes=nodes, edits=[*first.edits, *edited.edits])


def _holds(harness: Harness, trial: Trial, rank: int, folder: Path) -> bool:
    """Whether the target runs a Reshape to this many axes."""
    sizes = [2 if axis <= max(MOST_AXES) else 1 for axis in range(rank)]  # a provider may leave out axes of one
    data = np.ones(np.prod(sizes), np.float32)
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in (("x", [None]), ("y", sizes))
    )
    stored = [numpy_helper.from_array(np.array(sizes, np.int64), "shape")]
    graph = helper.make_graph([helper.make_node("Reshape", ["x", "shape"], ["y"])], "many_axes", [x], [y], stored)
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    case = Case(model, [{"x": Feed.of(data)}], folder)
    return harness.trials.observe(case, trial).ran_through
