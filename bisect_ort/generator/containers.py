"""Makers of control flow, sequences and optionals."""

from collections.abc import Sequence

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper

from bisect_ort.generator.draw import (
    FLOATS,
    INDICES,
    Draw,
    Link,
    Made,
    Settings,
    Shape,
    Stored,
    element_type,
    replaced,
    surveys,
)


def _body(
    name: str, inputs: Sequence[onnx.ValueInfoProto], results: Sequence[tuple[str, Sequence[str], onnx.ValueInfoProto]]
) -> onnx.GraphProto:
    """Returns a body in which each output comes from one node, given by its operator and inputs."""
    nodes = [helper.make_node(op_type, reads, [output.name]) for op_type, reads, output in results]
    return helper.make_graph(nodes, name, inputs, [output for _, _, output in results])


def _value(name: str, dtype: DTypeLike, shape: Shape | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


def _binary(draw: Draw, dtype: str) -> str:
    """Returns an operator for a body, with which a few rounds stay in range."""
    return draw.choice(["And", "Or", "Xor"] if dtype == "bool" else ["Add", "Sub"])


def _body_type(draw: Draw) -> str:
    return draw.dtype(of="V", among=(*FLOATS, *INDICES, "bool"))


@surveys("If")
def branches(draw: Draw) -> Made:
    shape, dtype, count = draw.shape(), _body_type(draw), draw.pick(1, 1, 2)
    declared = draw.pick(shape, None)

    def branch(name: str) -> onnx.GraphProto:
        choices = [(_binary(draw, dtype), ["outer0", "outer1"])] * 2 + [("Identity", ["outer0"])] * (name == "else")
        return _body(
            name, [], [(*draw.choice(choices), _value(f"{name}{each}", dtype, declared)) for each in range(count)]
        )

    reads = [draw.values(shape, dtype), draw.values(draw.broadcastable(shape), dtype)]
    settings = {"then_branch": branch("then"), "else_branch": branch("else"), "outputs": ["y", "z"][:count]}
    return [draw.mask([1] * draw.flag())], settings | {"reads": reads}


@surveys("Loop")
def loop(draw: Draw) -> Made:
    shape, dtype = draw.shape(), _body_type(draw)
    inputs = [_value("round", "int64", []), _value("goes_on", "bool", []), _value("state", dtype, shape)]
    results = [
        ("Identity", ["goes_on"], _value("still_goes_on", "bool", [])),
        (_binary(draw, dtype), ["state", "outer0"], _value("next_state", dtype, shape)),
        ("Identity", ["state"], _value("row", dtype, shape)),
    ][: draw.randint(2, 3)]
    rounds, condition = (
        np.array(draw.pick(3, 1, 2, 5, 0), np.int64),
        draw.pick(Stored(np.array(True)), None, draw.mask([], 0.8)),
    )
    settings = {"body": _body("body", inputs, results), "outputs": ["y", "rows"][: len(results) - 1]}
    return [rounds, condition, draw.values(shape, dtype)], settings | {
        "reads": [draw.values(draw.broadcastable(shape), dtype)]
    }


@surveys("Scan")
def scan(draw: Draw) -> Made:
    shape, dtype, steps = draw.shape(), _body_type(draw), draw.randint(1, 5)
    inputs = [_value("state", dtype, shape), _value("element", dtype, shape)]
    results = [
        (_binary(draw, dtype), ["state", "element"], _value(name, dtype, shape)) for name in ("next_state", "row")
    ]
    settings = Settings(body=_body("body", inputs, results), num_scan_inputs=1, outputs=["y", "rows"])
    if draw.opset == 8:  # it had a batch axis, and lengths
        batch = draw.randint(1, 2)
        return [
            None,
            draw.values([batch, *shape], dtype),
            draw.values([batch, steps, *shape], dtype),
        ], settings | draw.more(directions=[[1]])
    settings |= draw.perhaps(scan_input_axes=[draw.axis(len(shape) + 1)], scan_output_axes=[draw.axis(len(shape) + 1)])
    axis = settings.get("scan_input_axes", [0])[0] % (len(shape) + 1)
    settings |= draw.more(scan_input_directions=[[1]], scan_output_directions=[[1]])
    return [draw.values(shape, dtype), draw.values([*shape[:axis], steps, *shape[axis:]], dtype)], settings


def _position(draw: Draw, count: int) -> Stored:
    return Stored(np.array(draw.randrange(-count, count), draw.pick("int64", "int32")))


@surveys("SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceLength")
@surveys("ConcatFromSequence", "SequenceMap")
def sequence(draw: Draw) -> Made:
    op_type, shape, count = draw.op_type, draw.shape(1), draw.randint(2, 4)
    dtype = draw.dtype(of="S", among=(*FLOATS, *INDICES) * (op_type == "SequenceMap"))
    other, *tensors = (draw.values(shape, dtype) for _ in range(count + 1))
    listed = Link("SequenceConstruct", tensors, {})
    joining = draw.choice([{"axis": draw.axis(len(shape))}, {"axis": draw.axis(len(shape) + 1), "new_axis": 1}])
    joined = Settings(wrapper=lambda link: Link("ConcatFromSequence", [link], joining))
    position = _position(draw, count)
    parts = [_value(name, dtype, shape) for name in ("element", "other")]
    body = _body("body", parts, [(_binary(draw, dtype), ["element", "other"], _value("mapped", dtype, shape))])
    filled = Settings(wrapper=lambda link: joined["wrapper"](Link("SequenceInsert", [link, other], {})))
    made: dict[str, Made] = {
        "SequenceAt": ([listed, position], {}),
        "SequenceConstruct": (tensors, joined),
        "SequenceEmpty": ([], filled | {"dtype": element_type(dtype)}),
        "SequenceErase": ([listed, draw.choice([None, position])], joined),
        "SequenceInsert": ([listed, other, draw.choice([None, position])], joined),
        "SequenceLength": ([listed], {}),
        "ConcatFromSequence": ([listed], joining),
        "SequenceMap": ([listed, draw.choice([other, listed])], joined | {"body": body}),
    }
    return made[op_type]


@surveys("SplitToSequence")
def split_to_sequence(draw: Draw) -> Made:
    shape = draw.shape(1)
    axis, lengths = draw.axis(len(shape)), [draw.count() for _ in range(draw.randint(1, 4))]
    split = draw.choice([None, draw.integers(lengths), draw.integers(max(lengths))])
    data, position = draw.values(replaced(shape, axis, sum(lengths)), draw.dtype()), _position(draw, 1)
    settings = {"axis": axis} | (draw.more(keepdims=[0]) if split is None else {})
    return [data, split], settings | {"wrapper": lambda link: Link("SequenceAt", [link, position], {})}


@surveys("Optional", "OptionalGetElement", "OptionalHasElement")
def optional(draw: Draw) -> Made:
    data = draw.values(draw.shape(), draw.dtype())
    if draw.op_type == "Optional":
        return [data], {"wrapper": lambda link: Link("OptionalGetElement", [link], {})}
    choices = [Link("Optional", [data], {}), *[data] * (draw.opset >= 18)]
    if draw.op_type == "OptionalHasElement" and draw.flag():
        empty = Link("Optional", [], {"type": helper.make_tensor_type_proto(element_type(data.dtype), data.shape)})
        flags = draw.mask(data.shape)
        return [empty], {"wrapper": lambda link: Link("Xor", [flags, link], {})}
    return [draw.choice(choices)], {}
