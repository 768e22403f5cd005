"""Gives the original the inputs and the output names of the converted model, so that one set of inputs serves both."""

from collections.abc import Sequence

import onnx
from onnx import ModelProto, ValueInfoProto, helper

from bisect_ort.errors import BadInputError
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.types import describe_type, dtype_of, is_float, shape_of
from bisect_ort.graph.walk import (
    copy_of,
    keep_items,
    rename_values,
    replace_items,
    required_inputs,
    unused_name,
    value_names,
)
from bisect_ort.units import listed


def aligned(original: ModelProto, converted: ModelProto) -> ModelProto:
    """Returns the original, flattened, with the converted model's inputs, output names and opset.

    It raises `BadInputError` if the two are not versions of one model.
    """
    model = copy_of(flattened(original).model)
    inputs = _paired("input", required_inputs(model), required_inputs(converted))
    outputs = _paired("output", list(model.graph.output), list(converted.graph.output))
    names = {ours.name: theirs.name for ours, theirs in (*inputs, *outputs)}
    taken = value_names(model) | value_names(converted)
    names |= {
        name: unused_name(name, taken) for name in sorted(value_names(model) & set(names.values()) - names.keys())
    }
    casts = []
    for ours, theirs in inputs:
        if dtype_of(ours.type) != dtype_of(theirs.type):
            names[ours.name] = unused_name(f"{theirs.name}_as_original", taken)
            casts.append(
                helper.make_node("Cast", [theirs.name], [names[ours.name]], to=ours.type.tensor_type.elem_type)
            )
    wanted = {theirs.name for _, theirs in outputs}
    rename_values(model.graph, lambda name: names.get(name, name))
    replace_items(model.graph.node, [*casts, *model.graph.node])
    keep_items(model.graph.output, lambda value: value.name in wanted)
    fed = {ours.name for ours, _ in inputs}  # renamed by now
    keep_items(model.graph.input, lambda value: value.name not in fed and model.ir_version < 4)
    model.graph.input.extend(theirs for _, theirs in inputs)
    return _in_opset_of(converted, model)


def _paired(
    kind: str, originals: Sequence[ValueInfoProto], converted: Sequence[ValueInfoProto]
) -> list[tuple[ValueInfoProto, ValueInfoProto]]:
    """Pairs inputs or outputs by name, and those that are left in order. The original may have further outputs."""
    by_name, own_names = {value.name: value for value in originals}, {value.name for value in converted}
    spare = [value for value in originals if value.name not in own_names]
    unnamed = [value for value in converted if value.name not in by_name]
    if len(spare) != len(unnamed) and (unnamed or kind == "input"):
        sides = [
            f"only the {side} has {listed([repr(value.name) for value in values[:8]])}"
            for side, values in (("original", spare), ("converted model", unnamed))
            if values
        ]
        raise BadInputError(
            f"The {kind}s of the two models cannot be matched: {' and '.join(sides)}. Check --original."
        )
    by_name |= {theirs.name: ours for ours, theirs in zip(spare, unnamed, strict=False)}
    for theirs in converted:
        if not _are_compatible(ours := by_name[theirs.name], theirs, compare_sizes=kind == "input"):
            raise BadInputError(
                f"The {kind} {theirs.name!r} is {describe_type(theirs.type)} in the converted model, and "
                f"{ours.name!r} is {describe_type(ours.type)} in the original. Check --original."
            )
    return [(by_name[theirs.name], theirs) for theirs in converted]


def _are_compatible(ours: ValueInfoProto, theirs: ValueInfoProto, *, compare_sizes: bool) -> bool:
    """Whether two declarations can be of one value. Outputs skip `compare_sizes`: their shape may be the very fault."""
    first, second = dtype_of(ours.type), dtype_of(theirs.type)
    if first is not None and second is not None and first != second:
        is_convertible = (is_float(first) and is_float(second)) or (first.kind in "iu" and second.kind in "iu")
        if not is_convertible or not ours.type.HasField("tensor_type"):
            return False
    shapes = shape_of(ours.type), shape_of(theirs.type)
    if not compare_sizes or shapes[0] is None or shapes[1] is None:
        return True
    sizes = zip(shapes[0], shapes[1], strict=False)
    return len(shapes[0]) == len(shapes[1]) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int)) for a, b in sizes
    )


def _in_opset_of(converted: ModelProto, model: ModelProto) -> ModelProto:
    """Converts a model to the other's opset. Quantizers raise the opset, and restored nodes must be valid in it."""
    ours, theirs = (
        max((o.version for o in each.opset_import if o.domain in ("", "ai.onnx")), default=0)
        for each in (model, converted)
    )
    if ours == theirs or not (ours and theirs):
        return model
    try:
        result = onnx.version_converter.convert_version(model, theirs)
    except Exception:  # ONNX raises several unrelated classes. Most nodes mean the same, and the trials tell.
        return model
    result.ir_version = max(model.ir_version, converted.ir_version)
    return result
