"""Repairs a model for a provider that cannot hold a tensor of many axes at all.

No rewrite can make such a repro pass, since its own input or output has those axes. So this is found out with a plain
Reshape, and every chain of the whole model is lowered.
"""

import logging
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from bisect_ort.facts.fix import Change
from bisect_ort.graph.case import Case, Feed
from bisect_ort.remedy.workpiece import Edited, Workpiece
from bisect_ort.rewrites.many_axes import MOST_AXES, in_few_axes, rank_of
from bisect_ort.rewrites.registry import REWRITES
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.runner import Trial

_log = logging.getLogger(__name__)


def within_rank_limit(
    harness: Harness, trial: Trial, whole: Workpiece, failing: Iterable[NodeProto]
) -> tuple[Change, Edited] | None:
    """Returns the change that removes the tensors of too many axes, or None if the `failing` nodes have none."""
    rank = max((rank_of(name, whole.facts) for node in failing for name in (*node.input, *node.output)), default=0)
    holds = partial(_holds, harness, trial, folder=whole.case.folder)
    if rank <= min(MOST_AXES) or holds(rank):
        return None
    for most, rewrite in zip(MOST_AXES, (each for each in REWRITES if each.name == in_few_axes.__name__), strict=True):
        if most < rank and holds(most):
            _log.info("The target fails on a plain Reshape to %d axes, and passes with %d.", rank, most)
            edited = whole.rewritten(filter(rewrite.is_for, whole.nodes.values()), [rewrite])
            nodes = list(map(whole.origins.place_of, edited.nodes))
            return (Change(rewrite.name, rewrite.description, nodes), edited) if nodes else None
    return None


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
