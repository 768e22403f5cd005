"""Says in numbers why a converted region is wrong, from the original's values in it."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from onnx import NodeProto

from bisect_ort.examine.conversion.isolation import Reading
from bisect_ort.examine.conversion.pairing import Pairing, Region, constants_of
from bisect_ort.graph.case import Array, arrays_in
from bisect_ort.graph.operators import is_quantizing
from bisect_ort.graph.types import float_limits, is_float
from bisect_ort.slicing.recorder import Recorded
from bisect_ort.units import capitalized, format_share, listed

Reason = tuple[Literal["precision", "conversion"], str]
MOSTLY_OUTLIERS = 0.8  # of a range
MOST_BY_ROUNDING = {"quantized": 0.3, "half": 0.05}
_LARGEST_SAMPLE, _STEPS = 1 << 22, 255


class _Tensor(NamedTuple):
    words: str
    elements: Array  # the finite ones, if it is a float
    is_constant: bool = False


def reason_for(pairing: Pairing, region: Region, reading: Reading, values: Recorded) -> Reason:
    """Returns the blame for a wrong region, and a sentence. `values` are the original's, for its sources and value."""
    ours, theirs = (
        listed(list(dict.fromkeys(side.recorder.index.nodes[position].op_type for position in nodes))[:6])
        for side, nodes in ((pairing.converted, region.nodes), (pairing.original, region.original_nodes))
    )
    if reading.fails:
        return "conversion", f"The converted region ({ours}) fails on values that the original's ({theirs}) runs on."
    tensors = list(_tensors(pairing, region, values))
    off = f"On the original's values it is off by {format_share(reading.error)}."
    nodes = [pairing.converted.recorder.index.nodes[position] for position in region.nodes]
    if (half := _half_type(pairing, region, values)) is not None and (why := _out_of_range(half, tensors)):
        return "precision", why
    is_quantized = any(map(is_quantizing, nodes))
    if _has_several_scales(pairing, nodes):
        tensors = [tensor for tensor in tensors if not tensor.is_constant]
    if is_quantized and (why := _clipped(pairing, region, values) or _outliers(tensors)):
        return "precision", f"{why} {off}"
    if (is_quantized or half is not None) and reading.error <= MOST_BY_ROUNDING[
        "quantized" if is_quantized else "half"
    ]:
        how = "Quantizing" if is_quantized or half is None else f"Rounding to {half.name} in"
        return "precision", f"{how} {theirs} loses more than the rest of the model can bear. {off}"
    return "conversion", f"The converted region ({ours}) does not compute what the original's ({theirs}) does. {off}"


def _finite(arrays: list[Array]) -> Array:
    parts = [array.reshape(-1)[:: max(1, array.size // _LARGEST_SAMPLE)] for array in arrays if is_float(array.dtype)]
    elements = np.concatenate([np.zeros(0), *(part.astype(np.float64) for part in parts)])
    return np.asarray(elements[np.isfinite(elements)])


def _tensors(pairing: Pairing, region: Region, values: Recorded) -> Iterator[_Tensor]:
    """Yields the region's result, then its inputs, then the original's weights."""
    original = pairing.original
    nodes = [original.recorder.index.nodes[position] for position in region.original_nodes]

    def reader_of(name: str) -> str:
        return next((node for node in nodes if name in node.input), nodes[0]).op_type

    for name in (region.value, *region.sources):
        words = nodes[-1].op_type if name == region.value else f"an input of {reader_of(pairing.matches[name])}"
        yield _Tensor(words, _finite([array for feed in values[name] for array in arrays_in(feed.load())]))
    for name in constants_of(original, region.original_nodes):
        if (array := original.facts.constant(name)) is not None:
            yield _Tensor(f"a constant of {reader_of(name)}", _finite([array]), is_constant=True)


def _has_several_scales(pairing: Pairing, nodes: list[NodeProto]) -> bool:
    """Whether the nodes have a scale for each channel or block. The range of a whole weight then says nothing."""
    names = [name for node in nodes if is_quantizing(node) or node.op_type == "Mul" for name in node.input[1:]]
    arrays = [array for name in names if (array := pairing.converted.facts.constant(name)) is not None]
    return any(is_float(array.dtype) and array.size > 1 for array in arrays)


def _half_type(pairing: Pairing, region: Region, values: Recorded) -> np.dtype[Any] | None:
    index = pairing.converted.recorder.index
    names = [name for position in region.nodes for name in (*index.reads[position], *index.writes[position])]
    dtypes = [
        pairing.dtype(name, dtype)
        for name in (region.value, *region.sources)
        if (dtype := values[name][0].dtype) is not None
    ]
    return next(
        (
            each
            for each in (*dtypes, *map(pairing.converted.dtype, names))
            if each is not None and each.name.endswith("float16")
        ),
        None,
    )


def _out_of_range(half: np.dtype[Any], tensors: list[_Tensor]) -> str | None:
    """Says which tensor is too large or too small for a half-precision type, if one is."""
    limits = float_limits(half)
    for words, elements, _ in tensors:
        if (peak := np.abs(elements).max(initial=0)) > float(limits.max):
            return f"{capitalized(words)} reaches {peak:.2g} here, and {half.name} ends at {float(limits.max):,.6g}."
    for words, elements, _ in tensors:
        if (
            elements.any()
            and (usual := np.median(np.abs(elements[elements != 0]))) < float(limits.smallest_normal) / 16
        ):
            least = float(limits.smallest_subnormal)
            return f"{capitalized(words)} is about {usual:.2g} here, and {half.name} has steps of {least:.2g} there."
    return None


def _clipped(pairing: Pairing, region: Region, values: Recorded) -> str | None:
    """Says which value lies well outside the range that a static quantizer was calibrated for, if one does."""
    side = pairing.converted
    ranges = [(name, pairing.quantizer(name)) for name in (region.value, *region.sources)]
    for node in (side.recorder.index.nodes[position] for position in region.nodes):
        arrays = [side.facts.constant(name) for name in node.input[1:]] if node.op_type == "QuantizeLinear" else []
        if len(arrays) == 2 and arrays[0] is not None and arrays[1] is not None and arrays[0].size == 1:
            ranges.append((node.input[0] if node.input[0] in region.sources else region.value, (arrays[0], arrays[1])))
    for name, quantizer in ranges:
        if quantizer and quantizer[1].dtype.kind in "iu":
            limits, elements = np.iinfo(quantizer[1].dtype), _finite([np.asarray(feed.load()) for feed in values[name]])
            low, high = (
                (end - int(quantizer[1].item())) * float(quantizer[0].item()) for end in (limits.min, limits.max)
            )
            if elements.size and np.ptp(np.append(elements, [low, high])) > 1.25 * (high - low):
                peak = elements[np.abs(elements - (low + high) / 2).argmax()]
                return f"A value reaches {peak:.3g} here, and its quantizer was calibrated for {low:.3g} to {high:.3g}."
    return None


def _outliers(tensors: list[_Tensor]) -> str | None:
    """Says in which tensor a few outliers take most of the quantized range, if there is one."""
    result, *operands = tensors
    for words, elements, _ in (*operands, result):  # the result is often not quantized
        if elements.size < 2 or not (span := np.ptp(elements)):
            continue
        peak, (low, high) = elements[np.abs(elements).argmax()], np.quantile(elements, [0.01, 0.99], method="nearest")
        if (share := 1 - (high - low) / span) >= MOSTLY_OUTLIERS:
            return (
                f"Outliers take {format_share(share)} of the quantized range of {words}: it reaches {peak:.3g}, "
                f"while 98% of its values lie from {low:.3g} to {high:.3g}."
            )
        if (lost := np.mean(np.abs(elements[elements != 0]) < span / _STEPS / 2)) >= 0.5:
            below = f"{format_share(lost)} of its values are below one 8-bit step"
            return f"{capitalized(words)} reaches {peak:.3g}, so {below}."
    return None
