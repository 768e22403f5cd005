"""Generates small healthy models around one chosen node, on which the judge of wrong results is measured.

A seed picks the operator, the opset, the type, the length of any sum, whether weights are fed or stored, and the nodes
before and after. All values are near one, so every output is well-conditioned.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from in_process import case_of, record

CHOSEN = "chosen"  # the name of the node in which a fault is planted
OLDEST_OPSET = 11
TYPES = ("float32", "float16", "quantized")
TERMS = (4, 64, 1024, 4096, 16384, 65536)

# Operators of one input, with the opset that brought each.
POINTWISE = dict.fromkeys(("Sin", "Cos", "Erf", "Tanh", "Sigmoid", "Exp", "Softplus", "Softsign", "Elu", "Selu"), 1)
POINTWISE |= dict.fromkeys(("Atan", "Asinh", "HardSigmoid", "LeakyRelu", "Relu", "Abs", "Transpose"), 1)
POINTWISE |= {"HardSwish": 14, "Mish": 18, "Gelu": 20}


@dataclass(frozen=True)
class Healthy:
    model: onnx.ModelProto
    feeds: dict
    operator: str
    opset: int
    type: str
    terms: int
    is_fed: bool  # whether the chosen node's weights are inputs of the model

    def __str__(self):
        operands = "fed" if self.is_fed else "constant"
        return f"{self.operator} at opset {self.opset} in {self.type}, {self.terms} terms, {operands} operands"


class Builder:
    """Writes nodes one after the other. An array among a node's inputs becomes a constant."""

    def __init__(self, random, opset, dtype, terms, *, is_fed):
        self.random, self.opset, self.dtype, self.terms, self.is_fed = random, opset, dtype, terms, is_fed
        self.nodes, self.stored, self.feeds, self.terms_used = [], {}, {}, 1
        self.has_qdq = False

    def op(self, op_type, *inputs, name=None, outputs=1, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [f"v{len(self.nodes)}_{number}" for number in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, name or f"n{len(self.nodes)}", **attributes))
        return results[0] if outputs == 1 else results

    def chosen(self, op_type, *inputs, **attributes):
        return self.op(op_type, *inputs, name=CHOSEN, **attributes)

    def constant(self, array):
        self.stored[name := f"c{len(self.stored)}"] = np.asarray(array)
        return name

    def fed(self, array):
        self.feeds[name := f"x{len(self.feeds)}"] = np.asarray(array)
        return name

    def normal(self, *shape, size=1.0):
        return (size * self.random.standard_normal(shape)).clip(-3 * size, 3 * size).astype(self.dtype)

    def positive(self, *shape, size=1.0):
        return (size * self.random.uniform(0.5, 1.5, shape)).astype(self.dtype)

    def data(self, array):
        """An input, behind a few nodes that keep its values near what they are."""
        value = self.fed(array)
        for _ in range(self.random.integers(3)):
            value = self.op("Mul", value, self.dtype(self.random.uniform(0.8, 1.2)))
        return self.through_codes(value, np.abs(array).max() * 1.5) if self.has_qdq else value

    def weights(self, array):
        if self.has_qdq:
            step = np.float32(np.abs(array).max() / 63)  # the CPU provider's products of larger codes can saturate
            codes = np.round(array / step).astype(np.int8)
            return self.op("DequantizeLinear", self.fed(codes) if self.is_fed else codes, step, np.int8(0))
        return self.fed(array) if self.is_fed else self.constant(array)

    def through_codes(self, value, largest):
        step, zero = np.float32(largest / 127), np.uint8(128)
        return self.op("DequantizeLinear", self.op("QuantizeLinear", value, step, zero), step, zero)

    def length(self):
        self.terms_used = self.terms
        return self.terms

    def summed(self, *shape, size=1.0):
        """Terms of one sign, in which roundings add up, or of both, in which the total is smaller than its terms."""
        if self.random.integers(2):
            return self.positive(*shape, size=size)
        return self.normal(*shape, size=size)

    def model(self, output):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.feeds.items()
        ]
        stored = [numpy_helper.from_array(array, name) for name, array in self.stored.items()]
        graph = helper.make_graph(self.nodes, "healthy", inputs, [onnx.ValueInfoProto(name=output)], stored)
        imports = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(
            graph, opset_imports=imports, ir_version=max(7, helper.find_min_ir_version_for(imports))
        )
        return onnx.shape_inference.infer_shapes(model)

    def evaluate(self, value):
        return record(case_of(self.model(value), **self.feeds))[0][value].load()


def pointwise(b, op_type):
    return b.chosen(op_type, b.data(b.normal(8, 24)))


def of_positive_values(b, op_type):
    return b.chosen(op_type, b.data(b.positive(8, 24, size=3)))


def binary(b, op_type):
    return b.chosen(op_type, b.data(b.positive(8, 24)), b.weights(b.positive(8, 24)))


def product(b, op_type):
    terms, attributes = b.length(), {"equation": "ik,kj->ij"} if op_type == "Einsum" else {}
    weights = b.weights(b.normal(terms, 12, size=terms**-0.5))
    return b.chosen(op_type, b.data(b.summed(6, terms)), weights, **attributes)


def convolution(b, op_type):
    channels = b.length() // 4
    shape = (3, channels, 2, 2) if op_type == "Conv" else (channels, 3, 2, 2)
    return b.chosen(op_type, b.data(b.summed(1, channels, 4, 4)), b.weights(b.normal(*shape, size=b.terms**-0.5)))


def reduction(b, op_type):
    terms = b.length()
    value = b.data(b.positive(6, 2, terms, size=min(1, 16384 / terms)))
    if b.opset >= (13 if op_type == "ReduceSum" else 18):
        return b.chosen(op_type, value, np.int64([2]), keepdims=0)
    return b.chosen(op_type, value, axes=[2], keepdims=0)


def over_an_image(b, op_type):
    side = round(b.length() ** 0.5)
    image = b.data(b.positive(2, 3, side, side))
    if op_type == "InstanceNormalization":
        return b.chosen(op_type, image, b.weights(b.positive(3)), b.weights(b.normal(3)))
    return b.chosen(op_type, image)


def along_rows(b, op_type):
    terms = b.length()
    if op_type == "CumSum":
        return b.chosen(op_type, b.data(b.positive(3, terms, size=min(1, 16384 / terms))), np.int64(1))
    scale = [b.weights(b.positive(terms))] * (op_type == "LayerNormalization")
    return b.chosen(op_type, b.data(b.normal(3, terms)), *scale, axis=-1)


def sampling(b, op_type):
    image = b.data(b.normal(1, 3, 12, 12))
    if op_type == "AveragePool":
        return b.chosen(op_type, image, kernel_shape=[3, 3])
    if op_type == "MaxPool":
        return b.chosen(op_type, image, kernel_shape=[2, 2])
    if op_type == "Resize":
        return b.chosen(op_type, image, np.zeros(0, np.float32), np.float32([1, 1, 2, 1.5]), mode="linear")
    return b.chosen(op_type, image, b.weights(b.random.uniform(-1, 1, (1, 6, 6, 2)).astype(b.dtype)))


def region_of_interest(b, op_type):
    """Boxes of whole sizes lie on a step: the least change of one adds a row of samples."""
    corners = b.random.integers(0, 4, (4, 2))
    boxes = np.concatenate([corners, corners + 2 * b.random.integers(1, 4, (4, 2))], axis=1).astype(b.dtype)
    image, sizes = b.data(b.normal(1, 3, 12, 12)), {"output_height": 2, "output_width": 2}
    return b.chosen(op_type, image, b.weights(boxes), np.zeros(4, np.int64), **sizes)


def transform(b, op_type):
    return b.chosen(op_type, b.data(b.normal(3, min(b.length(), 4096), 1)))


def recurrent(b, op_type):
    gates = {"GRU": 3, "LSTM": 4}[op_type]
    weights = [b.weights(b.normal(1, gates * 8, 8, size=0.4)) for _ in range(2)]
    return b.chosen(op_type, b.data(b.normal(6, 2, 8)), *weights, hidden_size=8)


# Each family with its operators, and the opset that brought each.
FAMILIES = {
    pointwise: POINTWISE,
    of_positive_values: {"Log": 1, "Sqrt": 1, "Reciprocal": 1},
    binary: {"Add": 1, "Mul": 1, "Div": 1, "Pow": 12},
    product: {"MatMul": 1, "Gemm": 1, "Einsum": 12},
    convolution: {"Conv": 1, "ConvTranspose": 1},
    reduction: {"ReduceSum": 1, "ReduceMean": 1, "ReduceL2": 1},
    over_an_image: {"GlobalAveragePool": 1, "InstanceNormalization": 1},
    along_rows: {"Softmax": 1, "LogSoftmax": 1, "CumSum": 14, "LayerNormalization": 17},
    sampling: {"AveragePool": 1, "MaxPool": 1, "Resize": 1, "GridSample": 16},
    region_of_interest: {"RoiAlign": 1},
    transform: {"DFT": 17},
    recurrent: {"GRU": 1, "LSTM": 1},
}
BETWEEN_QUANTIZERS = (pointwise, binary, product, convolution, over_an_image, along_rows)


def quantized(b, family, op_type):
    """The chosen node gives codes: a quantizer after a float node, an integer kernel, or a dynamic quantizer."""
    form = b.random.choice(["QuantizeLinear", "QLinearMatMul", "DynamicQuantizeLinear"], p=[0.6, 0.2, 0.2])
    if form == "QuantizeLinear":
        b.has_qdq = True
        value = family(b, op_type)
        b.nodes[-1].name = "float"
        step, zero = np.float32(np.abs(b.evaluate(value)).max() / 120), b.random.choice([np.uint8, np.int8])(0)
        zero += np.uint8(128) if zero.dtype == np.uint8 else 0
        return f"{op_type} + {form}", b.chosen(form, value, step, zero), (step, zero)
    terms = b.length()
    codes = b.random.integers(-63, 64, (terms, 12)).astype(np.int8)
    # A range that is symmetric would put a dynamic zero point on a tie, where every code may rightly move.
    data, weights = b.data(b.normal(6, terms) + 0.3), b.fed(codes) if b.is_fed else b.constant(codes)
    of_weights = np.float32(terms**-0.5 / 36)
    if form == "QLinearMatMul":
        scaling = np.float32(4 / 127), np.uint8(128)
        operands = b.op("QuantizeLinear", data, *scaling), *scaling, weights, of_weights, np.int8(0)
        return form, b.chosen(form, *operands, *scaling), scaling
    own, step, zero = b.chosen(form, data, outputs=3)
    total = b.op("Cast", b.op("MatMulInteger", own, weights, zero), to=TensorProto.FLOAT)
    return form, b.op("Mul", total, b.op("Mul", step, of_weights)), None


def with_a_tail(b, value):
    """Up to three more nodes, which neither magnify an error much nor hide it."""
    for _ in range(b.random.integers(4)):
        values = b.evaluate(value)
        largest, kind = float(np.abs(values).max()), b.random.integers(4)
        if kind == 0:
            value = b.op("Neg", value)
        elif kind == 1:
            value = b.op("Add", value, b.normal(*values.shape[-1:], size=largest / 8))
        elif kind == 2:
            value = b.op(b.random.choice(["Tanh", "Sin", "Erf"]), b.op("Div", value, b.dtype(2 * largest)))
        elif 1 < values.shape[-1] <= 256:
            width = values.shape[-1]
            value = b.op("MatMul", value, np.linalg.qr(b.random.standard_normal((width, width)))[0].astype(b.dtype))
    return value


@functools.cache
def opsets():
    """From 11 to the newest that the installed runtime loads."""

    def loads(opset):
        b = Builder(np.random.default_rng(0), opset, np.float32, 1, is_fed=False)
        return record(case_of(b.model(b.op("Neg", b.fed(b.normal(2)))), **b.feeds)) is not None

    return list(itertools.takewhile(loads, range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1)))


def healthy_model(seed):
    """The type and the opset go round with the seed. An operator that the CPU provider lacks there is drawn again."""
    random = np.random.default_rng(seed)
    type_name, opset = TYPES[seed % len(TYPES)], opsets()[seed // len(TYPES) % len(opsets())]
    families = BETWEEN_QUANTIZERS if type_name == "quantized" else [pointwise, pointwise, *FAMILIES]
    for _ in range(100):
        family, dtype = random.choice(families), np.float16 if type_name == "float16" else np.float32
        operator = str(random.choice([name for name, since in FAMILIES[family].items() if since <= opset] or [""]))
        b = Builder(random, opset, dtype, int(random.choice(TERMS)), is_fed=bool(random.integers(2)))
        try:
            if type_name != "quantized":
                output = with_a_tail(b, family(b, operator))
            else:
                operator, output, scaling = quantized(b, family, operator)
                if not scaling or random.integers(3):
                    output = with_a_tail(b, b.op("DequantizeLinear", output, *scaling) if scaling else output)
            b.evaluate(output)
        except Exception:  # the runtime raises several unrelated classes for a kernel that it lacks
            continue
        return Healthy(b.model(output), b.feeds, operator, opset, type_name, b.terms_used, b.is_fed)
    raise AssertionError(f"The runtime ran no model at opset {opset} in {type_name}.")
