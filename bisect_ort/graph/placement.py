"""Finds out from a session's log which nodes of a model run on the CPU provider.

ORT keeps arithmetic on shapes there on purpose, so those nodes are listed apart and are no fallback.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto

from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import flattened, is_flat, place_of
from bisect_ort.graph.operator_groups import COMPARISONS, SELECTING
from bisect_ort.graph.operators import draws_numbers
from bisect_ort.graph.types import dtype_of, is_float, shape_of
from bisect_ort.graph.walk import bodies_of, constant_tensors, graphs_in, is_constant, is_op, nodes_in, unused_name
from bisect_ort.runtime.ort_log import COPIES, LogFacts, type_and_name
from bisect_ort.runtime.providers import CPU

MOST_ELEMENTS_OF_A_SHAPE = 100  # as ONNX Runtime counts when it keeps nodes on the CPU
_SURVIVES_THE_LOG = re.compile(r'(?!.*["\\])[!-~]([ -~]{0,300}[!-~])?')  # a profile is JSON, with nothing escaped
_BUILD_MASKS = (*SELECTING, *COMPARISONS, "Shape", "Size", "Cast", "Not", "And", "Or", "CumSum")
_MAKE_TENSORS_OF_SIZES = ("Range", "ConstantOfShape", "Expand", "Tile", "OneHot", "Pad", "Resize", "EyeLike")
# What the optimizers put in themselves. The only Gather that they make reorders a shape for another layout.
_PLUMBING = (*COPIES, "Constant", "Gather")
_CAST_FOR_THE_CPU = "InsertedPrecisionFreeCast_"  # around a float16 node for which the CPU provider has no kernel


@dataclass(frozen=True)
class LeftNode:
    """A node that the provider leaves to the CPU provider, and that is not shape arithmetic."""

    op_type: str
    name: str  # in the session
    node: NodeProto | None  # None if an optimizer has made it

    def __str__(self) -> str:
        if self.node is None:
            return f"a {self.op_type} that an optimizer has made"
        return str(replace(place_of(self.node), name=""))


@dataclass(frozen=True)
class Placed:
    """Where a session has put the nodes of a case."""

    case: Case  # as `with_loggable_names` makes it
    logged: LogFacts
    left: list[LeftNode] = field(default_factory=list)  # the model's own come first, in its order
    shape_arithmetic: frozenset[str] = frozenset()  # the names of those that ONNX Runtime keeps on the CPU on purpose

    @property
    def vanished(self) -> list[NodeProto]:
        """The nodes that the log lists on no provider, since an optimizer has merged or folded them."""
        listed = set(map(type_and_name, [*self.logged.nodes_on_providers, *self.logged.nodes.get(CPU, ())]))
        return [node for node in operator_nodes(self.case.model) if (node.op_type, node.name) not in listed]


def with_loggable_names(case: Case) -> Case:
    """Returns the case flattened, with node names that are unique and come through ORT's log unchanged."""
    if not is_flat(case.model):
        case = case.with_model(flattened(case.model).model)
    names = [node.name for node in operator_nodes(case.model)]
    if len(set(names)) == len(names) and all(map(_SURVIVES_THE_LOG.fullmatch, names)):
        return case
    model, taken, seen = case.draft(), set(names), set[str]()
    for node in operator_nodes(model):
        if node.name in seen or not _SURVIVES_THE_LOG.fullmatch(node.name):
            output = place_of(node).output
            node.name = unused_name(output if _SURVIVES_THE_LOG.fullmatch(output) else f"node {len(seen)}", taken)
        seen.add(node.name)
    return case.with_model(model)


def read_placement(case: Case, logged: LogFacts) -> Placed:
    """Returns where a session has put the nodes of `case`, which must come from `with_loggable_names`."""
    if CPU not in logged.node_counts:
        return Placed(case, logged)
    own = {(node.op_type, node.name): node for node in operator_nodes(case.model)}
    on_cpu = dict.fromkeys(map(type_and_name, logged.nodes[CPU]) if logged.nodes else own)
    if logged.is_all_on_cpu:  # the session's own record may leave out the bodies
        bodies = list(graphs_in(case.model.graph))[1:]
        on_cpu |= dict.fromkeys((node.op_type, node.name) for body in bodies for node in body.node)
    kept = _shape_arithmetic(case.model, logged)
    if not logged.is_all_on_cpu:
        kept |= _input_preparation(case.model, kept, {name for _, name in on_cpu})
    left = [LeftNode(*key, node) for key, node in own.items() if key in on_cpu and node.name not in kept]
    for op_type, name in (key for key in on_cpu if key not in own):
        is_plumbing = op_type in _PLUMBING or name.startswith(_CAST_FOR_THE_CPU)
        source = own.get((op_type, re.split("/duplicated|_token_", name)[0]))
        if not (is_plumbing or name in logged.kept_on_cpu or (source and source.name in kept)):
            left.append(LeftNode(op_type, name, source))
    return Placed(case, logged, left, frozenset(kept.intersection(name for _, name in on_cpu)))


def operator_nodes(model: ModelProto) -> Iterator[NodeProto]:
    """Yields the nodes of the main graph and its bodies, except the Constants."""
    return (node for node in nodes_in(model.graph) if not is_constant(node))


def _shape_arithmetic(model: ModelProto, logged: LogFacts) -> set[str]:
    """Returns the names of the nodes that compute on sizes, and of those that ORT keeps on the CPU with them.

    ORT also keeps a node that combines a size with an input of the model, however large, and all nodes after it. That
    is accepted for a mask of integers, but counts as a fallback for the model's data.
    """
    on_a_provider = {type_and_name(each)[1] for each in logged.nodes_on_providers}
    kept_by_the_session, names = set(logged.kept_on_cpu), set()
    sizes = _small_constants(model)
    data = {value.name for value in model.graph.input if _is_data(value)} - sizes
    for node in operator_nodes(model):
        reads = set(filter(None, node.input))
        is_of_sizes = reads <= sizes and not bodies_of(node) and not draws_numbers(node)
        if node.name in kept_by_the_session and not reads.isdisjoint(data):
            data.update(node.output)
        elif node.name in kept_by_the_session or (is_of_sizes and node.name not in on_a_provider):
            names.add(node.name)
            sizes.update(node.output)
        elif is_op(node, "Shape", "Size") or (is_of_sizes and not is_op(node, *_MAKE_TENSORS_OF_SIZES)):
            sizes.update(node.output)
    return names


def _input_preparation(model: ModelProto, on_sizes: set[str], on_cpu: set[str]) -> set[str]:
    """Returns the names of the CPU nodes that make masks and positions from integer inputs.

    They run before the provider starts and add no copy: their results are uploaded in place of the inputs.
    """
    whole_numbers = (TensorProto.INT64, TensorProto.BOOL)
    available = _small_constants(model)
    available |= {value.name for value in model.graph.input if value.type.tensor_type.elem_type in whole_numbers}
    available |= {tensor.name for tensor in model.graph.initializer if tensor.data_type in whole_numbers}
    names = set()
    for node in operator_nodes(model):
        if node.name in on_cpu and is_op(node, *_BUILD_MASKS) and available.issuperset(filter(None, node.input)):
            names.add(node.name)
        if node.name in names or node.name in on_sizes or is_op(node, "Shape", "Size"):
            available.update(node.output)
    return names


def _small_constants(model: ModelProto) -> set[str]:
    tensors = constant_tensors(model.graph)
    return {name for name, tensor in tensors.items() if math.prod(tensor.dims) <= MOST_ELEMENTS_OF_A_SHAPE}


def _is_data(value: ValueInfoProto) -> bool:
    """Whether an input holds floats, and may be too large for a list of sizes."""
    dtype, shape = dtype_of(value.type), shape_of(value.type)
    known = [size for size in shape or () if isinstance(size, int)]
    is_small = shape is not None and len(known) == len(shape) and math.prod(known) <= MOST_ELEMENTS_OF_A_SHAPE
    return dtype is not None and is_float(dtype) and not is_small
