"""The CPU detour: keeps a node on the CPU provider from inside the model file, whatever its operator.

ONNX Runtime leaves a node there if all its inputs come from there or are small constants, and none is float16. That
rule is applied only below a Shape node. So each other input goes through a *carrier*, an operator that the provider
lacks, which is steered by a number that comes from a Shape. The nodes below would follow by the same rule, so each
result goes through a Where, on a condition that only the provider has.

A provider that chooses its nodes twice keeps the Shape the first time, and no longer looks below it the second time. It
needs a further Shape below that one, which the rule leaves over for the second choice.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, helper

from bisect_ort.graph.case import Array
from bisect_ort.graph.types import dtype_of, float_limits, is_float
from bisect_ort.graph.walk import is_op
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.optional import zero_by_default, zeros_at
from bisect_ort.rewrites.registry import Results, Rewrite
from bisect_ort.rewrites.site import HALVES, Site, require
from bisect_ort.runtime.providers import Provider

DETOUR = "cpu_detour"
SMALL = 100  # ONNX Runtime takes a constant of at most this many elements to be on the CPU already
Carrier = Callable[[Site, str, str], str]  # gives a value back as it is. Its last argument is [0], on the CPU.


def through_compress(site: Site, value: str, zero: str) -> str:
    kept = site.op("Compress", sizes.unsqueeze(site, value, [0]), site.op("Equal", zero, 0), axis=0)
    return sizes.squeeze(site, kept, [0])


def _through_reversal(site: Site, value: str, zero: str) -> str:
    steps = sizes.unsqueeze(site, value, [0, 1])
    return sizes.squeeze(site, site.op("ReverseSequence", steps, site.op("Add", zero, 1)), [0, 1])


def _through_sequence(site: Site, value: str, zero: str) -> str:
    return site.op("SequenceAt", site.op("SequenceConstruct", value), sizes.squeeze(site, zero, [0]))


def _detour(site: Site, carry: Carrier, *, returns: bool, is_chosen_twice: bool) -> Results:
    """Passes the inputs of a node through a carrier. With `returns`, its results go back to the provider."""
    varying = [name for name in site.inputs if name and varies(site, name)]
    require(varying, "its result does not depend on the model's inputs")
    require(not is_op(site.node, "Shape", "Size", "CastLike"), "it reads only a shape or a type")
    zero, half = zero_on_the_cpu(site, varying[0], is_chosen_twice=is_chosen_twice), None
    operands = []
    for position, name in enumerate(site.inputs):
        name = name or stand_in(site, position)
        if (dtype := dtype_if_known(site, name)) is not None and dtype.name in HALVES:
            name, half = site.cast(name, np.float32), dtype
        # A node that wants sizes on the CPU anyway would stay on the provider if they came through a carrier.
        may_stay = site.facts.stored(name) or (name != varying[0] and dtype is not None and dtype.kind == "i")
        operands.append(name if not name or (may_stay and counts_as_held(site, name)) else carry(site, name, zero))
    results = site.again(*operands)
    site.made[-1].name = site.made[-1].name or site.facts.new_name(site.op_type)  # its placement is read by its name
    if not returns and half is None:
        return results
    return [
        result and _brought_back(site, result, original, zero, half or dtype_if_known(site, site.input(0)))
        for original, result in zip(site.node.output, results, strict=True)
    ]


def counts_as_held(site: Site, value: str) -> bool:
    """Returns whether the rule takes a value to be on the CPU provider as it is: a small constant, or an input."""
    if (stored := site.facts.stored(value)) is not None:
        return math.prod(stored.dims) <= SMALL
    return site.facts.is_input(value)


def varies(site: Site, value: str) -> bool:
    """Returns whether the value depends on the elements of an input, so that no optimizer can work it out."""
    seen, pending = {value}, [value]
    while pending:
        name = pending.pop()
        if (node := site.facts.producer(name)) is None:
            if site.facts.stored(name) is None:
                return True
        elif is_op(node, "If", "Loop", "Scan"):
            return True
        elif not is_op(node, "Shape", "Size"):
            pending += (sources := set(filter(None, node.input)) - seen)
            seen |= sources
    return False


def zero_on_the_cpu(site: Site, varying: str, *, is_chosen_twice: bool) -> str:
    """Makes a zero that comes from a Shape. NonZero finds the first element or nothing, and that count is halved."""
    first = sizes.cut(site, site.op("Reshape", varying, [-1]), 0, 0, 1)
    found = site.op("NonZero", site.op("Cast", first, to=TensorProto.FLOAT))
    if not is_chosen_twice:
        return _half_the_count(site, found)
    zero = _half_the_count(site, _as_floats(site, found))
    return _half_the_count(site, _as_floats(site, site.op("NonZero", site.op("Add", zero, 1))))


def _half_the_count(site: Site, found: str) -> str:
    return site.op("Div", site.op("Gather", site.op("Shape", found), [1]), 2)


def _as_floats(site: Site, found: str) -> str:
    """A provider may lack the Shape of an int64. An optimizer would remove a Cast that stood right before a Shape."""
    return site.op("Neg", site.op("Cast", found, to=TensorProto.FLOAT))


def dtype_if_known(site: Site, value: str) -> np.dtype[np.generic] | None:
    known = site.facts.types.get(value) or site.facts.declared.get(value, TypeProto())
    return dtype_of(known) if known.HasField("tensor_type") else None


def stand_in(site: Site, position: int) -> str:
    """Returns the default of an optional input, since one that is left out does not count as being on the CPU."""
    name, data = site.schema.inputs[position].name if site.schema else "", site.input(0)
    plain: dict[tuple[str, str], Callable[[], Array | str]] = {
        ("Resize", "roi"): lambda: np.zeros(0, np.float32),
        ("Resize", "scales"): lambda: np.zeros(0, np.float32),
        ("Pad", "constant_value"): lambda: np.zeros((), site.dtype(data)),  # of any type, so before the zeros below
        ("Slice", "axes"): lambda: np.arange(site.size(site.input(1), 0), dtype=site.dtype(site.input(1))),
        ("Clip", "min"): lambda: _lowest(site.dtype(data)),
        ("STFT", "window"): lambda: np.ones(site.constant(site.input(3)).item(), site.dtype(data)),
    }
    if site.op_type in ("LSTM", "GRU", "RNN") and name == "sequence_lens":
        steps, batch, _ = sizes.sizes_of(site, data)
        return site.cast(sizes.expand(site, sizes.as_scalar(site, steps), [batch]), np.int32)
    if (site.op_type, name) in plain:
        return site.value(plain[site.op_type, name]())
    return zeros_at(site, position) if position in zero_by_default(site) and any(site.inputs[position:]) else ""


def _lowest(dtype: np.dtype[Any]) -> Array:
    return np.array(float_limits(dtype).min if is_float(dtype) else np.iinfo(dtype).min, dtype)


def _brought_back(site: Site, result: str, original: str, zero: str, likely: np.dtype[np.generic] | None) -> str:
    """Passes a result back to the provider. `likely` is its type if neither the file nor ONNX knows that."""
    dtype = dtype_if_known(site, original) or (None if original in site.facts.types else likely)
    if dtype is None or not (is_float(dtype) or dtype.kind in "iub"):
        return result
    if dtype.name in HALVES:  # no reader of these is moved
        return site.op("Cast", result, to=helper.np_dtype_to_tensor_dtype(dtype))
    one = site.op("Gather", np.ones(SMALL + 1, np.float32), sizes.squeeze(site, zero, [0]))  # not all gather bools
    always = site.op("Greater", one, 0)
    return site.op("And", result, always) if dtype.kind == "b" else site.op("Where", always, result, result)


_CARRIERS: dict[str, Carrier] = {
    "Compress": through_compress,
    "ReverseSequence": _through_reversal,
    "SequenceAt": _through_sequence,
}
_DESCRIPTION = "Keeps a node on the CPU provider, by passing its inputs through {}, which the provider lacks."
CARRIER_OF = {_DESCRIPTION.format(name): name for name in _CARRIERS}  # by the description of a detour


def detours_for(provider: Provider) -> list[Rewrite]:
    """Returns a detour through each carrier, with a way back and without.

    The provider may fail on the way back too, as with a rank that it lacks. The nodes below must then follow.
    """
    return [
        Rewrite(
            DETOUR,
            _DESCRIPTION.format(name),
            helps_with=(),
            is_last_resort=True,
            operators=(),
            build=partial(_detour, carry=carrier, returns=returns, is_chosen_twice=provider.chooses_nodes_twice),
            variant=name if returns else f"{name}, no way back",
        )
        for name, carrier in _CARRIERS.items()
        for returns in (True, False)
    ]
