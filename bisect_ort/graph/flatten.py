"""The form of a model that is searched: no local functions, and no name that two bodies share."""

from dataclasses import dataclass

from onnx import ModelProto, NodeProto

from bisect_ort.graph.functions import Place, place_of, with_functions_inlined
from bisect_ort.graph.hoist import with_unique_names
from bisect_ort.graph.walk import defined_in, graphs_in, nodes_in


@dataclass(frozen=True)
class Flattened:
    """A flattened model, and the node of the user's model that computes each of its values.

    Names of values are unique, so they identify that node in any slice and after any edit.
    """

    model: ModelProto
    places: dict[str, Place]  # by the name of the value

    def place_of(self, node: NodeProto) -> Place:
        """Returns the node of the user's model that `node` came from. A node made by an edit stands for itself."""
        own = place_of(node)
        known = self.places.get(own.output)
        return known if known and known.op_type == node.op_type else own


def is_flat(model: ModelProto) -> bool:
    """Whether a model has no local functions, and no value name that two of its graphs define."""
    names = [name for graph in graphs_in(model.graph) for name in defined_in(graph)]
    return not model.functions and len(names) == len(set(names))


def flattened(model: ModelProto) -> Flattened:
    """Inlines the local functions of a model, and gives its values unique names."""
    inlined, in_functions = with_functions_inlined(model) if model.functions else (model, {})
    unique = inlined if is_flat(inlined) else with_unique_names(inlined)
    places = {}
    for before, after in zip(nodes_in(inlined.graph), nodes_in(unique.graph), strict=True):
        for old, new in zip(before.output, after.output, strict=True):
            places[new] = in_functions.get(old) or Place(before.name, before.op_type, old)
    return Flattened(unique, places)
