"""A model that every working provider runs, so that a broken installation is never blamed on the user's model."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from bisect_ort.failure import codes
from bisect_ort.graph.case import Case, Feed
from bisect_ort.graph.walk import replace_items
from bisect_ort.trials.runner import Run

KNOWN_GOOD_SECONDS = 120


def known_good(folder: Path) -> Case:
    """Returns `x @ x + x` on a matrix of two by two."""
    square = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 2]) for name in "xy"]
    nodes = [helper.make_node("MatMul", ["x", "x"], ["square"]), helper.make_node("Add", ["square", "x"], ["y"])]
    graph = helper.make_graph(nodes, "known_good", square[:1], square[1:])
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    return Case(model, [{"x": Feed.of(np.array([[1, 2], [3, 4]], np.float32))}], folder)


def with_versions_of(case: Case, *, ir_version: bool = True, opsets: bool = True) -> Case:
    """Returns the known-good model, declaring the IR version and the opsets of `case`."""
    good = known_good(case.folder)
    model = good.draft()
    if ir_version:
        model.ir_version = case.model.ir_version
    if opsets:
        own = [opset for opset in model.opset_import if all(other.domain for other in case.model.opset_import)]
        replace_items(model.opset_import, [*case.model.opset_import, *own])
    return good.with_model(model)


def problem_with(run: Run) -> str | None:
    """Says what was wrong with a run of the known-good model, or returns None if nothing was."""
    if failure := run.seen.failure:
        meaning = codes.explain(failure.code)
        return f"{failure.message} ({meaning})" if meaning else failure.message or failure.phrase
    if run.outputs and not np.allclose(np.asarray(run.outputs[0]["y"].load()), [[8, 12], [18, 26]], rtol=0.05):
        return "it gives wrong numbers"
    if run.seen.facts.is_all_on_cpu and run.seen.facts.errors:  # a back end that cannot start just takes no node
        return "\n".join(["it takes none of its nodes. ONNX Runtime logged:", *run.seen.facts.errors])
    return run.seen.obstacle
