"""A model that every working provider runs, so that a broken installation is never blamed on the user's model."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from bisect_ort.failure import codes
from bisect_ort.graph.case import Case, Feed
from bisect_ort.trials.runner import Run

KNOWN_GOOD_SECONDS = 120


def known_good(folder: Path) -> Case:
    square = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 2]) for name in "xy"]
    nodes = [helper.make_node("MatMul", ["x", "x"], ["square"]), helper.make_node("Add", ["square", "x"], ["y"])]
    graph = helper.make_graph(nodes, "known_good", square[:1], square[1:])
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    return Case(model, [{"x": Feed.of(np.array([[1, 2], [3, 4]], np.float32))}], folder)


def problem_with(run: Run) -> str | None:
    """What was wrong with a run of the known-good model, if anything."""
    if failure := run.seen.failure:
        meaning = codes.explain(failure.code)
        return f"{failure.message} ({meaning})" if meaning else failure.message or failure.phrase
    if run.outputs and not np.allclose(np.asarray(run.outputs[0]["y"].load()), [[8, 12], [18, 26]], rtol=0.05):
        return "it gives wrong numbers"
    return run.seen.obstacle
