"""The number formats that values are computed in, and how much rounding each allows for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from bisect_ort.graph.operators import is_quantized_model
from bisect_ort.graph.types import tensor_type_of
from bisect_ort.graph.walk import all_nodes, bodies_of, declarations_in, is_op, tensors_in

# An error of more than this many allowances is a fault. `docs/performance.md` has the measurements behind it.
TIMES_FOR_A_FAULT = 8


@dataclass(frozen=True)
class Precision:
    """A number format. Errors are shares of an element's scale, which `scales.py` defines."""

    name: str
    epsilon: float  # one rounding
    smallest: float  # a kernel may flush what is below this to zero
    tolerance: float  # a whole model with a larger error is searched for a fault
    usable: float  # a larger error is excused only by an ill-conditioned problem, never by a kernel's arithmetic
    is_quantized: bool = False

    @property
    def drifts(self) -> bool:
        """Whether rounding alone often adds up to a large error over a whole model."""
        return self.is_quantized or self.epsilon > 1e-6

    @property
    def least_allowance(self) -> float:
        """The smallest allowance that any element gets, as a share of its scale."""
        return max(2 * self.epsilon, self.tolerance / TIMES_FOR_A_FAULT)

    @property
    def plain_error(self) -> float:
        """The error from which on a search looks harder. It decides no verdict."""
        return max(FLOAT32.usable, 2 * TIMES_FOR_A_FAULT * self.least_allowance)


FLOAT64 = Precision("float64", 2**-53, 2**-1022, 1e-7, 8e-4)
FLOAT32 = Precision("float32", 2**-24, 2**-126, 1e-4, 8e-4)
TF32 = Precision("TF32", 2**-11, 2**-126, 2e-3, 0.04)
FLOAT16 = Precision("float16", 2**-11, 2**-14, 2e-3, 0.04)
BFLOAT16 = Precision("bfloat16", 2**-8, 2**-126, 2e-2, 0.25)
# For values computed from quantized integers. The tolerance is low, so that an integer one step off is examined.
QUANTIZED = Precision("quantized", 2**-10, 2**-126, 1e-4, 0.04, is_quantized=True)

BY_NAME = {each.name: each for each in (FLOAT64, FLOAT32, TF32, FLOAT16, BFLOAT16, QUANTIZED)}
BY_ELEMENT_TYPE: dict[int, Precision] = {
    TensorProto.BFLOAT16: BFLOAT16,
    TensorProto.FLOAT16: FLOAT16,
    TensorProto.FLOAT: FLOAT32,
    TensorProto.DOUBLE: FLOAT64,
}


def coarsest(precisions: Iterable[Precision | None]) -> Precision | None:
    """Returns the format with the largest rounding error, or None if there is no format."""
    return max(filter(None, precisions), key=lambda each: (each.epsilon, each.smallest), default=None)


def precision_of(model: ModelProto) -> Precision:
    """Returns the coarsest float format anywhere in a model, marked as quantized if the model is."""
    types = {tensor.data_type for tensor in tensors_in(model)}
    types |= {tensor_type_of(value.type).elem_type for value in declarations_in(model.graph)}
    types |= {element for node in all_nodes(model) for element in _types_named_by(node)}
    precision = coarsest(map(BY_ELEMENT_TYPE.get, types)) or FLOAT32
    return replace(precision, is_quantized=is_quantized_model(model))


def precisions_of_outputs(
    model: ModelProto, computes_in: Callable[[NodeProto], Precision | None] = lambda node: None
) -> dict[str, Precision]:
    """Returns, for each output, the coarsest format on any path to it. Types elsewhere in the model do not count.

    `computes_in` names the format of a node where that is coarser than its types say.
    """
    in_functions = {(each.domain, each.name) for each in model.functions}
    anywhere = precision_of(model) if in_functions else None
    known: dict[str, Precision | None] = {}

    def follow(graph: GraphProto) -> None:
        known.update({tensor.name: BY_ELEMENT_TYPE.get(tensor.data_type) for tensor in graph.initializer})
        known.update({value.name: BY_ELEMENT_TYPE.get(tensor_type_of(value.type).elem_type) for value in graph.input})
        for node in graph.node:
            sources = [*node.input] if not is_op(node, "Shape", "Size") else []
            for body in bodies_of(node):
                follow(body)
                sources += [value.name for value in body.output]
            own = [*map(BY_ELEMENT_TYPE.get, _types_named_by(node)), computes_in(node)]
            own += [anywhere] if (node.domain, node.op_type) in in_functions else []
            known.update(dict.fromkeys(filter(None, node.output), coarsest([*own, *map(known.get, sources)])))

    follow(model.graph)
    return {value.name: known.get(value.name) or FLOAT32 for value in model.graph.output}


def _types_named_by(node: NodeProto) -> list[int]:
    if node.op_type == "Cast":
        return [attribute.i for attribute in node.attribute if attribute.name == "to"]
    return [attribute.t.data_type for attribute in node.attribute if attribute.HasField("t")]
