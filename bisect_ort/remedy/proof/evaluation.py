"""Evaluates the nodes at a changed place off the target, by the first means that can."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import ModelProto, NodeProto

from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.operator_groups import EXACT_ON_INTEGERS, INTEGER_ARITHMETIC, RECURRENT, REDEFINED_IN
from bisect_ort.graph.opsets import opset_of
from bisect_ort.graph.walk import is_op, nodes_in
from bisect_ort.graph.widening import with_halves_rounded, with_wider_floats, with_wider_integers
from bisect_ort.trials.runner import Evaluator

# The attributes of the oldest opsets that change no result, or none with this value.
_WITHOUT_EFFECT = {"consumed_inputs": None, "broadcast": None, "is_test": 1, "spatial": 1}
# onnx.reference accepts these on a recurrent node, as it does `sequence_lens`, and computes as if they were not there.
_NOT_READ = ("activations", "clip", "input_forget")


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The nodes of one side in a form that an evaluator may be able to run."""

    evaluator: Evaluator
    model: ModelProto
    folder: Path
    is_wider: bool = False  # its results then have wider types than those of the nodes themselves

    @property
    def title(self) -> str:
        return f"{self.evaluator.title} with wider types" if self.is_wider else self.evaluator.title

    def results(self, runs: Sequence[Feeds], seconds: float) -> list[Feeds | None]:
        """Returns the outputs of each run, or None for one that fails. The runs share a session unless one crashes."""
        case = Case(self.model, runs, self.folder)
        seen, outputs = self.evaluator.reference.run(case, seconds, keep_outputs=True, skips_errors=True)
        if seen.ran_through:
            return [each if len(each) == len(self.model.graph.output) else None for each in outputs]
        if len(runs) == 1 or (seen.failure and seen.failure.stage == "create"):
            return [None] * len(runs)
        return [result for run in runs for result in self.results([run], seconds)]


def evaluations_of_old(model: ModelProto, folder: Path, evaluators: Sequence[Evaluator]) -> Iterator[list[Evaluation]]:
    """Yields the ways to evaluate old nodes, the most trusted first. Those in one list are equally right.

    A half-precision node may be computed in float32, and most are on the CPU provider, so both results count.
    """
    wider_floats = with_wider_floats(model)
    for evaluator in _trusted(evaluators, model):
        yield [Evaluation(evaluator, each, folder, each is not model) for each in (model, wider_floats) if each]
    yield from ([each] for each in _in_wider_types(model, folder, evaluators, _with_wider_integers))


def evaluations_of_new(model: ModelProto, folder: Path, evaluators: Sequence[Evaluator]) -> Iterator[Evaluation]:
    """Yields the ways to evaluate new nodes, the most trusted first.

    Each float16 value between them is really rounded, as on a GPU. The CPU provider would hide that one overflows.
    """
    rounded = with_halves_rounded(model)
    yield from (Evaluation(evaluator, rounded, folder) for evaluator in _trusted(evaluators, model))
    for widen in (with_wider_floats, _with_wider_integers):
        yield from _in_wider_types(model, folder, evaluators, widen)


def _in_wider_types(
    model: ModelProto, folder: Path, evaluators: Sequence[Evaluator], widen: Callable[[ModelProto], ModelProto | None]
) -> Iterator[Evaluation]:
    if wider := widen(model):
        yield from (Evaluation(each, wider, folder, True) for each in evaluators if not each.is_onnx_reference)


def _with_wider_integers(model: ModelProto) -> ModelProto | None:
    """Widens the integers if each operator's narrow result is the wide one wrapped around. Else it returns None."""
    is_exact = all(
        node.op_type in (*EXACT_ON_INTEGERS, *INTEGER_ARITHMETIC, "Constant") for node in nodes_in(model.graph)
    )
    return with_wider_integers(model) if is_exact else None


def _trusted(evaluators: Sequence[Evaluator], model: ModelProto) -> Iterator[Evaluator]:
    opset = opset_of(model)
    for evaluator in evaluators:
        if not evaluator.is_onnx_reference or all(_is_read_in_full(node, opset) for node in nodes_in(model.graph)):
            yield evaluator


def _is_read_in_full(node: NodeProto, opset: int) -> bool:
    """Whether onnx.reference knows what a node means.

    For most operators it has only today's definition, and passes over any attribute that this lacks. So it adds the
    `axis` of an Add of opset 6 at the wrong end, and takes an old PRelu's slopes for the last axis.
    """
    if not is_op(node, node.op_type) or not onnx.defs.has(node.op_type):
        return True  # it refuses those that it lacks
    if opset < REDEFINED_IN.get(node.op_type, 0):
        return False
    if node.op_type in RECURRENT and (any(node.input[4:5]) or any(each.name in _NOT_READ for each in node.attribute)):
        return False
    return all(
        each.name in _names_today(node.op_type) or _WITHOUT_EFFECT.get(each.name, -1) in (None, each.i)
        for each in node.attribute
    )


@functools.cache
def _names_today(op_type: str) -> set[str]:
    """Returns the attributes of an operator that onnx.reference reads. Where one has become an input, it has both."""
    schema = onnx.defs.get_schema(op_type)
    return {*schema.attributes, *(each.name.lower() for each in schema.inputs), *{"Pad": ["value"]}.get(op_type, [])}
