"""The models of a survey. What is drawn here applies to every operator: what is fed, spelled out and declared."""

import itertools
import math
import re
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, ModelProto, helper

from bisect_ort.generator.cases import Builder, Declare, last_node
from bisect_ort.generator.draw import MAKERS, Draw, Fixed, Link, Part, Stored
from bisect_ort.generator.wide_draw import MOST_ELEMENTS, TooLargeError, WideDraw, schema_at
from bisect_ort.graph.case import Case
from bisect_ort.graph.types import dimensions_in, inferred
from bisect_ort.graph.walk import keep_items

LEFT_OUT = {
    "ImageDecoder": "its input is an encoded image, and ONNX leaves the decoded pixels to the codec",
    **dict.fromkeys(("CausalConvWithState", "LinearAttention"), "it needs opset 27, far beyond what exporters write"),
    "SwiGLU": "the CPU provider of ONNX Runtime 1.32 cannot run it, so there is nothing to compare with",
    **dict.fromkeys(
        ("DequantizePacked", "Expm1", "GeGLU", "GroupedMatMul", "Log1p", "LogCumSumExp", "Pack", "Unpack"),
        "it needs opset 29, which ONNX Runtime 1.32 does not load",
    ),
}
_HAS_WEIGHTS = re.compile(
    "Norm|Quantiz|QLinear|Integer|Gemm|Conv|Clip|PRelu|Gelu|RNN|GRU|LSTM"
)  # after the first input
_SHAPE_OPERANDS = {"Reshape": 1, "Expand": 1, "Resize": 3, "CenterCropPad": 1}
_SCALARS = (AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.STRING)
_FIRST_IR_WITH_CONSTANT_INITIALIZERS = 4


class SurveyBuilder(Builder):
    def __init__(self, draw: Draw, last: Link) -> None:
        self._spells_defaults = draw.random() < (0.7 if draw.is_plain else 0.3)
        self._weights: set[int] = set()
        self._data: set[int] = set()
        super().__init__(draw, last)
        self.shape_like = {name for name, value in self.operands.items() if _is_shape_like(value)}
        self._store_or_feed()

    def adjusted(self, link: Link) -> Link:
        inputs, position = list(link.inputs), _SHAPE_OPERANDS.get(link.op_type, len(link.inputs))
        is_whole_shape = position < len(inputs) and type(inputs[position]) is Stored and "axes" not in link.settings
        if is_whole_shape and self.draw.random() < 0.25:
            inputs[position] = _computed_shape(self.draw, inputs[0], inputs[position])
        if self.draw.random() < 0.8:
            while inputs and inputs[-1] is None:
                inputs.pop()
        self._data.update(map(id, inputs[:1]))
        self._weights.update(map(id, inputs[1:] if _HAS_WEIGHTS.search(link.op_type) else []))
        return Link(link.op_type, inputs, self._attributes(link))

    def _attributes(self, link: Link) -> dict[str, Any]:
        """Returns those that the opset has, with all defaults spelled out or with some left out."""
        if not (schema := schema_at(link.op_type, self.draw.opset)):
            return link.settings
        known = schema.attributes
        defaults = {
            name: helper.get_attribute_value(each.default_value)
            for name, each in sorted(known.items())
            if each.default_value.type in _SCALARS
        }
        settings = {name: value for name, value in link.settings.items() if name in known}
        if self._spells_defaults:
            return defaults | settings
        return {
            name: value
            for name, value in settings.items()
            if defaults.get(name) != (value.encode() if isinstance(value, str) else value) or self.draw.flag()
        }

    def _store_or_feed(self) -> None:
        free = {name: value for name, value in self.operands.items() if not isinstance(value, Fixed)}
        arrays = {name: np.asarray(value.array if isinstance(value, Stored) else value) for name, value in free.items()}
        if sum(array.size for array in arrays.values()) > MOST_ELEMENTS:
            raise TooLargeError
        fed = [name for name, value in free.items() if self.draw.random() < self._chance_of_feeding(value)]
        fed = fed or list(free)[:1]
        self.operands |= {name: array if name in fed else Stored(array) for name, array in arrays.items()}

    def _chance_of_feeding(self, value: Any) -> float:
        if isinstance(value, Stored) or id(value) in self._weights:
            return 0.03 if self.draw.is_plain else 0.2
        return 0.92 if id(value) in self._data else 0.6


def _is_shape_like(value: Any) -> bool:
    return isinstance(value, Stored) and value.array.dtype == np.int64 and value.array.ndim == 1


def _computed_shape(draw: Draw, data: Any, shape: Stored) -> Any:
    """Returns a shape as exporters build it: sizes of the model's input are gathered from it, and others constant."""
    while isinstance(data, Link | Part):
        data = data.link if isinstance(data, Part) else data.inputs[0]
    if not isinstance(data, np.ndarray) or not set(data.shape).intersection(shape.array.tolist()):
        return shape
    sizes = Link("Shape", [data], {})

    def entry(size: int) -> Any:
        if size not in data.shape:
            return Fixed(np.array([size], np.int64))
        gathered = Link("Gather", [sizes, Fixed(np.array(data.shape.index(size), np.int64))], {"axis": 0})
        return with_fixed_axes(draw, "Unsqueeze", gathered, [0])

    return Link("Concat", [entry(size) for size in shape.array.tolist()], {"axis": 0})


def with_fixed_axes(draw: Draw, op_type: str, data: Any, axes: list[int]) -> Link:
    """Returns a node whose axes are an attribute or a constant, as the opset has it."""
    if "axes" in onnx.defs.get_schema(op_type, draw.opset).attributes:
        return Link(op_type, [data], {"axes": axes})
    return Link(op_type, [data, Fixed(np.array(axes, np.int64))], {})


def _declaration(draw: Draw, static: set[str]) -> Declare:
    """Returns how inputs are declared: with all sizes, or with the first, some or all of them open.

    The length of a shape is a rank, which is never open, so those inputs are `static`.
    """
    opened = draw.choice(["none"] * 5 + ["first", "first", "some", "all"])
    pattern = draw.choice([None, "size_{size}", "{name}_{axis}"])

    def declare(name: str, shape: tuple[int, ...]) -> list[int | str | None]:
        if name in static:
            return list(shape)
        return [
            (pattern and pattern.format(size=size, name=name, axis=axis))
            if opened == "all" or (opened == "first" and not axis) or (opened == "some" and draw.flag())
            else size
            for axis, size in enumerate(shape)
        ]

    return declare


def _finished(draw: Draw, model: ModelProto) -> ModelProto:
    """Returns the model with its versions and outputs declared: by rank, by shape, or with all inner values too."""
    keep_items(model.opset_import, lambda each: each.domain in ("", *(node.domain for node in model.graph.node)))
    model.ir_version = max(helper.find_min_ir_version_for(model.opset_import[:1]), _FIRST_IR_WITH_CONSTANT_INITIALIZERS)
    graph, declared = inferred(model).graph, draw.choice(["ranks", "shapes", "inner values"])
    if not draw.may_be_empty:  # ONNX takes an open size for zero in some operators, such as Attention
        for dimension in (each for each in dimensions_in(graph) if each.HasField("dim_value") and not each.dim_value):
            dimension.Clear()
    if any(
        math.prod(each.dim_value or 1 for each in value.type.tensor_type.shape.dim) > 2 * MOST_ELEMENTS
        for value in graph.output
    ):
        raise TooLargeError
    types = {value.name: value.type for value in (*graph.output, *graph.value_info) if value.type.ByteSize()}
    for output in (each for each in model.graph.output if each.name in types):
        output.type.CopyFrom(types.pop(output.name))
        if declared == "ranks":
            for dimension in output.type.tensor_type.shape.dim:
                dimension.Clear()
    if declared == "inner values":
        model.graph.value_info.extend(helper.make_value_info(name, each) for name, each in types.items())
    return model


def survey_case(formula: str, seed: int) -> Case:
    """Returns a small model of a key of `MAKERS` with one run of inputs, whose result ONNX defines. It runs nothing."""
    attempts = itertools.count()
    while True:
        with suppress(TooLargeError):
            draw = WideDraw(seed, formula, next(attempts))
            builder = SurveyBuilder(draw, last_node(draw, MAKERS[formula]))
            case = builder.case(_declaration(draw, builder.shape_like))
            return Case(_finished(draw, case.model), case.runs, case.folder)
