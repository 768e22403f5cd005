"""Builds the converted model with some of its regions taken from the original."""

from collections.abc import Collection, Mapping, Set

import numpy as np
from onnx import NodeProto, helper

from bisect_ort.examine.conversion.isolation import Reading
from bisect_ort.examine.conversion.pairing import Pairing, Region
from bisect_ort.graph.case import Case
from bisect_ort.graph.edits import drop_dead_nodes
from bisect_ort.graph.index import sort_nodes
from bisect_ort.graph.walk import (
    copy_of,
    declarations_in,
    defined_in,
    keep_items,
    nodes_in,
    reads_of,
    rename_values,
    replace_items,
    unused_name,
    value_names,
)


class Mixer:
    """Holds both graphs side by side. For each matched value, one of them gives it, and the other's node is dropped.

    Where the two hold a value in different types, it has a name in each, and a cast joins them only if both are read.
    So no float16 value is left between two restored nodes.
    """

    def __init__(self, pairing: Pairing, readings: Mapping[Region, Reading], reserved: Set[str]) -> None:
        """Renames the original's values so that both graphs fit in one. None gets a name in `reserved`."""
        self._whole = pairing.converted.recorder.case
        self._original = copy_of(pairing.original.recorder.case.model)
        declared = {value.name for value in declarations_in(self._whole.model.graph)}  # also of values that are gone
        self._taken = value_names(self._whole.model) | declared | reserved
        self._bridges: dict[str, tuple[NodeProto, NodeProto]] = {}  # towards the original's type, and back
        names = {value.name: value.name for value in self._whole.model.graph.input if value.name in self._whole.runs[0]}
        dtypes = {region.value: reading.original_dtype for region, reading in readings.items()}
        for ours, theirs in pairing.matches.items():
            wide = dtypes.get(ours)
            if wide is None or (narrow := pairing.dtype(ours, wide)) == wide:
                names[theirs] = ours
                continue
            names[theirs] = unused_name(f"{theirs}_restored", self._taken)
            quantizer = pairing.converted.quantizer_of(ours) if pairing.quantizer(ours) else None
            self._bridges[ours] = (
                _bridge(ours, names[theirs], wide, "DequantizeLinear", quantizer),
                _bridge(names[theirs], ours, narrow, "QuantizeLinear", quantizer),
            )
        for name in sorted(value_names(self._original) - names.keys()):
            names[name] = unused_name(f"{name}_restored" if name in self._taken else name, self._taken)
        rename_values(self._original.graph, lambda name: names.get(name, name))
        self._original_names = {ours: names[theirs] for ours, theirs in pairing.matches.items()}

    def with_restored(self, regions: Collection[Region]) -> Case:
        """Returns the converted model with the original's nodes in these regions."""
        restored, model, taken = {region.value for region in regions}, self._whole.draft(), set(self._taken)
        graph, original = model.graph, copy_of(self._original.graph)
        kept = {theirs for ours, theirs in self._original_names.items() if ours not in restored}
        for nodes, given_elsewhere in ((graph.node, restored), (original.node, kept)):
            for node in nodes:
                node.output[:] = [
                    unused_name(f"{name}_unused", taken) if name in given_elsewhere else name for name in node.output
                ]
        bridges = [pair[name in restored] for name, pair in self._bridges.items()]
        replace_items(graph.node, [*graph.node, *original.node, *bridges])
        sort_nodes(graph)
        drop_dead_nodes(graph)
        graph.initializer.extend(original.initializer)
        graph.sparse_initializer.extend(original.sparse_initializer)
        read = {name for node in graph.node for name in reads_of(node)} | {value.name for value in graph.output}
        read |= {value.name for value in graph.input}
        keep_items(graph.initializer, lambda tensor: tensor.name in read)
        keep_items(graph.sparse_initializer, lambda tensor: tensor.values.name in read)
        defined = defined_in(graph)
        keep_items(graph.value_info, lambda value: value.name in defined and value.name not in restored)
        node_names = set[str]()
        for node in (node for node in nodes_in(graph) if node.name):
            node.name = unused_name(node.name, node_names)
        imported = {opset.domain for opset in model.opset_import} | {"", "ai.onnx"}
        model.opset_import.extend(opset for opset in self._original.opset_import if opset.domain not in imported)
        model.ir_version = max(model.ir_version, 4)  # before, every initializer had to be an input
        return self._whole.with_model(model)


def _bridge(
    source: str, result: str, dtype: np.dtype[np.generic], operator: str, quantizer: tuple[str, str] | None
) -> NodeProto:
    if quantizer:
        return helper.make_node(operator, [source, *quantizer], [result], f"{result}/{operator}")
    return helper.make_node("Cast", [source], [result], f"{result}/Cast", to=helper.np_dtype_to_tensor_dtype(dtype))
