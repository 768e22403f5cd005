"""Seeded random models of one node or chain, over shapes, types, opsets and attributes, with empty tensors and NaN."""

import math
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bisect_ort.graph import operator_groups as groups
from bisect_ort.graph.case import Case, Feed

MAKERS = {}
OPSETS = (7, 9, 10, 11, 12, 13, 13, 14, 17, 18, 18, 19, 21, 21, 23)
FLOATS = ("float32", "float32", "float16", "float64")
NUMBERS = (*FLOATS, "int32", "int64", "int8", "uint8")
ANY = (*NUMBERS, "bool", "int16")


@dataclass
class Stored:
    """An input that the model holds as a constant."""

    array: np.ndarray


@dataclass
class Link:
    """An input that an earlier node of a chain computes."""

    op_type: str
    inputs: list
    settings: dict


class Draw(random.Random):
    def __init__(self, seed, op_type, opsets):
        super().__init__(f"{op_type} {seed}")
        self.op_type, self.opset = op_type, self.choice(opsets)
        self.may_be_empty, self.may_be_odd = self.random() < 0.25, self.random() < 0.25
        self.numpy = np.random.default_rng(seed)

    def __new__(cls, *arguments):
        return super().__new__(cls)

    def flag(self):
        return self.randint(0, 1)

    def size(self):
        return self.choice([0, 1, 2, 3] if self.may_be_empty else [1, 2, 3])

    def shape(self, least=0, most=5):
        return [self.size() for _ in range(self.randint(least, most))]

    def broadcastable(self, shape):
        return [self.choice([size, size, 1]) for size in shape[self.randint(0, len(shape)) :]]

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def axes(self, rank, least=1):
        return [axis - rank * self.flag() for axis in self.sample(range(rank), self.randint(least, rank))]

    def values(self, shape, dtype="float32", size=2):
        dtype = np.dtype(dtype)
        if dtype.kind != "f":
            return np.asarray(
                self.numpy.integers(0 if dtype.kind in "ub" else -5, 2 if dtype.kind == "b" else 6, shape), dtype
            )
        array = np.asarray(self.numpy.normal(0, size, shape))
        if self.may_be_odd:
            array = np.where(self.numpy.random(shape) < 0.1, self.numpy.choice([np.nan, np.inf, -np.inf], shape), array)
        return array.astype(dtype)

    def finite(self, shape, dtype="float32", low=-1, high=1):
        return np.asarray(self.numpy.uniform(low, high, shape)).astype(dtype)

    def since(self, opset):
        self.opset = max(self.opset, opset)

    def perhaps(self, **settings):
        return {name: value for name, value in settings.items() if self.flag()}

    def integers(self, values):
        array = np.array(values, np.int64)
        return Stored(array) if self.random() < 0.8 else array


def makes(*op_types):
    """Lists a maker for operators, or for the formulas of chains. It returns the inputs and settings of a node."""

    def register(maker):
        MAKERS.update(dict.fromkeys(op_types, maker))

    return register


def nodes_for(draw, link, prefix, outputs, values):
    """Returns a node after the earlier ones of its chain, and enters what they read in `values`."""
    op_type, inputs, settings = link.op_type, link.inputs, link.settings
    if not draw.domain and onnx.defs.has(op_type):
        draw.since(next(opset for opset in range(draw.opset, 30) if onnx.defs.has(op_type, opset)))
        formal = [each.name for each in onnx.defs.get_schema(op_type, draw.opset).inputs]
        for name in [name for name in formal if name in settings]:
            inputs += [None] * (formal.index(name) - len(inputs)) + [draw.integers(settings.pop(name))]
    names, nodes = ["" if value is None else f"{prefix}{number}" for number, value in enumerate(inputs)], []
    for name, value in zip(names, inputs, strict=True):
        if isinstance(value, Link):
            nodes += nodes_for(draw, value, f"{name}_", [name], values)
        elif name:
            values[name] = value
    attributes = {name: value for name, value in settings.items() if value != []}
    return [*nodes, helper.make_node(op_type, names, outputs, f"node_{prefix}", domain=draw.domain, **attributes)]


def random_case(operator, seed, opsets=OPSETS):
    """Each size of an input is declared, left open or written as -1, so a rewrite must hold for sizes it cannot see."""
    domain, _, op_type = operator.partition("(")[0].rpartition(".")
    draw = Draw(seed, op_type, opsets)
    draw.domain, draw.formula = domain, operator
    inputs, settings = MAKERS[operator](draw)
    outputs, values = settings.pop("outputs", ["y"]), {}
    nodes = nodes_for(draw, Link(op_type, inputs, settings), "x", outputs, values)
    feeds = {name: np.asarray(value) for name, value in values.items() if not isinstance(value, Stored)}
    stored = [numpy_helper.from_array(value.array, name) for name, value in values.items() if isinstance(value, Stored)]
    dynamic = draw.choice([0, 0, 0.4, 1])
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            [draw.choice([None, -1, "N"]) if draw.random() < dynamic else size for size in array.shape],
        )
        for name, array in feeds.items()
    ]
    graph = helper.make_graph(
        nodes, "g", declared, [onnx.ValueInfoProto(name=name) for name in outputs if name], stored
    )
    imports = [helper.make_opsetid("", draw.opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    return Case(model, [{name: Feed.of(array) for name, array in feeds.items()}], Path())


@makes("Add", "Sub", "Mul", "Max", "Min", "Sum", "Mean", "Less", "Equal", "Where", "PRelu")
def _(draw):
    shape, dtype = draw.shape(), draw.choice(FLOATS if draw.op_type in ("Sum", "Mean", "PRelu") else NUMBERS)
    count = draw.randint(1, 5) if draw.op_type in ("Max", "Min", "Sum", "Mean") else 2
    shapes = [draw.broadcastable(shape) for _ in range(count)]
    inputs = [draw.values(each, dtype) for each in ([shape, shapes[0]] if draw.op_type == "PRelu" else shapes)]
    return [draw.values(draw.broadcastable(shape), "bool")] * (draw.op_type == "Where") + inputs, {}


@makes(
    "Tanh", "Sigmoid", "Softplus", "Softsign", "Relu", "Elu", "Selu", "HardSigmoid", "HardSwish", "Mish", "LeakyRelu"
)
def _(draw):
    settings = draw.perhaps(alpha=0.3) if draw.op_type in ("Elu", "Selu", "HardSigmoid", "LeakyRelu") else {}
    return [draw.values(draw.shape(), draw.choice(FLOATS), draw.choice([2, 100]))], settings


@makes("Celu", "ThresholdedRelu", "Shrink", "Swish")
def _(draw):
    settings = (
        draw.perhaps(lambd=1.5, bias=0.5) if draw.op_type == "Shrink" else {"alpha": draw.choice([0.1, 0.5, 2.0])}
    )
    return [draw.values(draw.shape(), "float32" if draw.op_type == "Celu" else draw.choice(FLOATS))], settings


@makes("Gelu", *(f"com.microsoft.{name}" for name in ("Gelu", "BiasGelu", "FastGelu", "QuickGelu")))
def _(draw):
    data = draw.values([*draw.shape(1, 2), 3], draw.choice(FLOATS))
    if not draw.domain:
        return [data], draw.perhaps(approximate="tanh")
    has_bias = draw.op_type == "BiasGelu" or (draw.op_type == "FastGelu" and draw.flag())
    return [data] + [draw.finite([3], data.dtype)] * has_bias, draw.perhaps(
        alpha=1.5
    ) if draw.op_type == "QuickGelu" else {}


@makes("Sign", "Round", "IsNaN")
def _(draw):
    draw.since(11)
    dtype = draw.choice(NUMBERS if draw.op_type == "Sign" else FLOATS)
    values = draw.values(draw.shape(), dtype)
    return [np.asarray(np.round(2 * values) / 2, dtype) if draw.op_type == "Round" and draw.flag() else values], {}


@makes("Xor", "Or")
def _(draw):
    shape = draw.shape()
    return [draw.values(draw.broadcastable(shape), "bool") for _ in range(2)], {}


@makes("LRN")
def _(draw):
    settings = {"size": draw.choice([1, 3, 5])} | draw.perhaps(alpha=0.5, beta=0.6, bias=2.0)
    return [draw.finite([draw.randint(1, 2), draw.randint(1, 6), 2, 3])], settings


@makes("Attention")
def _(draw):
    draw.opset = draw.choice([23, 24])
    batch, length, earlier = draw.randint(1, 2), draw.randint(1, 3), draw.choice([None, None, 2])
    heads, keys = (4, *[draw.choice([1, 2, 4])] * 2), length + (earlier or 0)
    parts, settings = [draw.finite([batch, count, length, 4]) for count in heads], draw.perhaps(scale=0.3, is_causal=1)
    if draw.flag():
        parts = [part.transpose(0, 2, 1, 3).reshape(batch, length, -1) for part in parts]
        settings |= {"q_num_heads": heads[0], "kv_num_heads": heads[1]}
    flags = draw.values([length, keys], "bool") | (np.arange(keys) == 0)
    mask = draw.choice([None, draw.finite([batch, 1, length, keys]), flags])
    past = list(draw.finite([2, batch, heads[1], earlier, 4])) if earlier else []
    return [*parts, mask, *past], settings | ({"outputs": ["y", "keys", "values"]} if earlier else {})


@makes("Pow")
def _(draw):
    dtype = draw.choice(FLOATS)
    base = draw.values(draw.shape(), dtype)
    exponent = np.full([1] * draw.flag(), draw.choice([1, 2, 3, 0.5]), dtype)
    if draw.opset < 12 or draw.flag():
        return [base, Stored(exponent)], {}
    base = draw.choice([base, draw.finite(base.shape, draw.choice(["int32", "int64"]), 1, 6)])
    exponent = draw.finite(draw.broadcastable(base.shape), draw.choice([*FLOATS, "int32", "int64"]), 0, 4)
    return [base, draw.choice([exponent, Stored(exponent)])], {}


@makes("BitShift")
def _(draw):
    shape, dtype = draw.shape(), draw.choice(["uint8", "uint16", "uint32"])
    inputs = [draw.finite(shape, dtype, 0, 255), draw.finite(draw.broadcastable(shape), dtype, 0, 8)]
    return inputs, {"direction": draw.choice(["LEFT", "RIGHT"])}


@makes("Clip")
def _(draw):
    dtype = draw.choice(NUMBERS)
    if draw.opset < 11:
        return [draw.values(draw.shape(), draw.choice(FLOATS))], draw.perhaps(min=-0.5, max=1.5)
    return [draw.values(draw.shape(), dtype), *(draw.choice([None, draw.finite([], dtype, 0, 4)]) for _ in "ab")], {}


@makes("Cast")
def _(draw):
    source, wanted = draw.choice(ANY), draw.choice(["bool", "float16", "float64", "int32"])
    draw.may_be_odd &= wanted != "int32"  # that is undefined
    return [draw.values(draw.shape(), source)], {"to": helper.np_dtype_to_tensor_dtype(np.dtype(wanted))}


@makes("Reshape")
def _(draw):
    draw.since(14)
    shape = draw.shape(1)
    target = draw.sample(shape, len(shape))
    if all(target) and draw.flag():
        target[draw.randrange(len(target))] = -1
    return [draw.values(shape, draw.choice(ANY))], {"shape": target, "allowzero": 1}


@makes("Flatten", "Shape", "Transpose", "Tile", "Trilu", "com.microsoft.Trilu", "Det")
def _(draw):
    shape = draw.shape(2, 6)
    if draw.op_type == "Det":
        return [draw.finite([*shape[2:], 2, 2])], {}
    if draw.domain:
        return [draw.values(shape, draw.choice(ANY)), *[draw.integers(-1)] * draw.flag()], draw.perhaps(upper=0)
    draw.since(15 if draw.op_type == "Shape" else 0)
    settings = {
        "Flatten": {"axis": draw.axis(len(shape))},
        "Shape": draw.perhaps(start=draw.axis(len(shape)), end=draw.axis(len(shape))),
        "Transpose": draw.perhaps(perm=draw.sample(range(len(shape)), len(shape))),
        "Tile": {"repeats": [draw.size() for _ in shape]},
        "Trilu": draw.perhaps(upper=0, k=draw.randint(-2, 2)),
    }
    return [draw.values(shape, draw.choice(ANY))], settings[draw.op_type]


@makes("Squeeze", "Unsqueeze")
def _(draw):
    shape = draw.shape(1)
    axes = draw.axes(len(shape))
    ones = [axis % len(shape) for axis in axes]
    if draw.op_type == "Unsqueeze":
        return [draw.values([size for axis, size in enumerate(shape) if axis not in ones])], {"axes": axes}
    return [draw.values([1 if axis in ones else size for axis, size in enumerate(shape)])], draw.perhaps(axes=axes)


@makes("Concat", "Split")
def _(draw):
    shape, dtype = draw.shape(1), draw.choice(ANY)
    axis, lengths = draw.axis(len(shape)), [draw.size() for _ in range(draw.randint(1, 7))]

    def values(length):
        return draw.values([length if each == axis % len(shape) else size for each, size in enumerate(shape)], dtype)

    if draw.op_type == "Concat":
        return list(map(values, lengths)), {"axis": axis}
    settings = {"axis": axis, "outputs": [f"y{number}" for number in range(len(lengths))]}
    if draw.flag():
        return [values(sum(lengths))], settings | {"split": lengths}
    if draw.opset >= 18:
        return [values(3 * len(lengths) - draw.flag())], settings | {"num_outputs": len(lengths)}
    return [values(2 * len(lengths))], settings


@makes("Slice")
def _(draw):
    shape = [size * 2 for size in draw.shape(1, 4)]
    axes = draw.axes(len(shape))
    bounds = {name: [draw.randint(-7, 7) for _ in axes] for name in ("starts", "ends")}
    draw.since(10)
    others = draw.perhaps(axes=axes, steps=[draw.choice([1, 2, -1, -2]) for _ in axes])
    return [draw.values(shape, draw.choice(ANY))], bounds | others


@makes("Pad")
def _(draw):
    shape = [size + 3 for size in draw.shape(1, 3)]
    settings = draw.perhaps(axes=draw.axes(len(shape))) if draw.opset >= 18 else {}
    pads = [draw.randint(-1, 1) for _ in 2 * settings.get("axes", shape)]
    return [draw.values(shape)], settings | {"pads": pads, "mode": draw.choice(["constant", "edge", "reflect"])}


@makes("Gather", "GatherElements", "GatherND")
def _(draw):
    shape = [size + 1 for size in draw.shape(1)]
    data, axis = draw.values(shape, draw.choice(ANY)), draw.axis(len(shape))
    if draw.op_type == "GatherND":
        return [data, draw.numpy.integers(-1, 1, [draw.size(), draw.randint(1, len(shape))])], {}
    wanted = draw.shape(0, 2) if draw.op_type == "Gather" else shape
    if draw.op_type == "GatherElements" and draw.flag():
        wanted = [draw.randint(1, size) for size in shape]
    indices = np.asarray(draw.numpy.integers(-shape[axis], shape[axis], wanted), draw.choice(["int32", "int64"]))
    return [data, draw.choice([indices, Stored(indices)])], {"axis": axis}


@makes("DepthToSpace", "SpaceToDepth")
def _(draw):
    batch, channels, height, width = draw.shape(4, 4)
    if draw.op_type == "SpaceToDepth":
        return [draw.values([batch, channels, 2 * height, 2 * width])], {"blocksize": 2}
    return [draw.values([batch, 4 * channels, height, width])], {"blocksize": 2} | draw.perhaps(mode="CRD")


@makes("ReverseSequence")
def _(draw):
    shape, time = [size + 1 for size in draw.shape(2, 4)], draw.flag()
    lengths = draw.numpy.integers(1, shape[time] + 1, shape[1 - time])
    return [draw.values(shape), lengths], {"time_axis": time, "batch_axis": 1 - time}


@makes(*groups.REDUCTIONS)
def _(draw):
    shape = draw.shape()
    # Kernels differ on which of NaN and a number is the greater.
    draw.may_be_odd &= draw.op_type not in ("ReduceMax", "ReduceMin")
    settings = draw.perhaps(keepdims=0, axes=draw.axes(len(shape), 0))
    if draw.opset >= 18:
        settings |= draw.perhaps(noop_with_empty_axes=1)
    dtype = draw.choice(FLOATS if "Log" in draw.op_type else NUMBERS)
    return [draw.values(shape, dtype, 100 if draw.op_type == "ReduceLogSumExp" else 1)], settings


@makes(*groups.SEARCHES, *groups.SOFTMAXES, "CumSum", "TopK", "LpNormalization")
def _(draw):
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    settings, dtype = {"axis": axis}, draw.choice(FLOATS)
    if draw.op_type == "CumSum":
        settings["axis"], dtype = draw.choice([axis, [axis]]), draw.choice(NUMBERS)
    if draw.op_type in (*groups.SEARCHES, "TopK", "Hardmax"):
        draw.since(11 if draw.op_type == "Hardmax" else 12)
        draw.may_be_odd, dtype = False, "float32" if draw.op_type == "Hardmax" else draw.choice(NUMBERS)
    if draw.op_type in groups.SEARCHES:
        settings |= draw.perhaps(keepdims=0, select_last_index=1)
    settings |= {
        "CumSum": draw.perhaps(reverse=1, exclusive=1),
        "TopK": {"K": [min(shape[axis], 2)], "outputs": ["y", "indices"]},
        "LpNormalization": draw.perhaps(p=1),
    }.get(draw.op_type, {})
    return [draw.values(shape, dtype)], settings


@makes("MatMul")
def _(draw):
    batch, (rows, inner, columns), dtype = draw.shape(0, 4), draw.shape(3, 3), draw.choice((*FLOATS, "int32", "int64"))
    left = [inner] if draw.random() < 0.2 else [*draw.broadcastable(batch), rows, inner]
    right = [inner] if draw.random() < 0.2 else [*draw.broadcastable(batch), inner, columns]
    return [draw.values(left, dtype), draw.values(right, dtype)], {}


@makes("Gemm", "com.microsoft.FusedMatMul")
def _(draw):
    (rows, inner, columns), settings = draw.shape(3, 3), draw.perhaps(transA=1, transB=1, alpha=0.5)
    left, right = (
        [rows, inner][:: -1 if "transA" in settings else 1],
        [inner, columns][:: -1 if "transB" in settings else 1],
    )
    dtype = draw.choice(FLOATS)
    if draw.op_type == "FusedMatMul":
        return [draw.values([2, *left], dtype), draw.values(right, dtype)], settings
    bias = [draw.values(draw.broadcastable([rows, columns]), dtype)] * draw.flag()
    return [draw.values(left, dtype), draw.values(right, dtype), *bias], settings | draw.perhaps(beta=2.0)


@makes("Einsum")
def _(draw):
    lengths = {letter: draw.size() for letter in "abcde"}
    terms = ["".join(draw.sample("abcde", draw.randint(1, 4))) for _ in range(draw.randint(1, 2))]
    used = sorted(set("".join(terms)))
    dots, batch = ("...", draw.shape(0, 2)) if draw.flag() else ("", [])
    result = f"->{dots}{''.join(draw.sample(used, draw.randint(0, len(used))))}" if draw.random() < 0.8 else ""
    dtype = draw.choice((*FLOATS, "int64"))
    inputs = [draw.finite([*batch, *map(lengths.get, term)], dtype, -3, 3) for term in terms]
    return inputs, {"equation": ",".join(dots + term for term in terms) + result}


@makes("Conv", "ConvTranspose", *groups.POOLS)
def _(draw):
    draw.since(draw.choice([11, 19, 19]))
    count, groups_count = draw.randint(1, 3), draw.randint(1, 3)
    kernel, spatial = [draw.randint(2, 3) for _ in range(count)], [draw.randint(5, 8) for _ in range(count)]
    settings = draw.perhaps(
        strides=[draw.randint(1, 3) for _ in kernel], dilations=[draw.randint(1, 2) for _ in kernel]
    )
    padding = draw.choice(["pads", "pads", "auto_pad", "none"])
    if padding == "pads":
        settings["pads"] = [draw.randrange(size) for size in 2 * kernel]
    elif padding == "auto_pad":
        settings["auto_pad"] = draw.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    # A product of NaN or infinity with a padding of zero is left out by some kernels, and so is NaN from a maximum.
    data = draw.finite([draw.size(), 2 * groups_count, *spatial], draw.choice(["float32", "float32", "float16"]))
    if draw.op_type in groups.POOLS:
        settings |= draw.perhaps(ceil_mode=1) if padding != "auto_pad" else {}
        settings |= draw.perhaps(count_include_pad=1) if draw.op_type == "AveragePool" else {}
        if draw.op_type == "MaxPool" and draw.random() < 0.3:  # rounded, so that windows have ties
            data, settings = data.round(), settings | {"outputs": ["y", "indices"]} | draw.perhaps(storage_order=1)
        return [data], settings | {"kernel_shape": kernel}
    strides = settings.get("strides", [1] * count)
    if draw.op_type == "ConvTranspose" and padding == "none" and draw.flag():
        settings["output_shape"] = [(size - 1) * stride + 1 for size, stride in zip(spatial, strides, strict=True)]
    elif draw.op_type == "ConvTranspose":
        settings |= draw.perhaps(output_padding=[draw.randrange(stride) for stride in strides])
    weight = [3 * groups_count, 2] if draw.op_type == "Conv" else [2 * groups_count, 3]
    stored = [Stored(draw.finite(shape, data.dtype)) for shape in ([*weight, *kernel], [3 * groups_count])]
    return [data, *stored[: 1 + draw.flag()]], settings | {"group": groups_count}


@makes("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _(draw):
    shape, dtype = [*draw.shape(0, 3), 4], draw.choice(FLOATS)
    axis = draw.axis(len(shape))
    count = 1 + (draw.op_type == "LayerNormalization" and draw.flag())
    weights = [draw.finite([1] * (draw.flag() and axis % len(shape)) + shape[axis:], dtype) for _ in range(count)]
    outputs = ["y", "mean", "factor"] if draw.op_type == "LayerNormalization" and draw.flag() else ["y"]
    return [draw.values(shape, dtype, 300), *weights], {"axis": axis, "outputs": outputs} | draw.perhaps(epsilon=0.1)


@makes("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def _(draw):
    shape, most = [*draw.shape(2, 2), 4], 3 if draw.op_type == "SkipLayerNormalization" else 2
    weights = [draw.finite([4]) for _ in range(draw.randint(1, most))]
    settings = draw.perhaps(epsilon=1e-5, outputs=["y", "", "", "total"])
    return [draw.values(shape), draw.values(shape), *weights], settings


@makes("InstanceNormalization", "GroupNormalization", "BatchNormalization", "MeanVarianceNormalization")
def _(draw):
    data = draw.values([draw.size(), 4, 5, *(size + 1 for size in draw.shape(0, 2))], draw.choice(FLOATS[:3]))
    if draw.op_type == "MeanVarianceNormalization":
        return [draw.finite(data.shape)], {"axes": [0, *range(2, data.ndim)]}
    weights = [draw.finite([4], data.dtype, low=0.5) for _ in range(4 if draw.op_type == "BatchNormalization" else 2)]
    if draw.op_type == "BatchNormalization" and draw.opset >= 14 and len(data) and draw.flag():
        settings = {"training_mode": 1, "outputs": ["y", "mean", "variance"]}
        return [data, *weights], settings | draw.perhaps(momentum=0.6, epsilon=0.1)
    draw.since(21 if draw.op_type == "GroupNormalization" else 0)
    return [data, *weights], {"num_groups": 2} if draw.op_type == "GroupNormalization" else {}


@makes("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _(draw):
    draw.since(13)
    batch, *others = (size + 1 for size in draw.shape(1, 4))
    labels = draw.numpy.integers(0, 3, [batch, *others]).astype(draw.choice(["int32", "int64"]))
    settings = draw.perhaps(reduction=draw.choice(["none", "sum"]), ignore_index=1)
    settings |= draw.perhaps(outputs=["y", "logarithms"]) if draw.op_type == "SoftmaxCrossEntropyLoss" else {}
    return [draw.finite([batch, 3, *others]), labels, *[draw.finite([3], low=0.5)] * draw.flag()], settings


@makes(*groups.GLOBAL_POOLS)
def _(draw):
    return [draw.finite([draw.size(), 2, *(size + 1 for size in draw.shape(1, 3))])], {}


@makes("com.microsoft.Attention", "com.microsoft.MultiHeadAttention")
def _(draw):
    batch, length, earlier = draw.randint(1, 3), draw.randint(1, 4), draw.choice([None, None, 2])
    keys = length + (earlier or 0)
    flags = np.maximum(draw.numpy.integers(0, 2, [batch, keys]), np.arange(keys) == 0).astype(np.int32)
    mask = draw.choice([None, flags, flags.sum(axis=1, dtype=np.int32)])
    bias = draw.choice([None, draw.finite([batch, 2, length, keys])])
    settings = {"num_heads": 2} | draw.perhaps(scale=0.3, unidirectional=1)
    past = draw.finite([2, batch, 2, earlier or 0, 3])
    if draw.op_type == "Attention":
        weights = [Stored(draw.finite(shape)) for shape in ([4, 18], [18])]
        cache = [past, None] if earlier else [None, bias]
        settings |= {"outputs": ["y", "present"]} if earlier else {}
        return [draw.finite([batch, length, 4]), *weights, mask, *cache], settings
    parts = [draw.finite([batch, length, 6]) for _ in range(3)]
    settings |= {"outputs": ["y", "keys", "values"]} if earlier else {}
    return [*parts, draw.choice([None, draw.finite([18])]), mask, bias, *(past if earlier else ())], settings


def rotary_tables(draw, pairs):
    angles = draw.finite([12, pairs], low=-3, high=3)
    return [Stored(np.cos(angles)), Stored(np.sin(angles))]


@makes("com.microsoft.GroupQueryAttention")
def _(draw):
    draw.since(13)
    earlier, length = draw.choice([0, 0, 3]), draw.choice([1, 1, 3])
    batch, total = draw.randint(1, 2) if length == 1 or not earlier else 1, earlier + length
    parts = [draw.finite([batch, length, 16 * heads]) for heads in (4, 2, 2)]
    parts = draw.choice([parts, [np.concatenate(parts, axis=2), None, None]])
    room = draw.choice([earlier, total + 2])
    inputs = [*parts, *draw.finite([2, batch, 2, room, 16]), np.full(batch, total - 1, np.int32), np.int32(total)]
    settings = {"num_heads": 4, "kv_num_heads": 2, "outputs": ["y", "keys", "values"]}
    settings |= draw.perhaps(scale=0.3, softcap=2.0, local_window_size=2, do_rotary=1, rotary_interleaved=1)
    return inputs + rotary_tables(draw, 8) * ("do_rotary" in settings), settings


@makes("RotaryEmbedding")
def _(draw):
    draw.since(23)
    batch, length, pairs = draw.randint(1, 2), draw.randint(1, 3), draw.choice([2, 4])
    data = draw.finite(draw.choice([[batch, length, 16], [batch, 2, length, 8]]))
    settings = {"num_heads": 2} | draw.perhaps(interleaved=1) | ({"rotary_embedding_dim": 4} if pairs == 2 else {})
    if draw.flag():
        return [data, *draw.finite([2, batch, length, pairs])], settings
    return [data, *rotary_tables(draw, pairs), draw.numpy.integers(0, 12, [batch, length])], settings


@makes("com.microsoft.RotaryEmbedding")
def _(draw):
    batch, length, pairs = draw.randint(1, 2), draw.randint(1, 3), draw.choice([2, 4])
    data = draw.finite(draw.choice([[batch, length, 16], [batch, 2, length, 8]]))
    positions = draw.choice([np.int64([2]), draw.numpy.integers(0, 12, [batch, length])])
    settings = draw.perhaps(interleaved=1) | ({"num_heads": 2, "rotary_embedding_dim": 4} if pairs == 2 else {})
    return [data, positions, *rotary_tables(draw, pairs)], settings


@makes("ScatterND", "ScatterElements")
def _(draw):
    draw.since(11)
    rows = np.int64([row - 4 * draw.flag() for row in draw.sample(range(4), draw.size())]).reshape(-1, 1)
    width = 3 if draw.op_type == "ScatterND" else 1
    settings = draw.perhaps(reduction="add") if draw.opset >= 16 else {}
    if draw.op_type == "ScatterElements" and draw.flag():
        others = [size + 1 for size in draw.shape(2, 4)]
        axis = draw.randint(0, len(others))
        data, updates = (draw.values([*others[:axis], length, *others[axis:]]) for length in (4, len(rows)))
        indices = draw.numpy.random(data.shape).argsort(axis).take(range(len(rows)), axis)
        return [data, indices - 4 * draw.flag(), updates], settings | {"axis": axis}
    return [draw.values([4, width]), rows, draw.values([len(rows), width])], settings


@makes("GridSample")
def _(draw):
    draw.since(16)
    batch, modes = draw.randint(1, 2), ["nearest", "linear" if draw.opset >= 20 else "bilinear"]
    settings = draw.perhaps(mode=draw.choice(modes), padding_mode="border", align_corners=1)
    return [draw.finite([batch, 2, 4, 5]), draw.finite([batch, 3, 2, 2], low=-1.4, high=1.4)], settings


@makes("RoiAlign")
def _(draw):
    draw.since(10)
    corners = draw.finite([draw.size(), 2], low=-3, high=6)
    boxes = np.concatenate([corners, corners + draw.finite(corners.shape, low=0.2, high=6)], axis=1)
    settings = {"sampling_ratio": draw.randint(0, 2)}
    settings |= draw.perhaps(mode="max", output_height=2, output_width=3, spatial_scale=0.5)
    settings |= draw.perhaps(coordinate_transformation_mode="output_half_pixel") if draw.opset >= 16 else {}
    return [draw.finite([2, 3, 6, 7]), boxes, draw.numpy.integers(0, 2, len(boxes))], settings


@makes("DFT")
def _(draw):
    draw.since(17)
    settings, length = draw.perhaps(inverse=1, onesided=1), draw.randint(2, 9)
    is_half = len(settings) == 2
    parts = 2 if is_half else 1 if "onesided" in settings else draw.randint(1, 2)
    wanted = draw.choice([None, Stored(np.int64(2 * length - draw.randint(1, 2) if is_half else length + 2))])
    return [draw.finite([draw.randint(1, 2), length, parts]), wanted], settings


@makes("STFT")
def _(draw):
    draw.since(17)
    window, length = draw.choice([(draw.finite([6]), None), (None, Stored(np.int64(8)))])
    signal = draw.finite([draw.randint(1, 2), draw.randint(8, 30), 1])
    return [signal, Stored(np.int64(draw.randint(1, 4))), window, length], draw.perhaps(onesided=0)


def scale_and_zero(draw, shape, dtype):
    return [draw.finite(shape, low=0.05, high=0.5), draw.values(shape, dtype)]


@makes(*groups.QUANTIZERS, *(f"com.microsoft.{name}" for name in groups.QUANTIZERS))
def _(draw):
    draw.since(13)
    shape, dtype = draw.shape(1), draw.choice(["int8", "uint8", *["int16"] * (draw.opset >= 21)])
    axis, settings = draw.axis(len(shape)), {}
    sizes = draw.choice([[], [shape[axis]]])
    if draw.opset >= 21 and not draw.domain and draw.flag():
        settings["block_size"] = 2
        sizes = [math.ceil(size / 2) if each == axis % len(shape) else size for each, size in enumerate(shape)]
    data = draw.finite(shape, low=-40, high=40) if draw.op_type == "QuantizeLinear" else draw.values(shape, dtype)
    return [data, *scale_and_zero(draw, sizes, dtype)[: 1 + draw.flag()]], settings | (
        {} if axis == 1 and draw.flag() else {"axis": axis}
    )


@makes("DynamicQuantizeLinear")
def _(draw):
    data = draw.finite([size + 1 for size in draw.shape()], low=draw.choice([-3, 0]), high=draw.choice([0, 2]))
    return [data], {"outputs": ["y", "scale", "zero"]}


@makes("QLinearMatMul", "QLinearConv", "MatMulInteger")
def _(draw):
    is_conv = draw.op_type == "QLinearConv"
    shapes = ([1, 2, 4, 4], [3, 2, 2, 2]) if is_conv else ([*draw.shape(0, 2), 2, 4], [4, 3])
    left, right = ([draw.values(shape, "uint8"), *scale_and_zero(draw, [], "uint8")] for shape in shapes)
    if draw.flag():
        right[1:] = draw.finite([3], low=0.05, high=0.5), np.full(3, 2, np.uint8)
    if draw.op_type == "MatMulInteger":
        return [left[0], right[0], left[2], right[2]][: draw.randint(2, 4)], {}
    bias = [Stored(draw.values([3], "int32"))] * (is_conv and draw.flag())
    return [*left, *right, *scale_and_zero(draw, [], "uint8"), *bias], {"pads": [1, 0, 1, 1]} if is_conv else {}


@makes("Resize")
def _(draw):
    draw.since(19)
    shape, mode = (
        [draw.randint(1, 2), 2, draw.randint(1, 7), draw.randint(3, 30)],
        draw.choice(["nearest", "nearest", "linear", "cubic"]),
    )
    positions = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"]
    settings = {"mode": mode, "coordinate_transformation_mode": draw.choice([*positions, "tf_crop_and_resize"])}
    settings |= draw.perhaps(axes=draw.choice([[2, 3], [3, 2]]), extrapolation_value=7.0)
    if mode == "nearest":
        settings["nearest_mode"] = draw.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
    else:
        settings |= draw.perhaps(antialias=1) | (draw.perhaps(exclude_outside=1) if mode == "cubic" else {})
    data, unchanged = draw.finite(shape, draw.choice(FLOATS)), 0 if "axes" in settings else 2
    is_cropped = settings["coordinate_transformation_mode"] == "tf_crop_and_resize"
    roi = np.float32([*[0] * unchanged, 0.13, 0.21, *[1] * unchanged, 0.83, 1.17]) if is_cropped else None
    if not is_cropped and draw.flag():
        scales = np.float32(
            [1] * unchanged + [draw.choice([0.3, 0.5, 0.6, 0.75, 1, 1.1, 1.25, 2, 3, 7 / 3]) for _ in "ab"]
        )
        return [data, roi, draw.choice([scales, Stored(scales)])], settings
    if "axes" in settings:
        settings |= draw.perhaps(keep_aspect_ratio_policy=draw.choice(["not_larger", "not_smaller"]))
    return [data, roi, None, draw.integers([*shape[:unchanged], draw.randint(1, 9), draw.randint(1, 40)])], settings


@makes("Transpose(Transpose(x))")
def _(draw):
    shape = draw.shape(1, 6)
    first, second = (draw.perhaps(perm=draw.sample(range(len(shape)), len(shape))) for _ in "ab")
    return [Link("Transpose", [draw.values(shape, draw.choice(ANY))], first)], second


@makes(
    *(
        f"Reshape({each}, shape)"
        for each in ("Reshape(x, sizes)", "Squeeze(x, axes)", "Unsqueeze(x, axes)", "Flatten(x)")
    )
)
def _(draw):
    draw.since(draw.choice([11, 14]))
    shape, first = [1, *draw.shape(1, 4)], draw.formula.split("(")[1]
    settings = {"Reshape": {"shape": [-1]}, "Flatten": {"axis": 2}}.get(first, {"axes": [0]})
    target = draw.sample(shape, len(shape))
    if all(target) and draw.flag():
        target[draw.randrange(len(target))] = -1
    zeros = draw.perhaps(allowzero=1) if draw.opset >= 14 else {}
    return [Link(first, [draw.values(shape, draw.choice(ANY))], settings)], {"shape": target} | zeros


@makes("Clip(Relu(x), low, high)")
def _(draw):
    dtype = draw.choice(FLOATS if draw.opset < 14 else (*FLOATS, "int8", "int32"))
    relu = Link("Relu", [draw.values(draw.shape(), dtype)], {})
    if draw.opset < 11:
        return [relu], draw.perhaps(min=draw.choice([-0.5, 0.5]), max=1.5)
    return [relu, *(draw.choice([None, Stored(draw.finite([], dtype, -2, 4))]) for _ in "ab")], {}
