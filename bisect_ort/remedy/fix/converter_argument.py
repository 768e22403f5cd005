"""The argument with which a converter leaves alone the nodes that a fix has restored."""

from collections.abc import Iterator, Sequence

from onnx import NodeProto

from bisect_ort.examine.conversion.comparison import Comparison
from bisect_ort.examine.conversion.pairing import Region
from bisect_ort.failure.precision import precision_of
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import is_quantizing
from bisect_ort.graph.walk import is_op

_QUANTIZING_AT_RUN_TIME = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "MatMulInteger")


def converter_argument(comparison: Comparison, regions: Sequence[Region]) -> tuple[str | None, list[str]]:
    """Returns the argument's name, and the node names to give in it. It has no name if one of those nodes has none."""
    converted = [
        comparison.pairing_of(region).converted.recorder.index.nodes[position]
        for region in regions
        for position in region.nodes
    ]
    is_static = any(node.op_type == "QuantizeLinear" or node.op_type.startswith("QLinear") for node in converted)
    nodes = [node for region in regions for node in _nodes_of(comparison, region, with_neighbours=is_static)]
    names = [node.name for node in nodes]
    if any(map(is_quantizing, converted)):
        option: str | None = "nodes_to_exclude"
    else:
        option = (
            "node_block_list" if precision_of(comparison.accuracy.converted.model).name.endswith("float16") else None
        )
    if any(node.op_type in _QUANTIZING_AT_RUN_TIME for node in converted):
        # quantize_dynamic first makes a MatMul of each plain Gemm, and only then looks at the names.
        names += [f"{node.name}_MatMul" for node in nodes if is_op(node, "Gemm") and node.name]
    return option if all(names) else None, list(dict.fromkeys(filter(None, names)))


def _nodes_of(comparison: Comparison, region: Region, *, with_neighbours: bool) -> list[NodeProto]:
    """Returns the original's nodes of a region, in running order."""
    index, positions = comparison.pairing_of(region).original.recorder.index, set(region.original_nodes)
    if with_neighbours:
        positions.update(_neighbours(index, region.original_nodes))
    return [index.nodes[position] for position in sorted(positions)]


def _neighbours(index: Index, positions: Sequence[int]) -> Iterator[int]:
    """Yields every node that gives or reads a value of these nodes.

    A static quantizer spares only the weights of a node that is excluded. Any neighbour still has the values between
    them quantized, and ONNX Runtime then quantizes the weights too when it loads the model.
    """
    for position in positions:
        for name in (*index.reads[position], *index.writes[position]):
            if name not in index.constants:
                yield from index.readers.get(name, ())
                yield from [index.producer[name]] if name in index.producer else ()
