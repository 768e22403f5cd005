"""Passes that make the repro self-contained and valid, without making it smaller."""

from bisect_ort.graph.types import with_outputs_declared
from bisect_ort.graph.walk import tensors_in
from bisect_ort.graph.weights import inlined, is_external
from bisect_ort.slicing.problem import Problem

LARGEST_INLINED = 8 * 1024**2


def inline_weights(problem: Problem) -> None:
    """Moves small external weights into the model. The repro will be one file, so it should be tried as one."""
    case = problem.best
    if case.weight_bytes <= LARGEST_INLINED and any(map(is_external, tensors_in(case.model))):
        problem.consider_any(case.with_model(inlined(case.model, case.folder)))


def declare_outputs(problem: Problem) -> None:
    """Gives each output a type and a rank. ORT needs neither, but ONNX's checker does."""
    if declared := with_outputs_declared(problem.best, problem.record):
        problem.consider_any(declared)
