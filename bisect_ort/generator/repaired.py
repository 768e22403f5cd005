"""Makers of recurrent nodes, retired operators, integer products and chains through many axes."""

import math

import numpy as np

from bisect_ort.generator.draw import ANY, Draw, Link, Made, Settings, Stored, makes
from bisect_ort.graph import operator_groups as groups

_PLAIN_ACTIVATIONS = ("Tanh", "Sigmoid", "Relu", "Softsign")
_WITH_ALPHA, _WITH_BETA = ("LeakyRelu", "Elu", "ThresholdedRelu"), ("HardSigmoid", "ScaledTanh", "Affine")


def activations_of(draw: Draw, count: int, *, is_clipped: bool) -> Settings:
    """Runtimes hand out an RNN's alphas by direction, so both its directions get one activation.

    The CPU provider's Softplus overflows unless its input is clipped, which that of an LSTM's last activation is not.
    """
    plain = [*_PLAIN_ACTIVATIONS, *["Softplus"] * (is_clipped and draw.op_type != "LSTM")]
    names = draw.choices([*plain, *_WITH_ALPHA, *_WITH_BETA], k=count)
    if draw.op_type == "RNN":
        names = names[:1] * count
    else:  # without a bound on its gates, a state grows to infinity
        for first in range(0, count, 3 if draw.op_type == "LSTM" else 2):
            names[first] = draw.choice(["Sigmoid", "HardSigmoid", "HardSigmoid", "Softsign"])
    alphas = [draw.choice([0.25, 0.5]) for name in names if name not in plain]
    betas = [draw.choice([0.25, 0.5]) for name in names if name in _WITH_BETA]
    return {"activations": names, "activation_alpha": alphas, "activation_beta": betas}


@makes(*groups.RECURRENT)
def recurrent(draw: Draw) -> Made:
    gates, activations = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[draw.op_type]
    steps, batch, width, hidden = (draw.randint(1, 4) for _ in range(4))
    dtype, is_lstm = draw.choice(["float32", "float32", "float16"]), draw.op_type == "LSTM"
    settings: Settings = {"hidden_size": hidden} | draw.perhaps(direction=draw.choice(["reverse", "bidirectional"]))
    directions = 1 + (settings.get("direction") == "bidirectional")
    settings |= draw.perhaps(linear_before_reset=1) if draw.op_type == "GRU" else {}
    settings["outputs"] = draw.choice([["y"], ["", "last"], ["y", "last"], ["y", "last", "cell"][: 2 + is_lstm]])
    data, state, lengths = [steps, batch, width], [directions, batch, hidden], None
    if draw.opset >= 14 and draw.random() < 0.3:
        settings["layout"], data, state = 1, [batch, steps, width], [batch, directions, hidden]
    else:
        settings |= draw.perhaps(clip=0.75) | (draw.perhaps(input_forget=1) if is_lstm else {})
        settings |= activations_of(draw, activations * directions, is_clipped="clip" in settings) if draw.flag() else {}
        lengths = draw.choice([None, draw.numpy.integers(0 if draw.may_be_empty else 1, steps + 1, batch, np.int32)])

    def optional(shape: list[int]) -> object:
        values = draw.finite(shape, dtype)
        return draw.choice([None, None, values, Stored(values), Stored(np.zeros_like(values))])

    weights = [Stored(draw.finite([directions, gates * hidden, size], dtype)) for size in (width, hidden)]
    of_lstm = [optional(state), optional([directions, 3 * hidden])] if is_lstm else []
    bias = optional([directions, 2 * gates * hidden])
    return [draw.finite(data, dtype), *weights, bias, lengths, optional(state), *of_lstm], settings


@makes("Upsample")
def upsample(draw: Draw) -> Made:
    draw.opset = draw.choice([7, 8, 9, 9])
    data = draw.finite([*draw.choice([[], [1, 2], [2, 3]]), draw.randint(1, 5), draw.randint(2, 7)])
    scales = [1.0] * (data.ndim - 2) + [draw.choice([1.0, 1.25, 1.5, 2.0, 2.0, 3.0]) for _ in "ab"]
    settings = draw.perhaps(mode="linear")
    if draw.opset < 9:
        return [data], settings | {"scales": scales}
    return [data, draw.choice([np.array(scales, np.float32), Stored(np.array(scales, np.float32))])], settings


@makes("Scatter")
def retired_scatter(draw: Draw) -> Made:
    draw.opset = draw.choice([9, 10])
    shape, dtype = [size + 1 for size in draw.shape(1, 4)], draw.choice(ANY)
    axis, wanted = draw.randrange(len(shape)), [draw.choice([size, draw.randint(1, size)]) for size in shape]
    indices = draw.numpy.random(shape).argsort(axis)[tuple(map(slice, wanted))].astype(draw.choice(["int32", "int64"]))
    return [draw.values(shape, dtype), draw.choice([indices, Stored(indices)]), draw.values(wanted, dtype)], {
        "axis": axis
    }


def codes(draw: Draw, shape: list[int], dtype: str = "uint8") -> np.ndarray:
    return np.asarray(draw.numpy.integers(0, 256, shape)).astype(dtype)


@makes("ConvInteger")
def integer_convolution(draw: Draw) -> Made:
    count, group, channels = draw.randint(1, 3), draw.randint(1, 2), draw.choice([1, 2, 2, 70])
    kernel = [draw.randint(1, 3) for _ in range(count)]
    settings = {"group": group} | draw.perhaps(
        strides=[draw.randint(1, 2) for _ in kernel], dilations=[draw.randint(1, 2) for _ in kernel]
    )
    settings |= draw.choice([{}, {"pads": [draw.randrange(size) for size in 2 * kernel]}, {"auto_pad": "VALID"}])
    types = draw.choice([("uint8", "uint8"), ("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")])
    data = codes(draw, [draw.randint(1, 2), channels * group, *(draw.randint(5, 6) for _ in kernel)], types[0])
    zeros = [draw.choice([None, codes(draw, [], each), Stored(np.zeros((), each))]) for each in types]
    return [data, Stored(codes(draw, [3 * group, channels, *kernel], types[1])), *zeros], settings


@makes("com.microsoft.MatMulNBits")
def packed_product(draw: Draw) -> Made:
    bits, block, columns = draw.choice([4, 4, 4, 8]), draw.choice([16, 32]), draw.randint(1, 5)
    inner, dtype = draw.choice([32, 48, 64, 96]), draw.choice(["float32", "float32", "float16"])
    blocks = math.ceil(inner / block)
    packed_zeros = codes(draw, [columns * math.ceil(blocks * bits / 8)])
    zeros = draw.choice([None, None, packed_zeros, packed_zeros, draw.finite([columns * blocks], dtype, 4, 12).round()])
    scales = draw.finite([columns * blocks], dtype, 0.01, 0.05)
    bias = draw.choice([None, draw.finite([columns], dtype)])
    stored = [codes(draw, [columns, blocks, block * bits // 8]), scales, zeros, None, bias]
    settings = {"K": inner, "N": columns, "bits": bits, "block_size": block}
    settings |= {"accuracy_level": 4} if draw.random() < 0.2 else {}
    data = draw.finite([*(size or 1 for size in draw.shape(1, 2)), inner], dtype)
    return [data, *(each if each is None else Stored(each) for each in stored)], settings


def step_in_many_axes(draw: Draw, link: Link, shape: list[int]) -> tuple[Link, list[int]]:
    """Returns a node that reads `link` and keeps its rank, with the shape of its result."""
    axis, order = draw.axis(len(shape)), draw.sample(range(len(shape)), len(shape))
    other, size = Stored(draw.finite(draw.broadcastable(shape))), shape[axis]
    repeats = [1 + (each == axis % len(shape)) for each in range(len(shape))]
    pads, moved = [count - 1 for count in repeats] * 2, Link("Transpose", [link], {"perm": order})
    node, length = draw.choice(
        [
            *[(moved, size)] * 4,
            (Link(draw.choice(["Relu", "Identity", "Neg"]), [link], {}), size),
            (Link(draw.choice(["Add", "Mul"]), [link, other], {}), size),
            (Link("Softmax", [link], {"axis": axis}), size),
            (Link(draw.choice(["ReduceSum", "ReduceMax"]), [link], {"axes": [axis]}), 1),
            (Link("Slice", [link], {"starts": [-1], "ends": [9], "axes": [axis]}), 1),
            (Link("Gather", [link, Stored(np.array([0, -1], np.int64))], {"axis": axis}), 2),
            (Link("Concat", [link, draw.finite(shape)], {"axis": axis}), 2 * size),
            (Link("Tile", [link], {"repeats": repeats}), 2 * size),
            (Link("Expand", [link], {"shape": [max(size, 2) if count > 1 else 1 for count in repeats]}), max(size, 2)),
            (Link("Pad", [link], {"pads": pads}), size + 2),
        ]
    )
    result = [shape[each] for each in order] if node is moved else [*shape]
    result[axis] = result[axis] if node is moved else length
    return node, result


@makes("Reshape(...)")
def through_many_axes(draw: Draw) -> Made:
    draw.since(13)
    shape = [draw.choice([1, 2, 2, 3]) for _ in range(draw.choice([5, 6, 7, 9, 9]))]
    target = [draw.choice([0, -1, shape[0]]), *shape[1:]]
    link = Link("Reshape", [draw.finite([shape[0], math.prod(shape[1:3]), math.prod(shape[3:])])], {"shape": target})
    for _ in range(draw.randint(1, 3)):
        link, shape = step_in_many_axes(draw, link, shape)
    return [link], {"shape": [-1, shape[-1]]}
