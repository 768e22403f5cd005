"""How much rounding a model's number types allow for."""

from dataclasses import dataclass, replace

from onnx import ModelProto, TensorProto

from bisect_ort.graph.operators import is_quantized_model
from bisect_ort.graph.types import tensor_type_of
from bisect_ort.graph.walk import all_nodes, declarations_in, tensors_in


@dataclass(frozen=True)
class Precision:
    """The coarsest type that a model computes in."""

    name: str
    epsilon: float
    smallest: float  # a kernel may flush what is below this to zero
    tolerance: float  # an error above this is looked into
    gross: float = 0.0125  # a few nodes cannot make an error above this by rounding
    is_quantized: bool = False

    @property
    def drifts(self) -> bool:
        """Whether rounding alone often adds up to a gross error over a whole model."""
        return self.is_quantized or self.epsilon > 1e-6


_PRECISIONS = {  # coarsest first
    TensorProto.BFLOAT16: Precision("bfloat16", 2**-8, 2**-126, 2e-2, gross=0.06),
    TensorProto.FLOAT16: Precision("float16", 2**-11, 2**-14, 2e-3),
    TensorProto.FLOAT: Precision("float32", 2**-24, 2**-126, 1e-4),
    TensorProto.DOUBLE: Precision("float64", 2**-53, 2**-1022, 1e-7),
}


def precision_of(model: ModelProto) -> Precision:
    types = {tensor.data_type for tensor in tensors_in(model)}
    types |= {tensor_type_of(value.type).elem_type for value in declarations_in(model.graph)}
    types |= {a.i for node in all_nodes(model) if node.op_type == "Cast" for a in node.attribute if a.name == "to"}
    precision = next((p for element, p in _PRECISIONS.items() if element in types), _PRECISIONS[TensorProto.FLOAT])
    return replace(precision, is_quantized=is_quantized_model(model))
