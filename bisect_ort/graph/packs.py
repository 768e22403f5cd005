"""Puts small cases side by side in one model, so that one trial tries them all. They share no value."""

from collections.abc import Collection, Sequence

from onnx import ModelProto

from bisect_ort.graph.case import Case, Feed
from bisect_ort.graph.types import dimensions_in
from bisect_ort.graph.walk import nodes_in, rename_values


def packed(cases: Sequence[Case], kept_dimensions: Collection[str] = ()) -> Case:
    """Joins slices of one model into one case. Each name gets the number of its slice as a prefix.

    Dimensions are renamed too, or ORT would take two of one name for equal. Those that the session overrides by name
    must be in `kept_dimensions`.
    """
    first = cases[0].model
    pack = ModelProto(ir_version=first.ir_version, opset_import=first.opset_import, metadata_props=first.metadata_props)
    runs: list[dict[str, Feed]] = [{} for _ in cases[0].runs]
    for number, case in enumerate(cases):
        prefix, graph = f"{number}:", case.draft().graph
        rename_values(graph, prefix.__add__)
        for node in (node for node in nodes_in(graph) if node.name):
            node.name = prefix + node.name
        for dimension in dimensions_in(graph):
            if dimension.dim_param and dimension.dim_param not in kept_dimensions:
                dimension.dim_param = prefix + dimension.dim_param
        pack.graph.MergeFrom(graph)
        pack.functions.extend(function for function in case.model.functions if function not in pack.functions)
        for run, feeds in zip(runs, case.runs, strict=True):
            run |= {prefix + name: feed for name, feed in feeds.items()}
    return Case(pack, runs, cases[0].folder, may_infer=cases[0].may_infer)


def origin_in_pack(name: str) -> tuple[int, str]:
    """Returns the number of the slice that a value of a pack came from, and its name there."""
    number, _, own = name.partition(":")
    return int(number), own
